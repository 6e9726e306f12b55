package core

import (
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

// Shares describes those of a job and its steps. What evicting one would throw away is its worker's initialisation and
// its work in flight.
func (c *Core) Shares(job *Job) (shares []*api.Share) {
	for _, each := range c.tree(job) {
		if each.shares.Len() == 0 {
			continue
		}
		tasks, _ := spec.NewTasks(each.Spec) // it was valid when it was accepted
		for _, share := range each.shares.Values() {
			if !share.Heir {
				shares = append(shares, c.describeShare(share, tasks))
			}
		}
	}
	return shares
}

func (c *Core) describeShare(share *Share, tasks *spec.Tasks) *api.Share {
	shown := &api.Share{Job: share.JobID, Node: share.Node, Calls: share.Calls, InitNs: share.InitTime, Running: share.busy, Progress: share.progressSaid, Frozen: share.FrozenAt != 0}
	for _, batch := range slices.Backward(share.Batches) {
		shown.Index, shown.SavedAt = tasks.Index(batch.First), batch.SavedAt
		if batch.StartedAt != 0 {
			shown.InFlightNs += max(c.now-max(batch.StartedAt, batch.SavedAt), 0)
		}
	}
	return shown
}

// Folders lists those that nodes keep for a job and its steps.
func (c *Core) Folders(job *Job) (folders []*api.Folder) {
	for _, node := range c.nodes.Values() {
		for _, folder := range node.folders {
			if id := folder.GetJob(); id >= job.ID && id <= max(job.ID, job.Last) && folder.GetUntilAt() > c.now {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}

// Nodes lists the nodes by name.
func (c *Core) Nodes(brief bool) (nodes []*api.Node) {
	for _, node := range c.nodes.Values() {
		nodes = append(nodes, c.DescribeNode(node, brief))
	}
	return nodes
}

// DescribeNode returns a node as users see it.
func (c *Core) DescribeNode(node *Node, brief bool) *api.Node {
	shown := &api.Node{
		Name: node.Name, State: node.State, Pool: node.entry.Pool.Name, Granted: wire(node.entry.Granted()), Shares: int64(node.shares.Len()), Closure: c.closure(node),
	}
	if brief {
		shown.Machine = &api.Machine{Capacity: wire(node.entry.Capacity)}
		return shown
	}
	shown.Machine, shown.SeenAt, shown.Settings, shown.OnlyFor = node.Machine, node.SeenAt, node.Settings, node.entry.Owner
	shown.Load, shown.AvailableMemory, shown.ShortOfMemory = node.load, node.availableMemory, node.entry.ShortOfMemory
	shown.DowntimeAt, shown.HeartbeatNs, shown.ClockSkewNs = node.downtime.Start, node.interval, node.skew
	for i, gpu := range node.entry.GPUs {
		shown.Gpus = append(shown.Gpus, node.describeGPU(i, gpu.Index))
	}
	return shown
}

// Tenants lists a node's shares.
func (c *Core) Tenants(node *Node, visible func(*Job) bool) (tenants []*api.Tenant) {
	for _, share := range node.shares.Values() {
		tenant := &api.Tenant{User: share.job.User, Held: wire(share.Needs)}
		tenants = append(tenants, tenant)
		if visible(share.job) {
			tasks, _ := spec.NewTasks(share.job.Spec) // it was valid when it was accepted
			tenant.Name, tenant.Share = share.job.Spec.GetName(), c.describeShare(share, tasks)
		}
	}
	return tenants
}

func (n *Node) describeGPU(i int, index int32) *api.GPUStatus {
	status := &api.GPUStatus{MilliGranted: n.entry.GrantedGPU(i)}
	for _, use := range n.gpus {
		if use.GetIndex() == index {
			status.Use = use
		}
	}
	for _, share := range n.shares.Values() {
		if slices.Contains(share.GPUs, index) && !slices.Contains(status.Holders, share.job.User) {
			status.Holders = append(status.Holders, share.job.User)
		}
	}
	return status
}
