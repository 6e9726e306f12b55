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
			shown := &api.Share{Job: each.ID, Node: share.Node, Calls: share.Calls, InitNs: share.InitTime, Running: share.busy, Progress: share.progressSaid, Frozen: share.FrozenAt != 0}
			for _, batch := range slices.Backward(share.Batches) {
				if shown.Index, shown.SavedAt = tasks.Index(batch.First), batch.SavedAt; batch.StartedAt != 0 {
					shown.InFlightNs += max(c.now-max(batch.StartedAt, batch.SavedAt), 0)
				}
			}
			shares = append(shares, shown)
		}
	}
	return shares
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
func (c *Core) Nodes() []*api.Node {
	var nodes []*api.Node
	for _, node := range c.nodes.Values() {
		shown := &api.Node{
			Name: node.Name, State: node.State, Machine: node.Machine, SeenAt: node.SeenAt, Settings: node.Settings,
			Pool: node.entry.Pool.Name, OnlyFor: node.entry.Owner, Granted: wire(node.entry.Granted()), Shares: int64(node.shares.Len()),
			Load: node.load, AvailableMemory: node.availableMemory, ShortOfMemory: node.entry.ShortOfMemory,
			Closure: c.closure(node), DowntimeAt: node.downtime.Start, HeartbeatNs: node.interval,
		}
		for i, gpu := range node.entry.GPUs {
			shown.Gpus = append(shown.Gpus, node.describeGPU(i, gpu.Index))
		}
		nodes = append(nodes, shown)
	}
	return nodes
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
