package core

import (
	"fmt"

	"github.com/tidwall/btree"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// Node is a node's state. The exported fields are stored.
type Node struct {
	Name  string
	State api.NodeState
	// Machine is nil until the node first says hello.
	Machine *api.Machine
	SeenAt  int64
	// Gone is set on a node that was removed.
	Gone bool

	// attached is whether its agent has said hello on a stream that is still open.
	attached bool
	instance string
	leaving  bool
	// released numbers the last release that it was sent. A heartbeat that crossed that order still
	// lists the share, which is no stray.
	released int64
	// missed counts the sweeps since it was last heard.
	missed          int
	load            float64
	availableMemory int64

	shares  btree.Map[int64, *Share]
	granted sched.Resources
	// strays are shares that it holds and the ledger does not. They take up room until they have ended.
	strays map[int64]sched.Resources

	shown          *sched.Node
	mail           *Mail
	touched, stale bool
}

// empty is the node as the policy would see it if it held nothing.
func (n *Node) empty() *sched.Node {
	capacity := resources(n.Machine.GetCapacity())
	return &sched.Node{Name: n.Name, Labels: n.Machine.GetLabels(), Platform: n.Machine.GetOs() + "/" + n.Machine.GetArch(), Capacity: capacity, Free: capacity}
}

// offer is the node as the policy sees it.
func (n *Node) offer() *sched.Node {
	offer := n.empty()
	offer.Free, offer.Occupants = offer.Free.Minus(n.granted), make([]sched.Occupant, 0, n.shares.Len())
	for _, needs := range n.strays {
		offer.Free = offer.Free.Minus(needs)
	}
	n.shares.Scan(func(_ int64, share *Share) bool {
		if len(share.Batches) > 0 {
			offer.Occupants = append(offer.Occupants, sched.Occupant{Needs: share.Needs, Since: share.progress})
		}
		return true
	})
	return offer
}

// present says whether the node is up, or may be again at any moment.
func (n *Node) present() bool {
	return n.State == api.NodeState_NODE_STATE_UP || n.State == api.NodeState_NODE_STATE_SILENT
}

// Nodes lists the nodes by name.
func (c *Core) Nodes() []*api.Node {
	var nodes []*api.Node
	for _, node := range c.nodes.Values() {
		nodes = append(nodes, &api.Node{
			Name: node.Name, State: node.State, Machine: node.Machine, SeenAt: node.SeenAt,
			Granted: &api.Resources{MilliCpus: node.granted.MilliCPUs, Memory: node.granted.Memory},
			Shares:  int64(node.shares.Len()), Load: node.load, AvailableMemory: node.availableMemory,
		})
	}
	return nodes
}

// AddNode registers a node and returns its name. If rename is set, a name that is taken gets a number.
func (c *Core) AddNode(name string, rename bool) (string, error) {
	chosen := name
	for n := 2; ; n++ {
		if _, taken := c.nodes.Get(chosen); !taken {
			break
		}
		if !rename {
			return "", refuse("a node named %s has already joined; choose another --name, or free this one with `skep node remove %s`", name, name)
		}
		chosen = fmt.Sprintf("%s-%d", name, n)
	}
	node := &Node{Name: chosen, State: api.NodeState_NODE_STATE_STOPPED}
	c.nodes.Set(chosen, node)
	c.touchNode(node)
	return chosen, nil
}

// RemoveNode forgets a node that is not attached. Whatever it still held is lost.
func (c *Core) RemoveNode(name string) error {
	node, ok := c.nodes.Get(name)
	if !ok {
		return notFound("no node is named %s; `skep node list` shows them", name)
	}
	if node.attached {
		return refuse("node %s is up; stop its agent first", name)
	}
	c.loseNode(node, "was removed")
	node.Gone = true
	c.nodes.Delete(name)
	return nil
}

// Detach notes that a node's stream has ended. The node keeps its shares until it is lost.
func (c *Core) Detach(name string) {
	node, ok := c.nodes.Get(name)
	if !ok || !node.attached {
		return
	}
	node.attached, node.mail = false, nil
	node.State = api.NodeState_NODE_STATE_SILENT
	if node.leaving && node.shares.Len() == 0 {
		node.State = api.NodeState_NODE_STATE_STOPPED
		c.noteAbsence()
	}
	c.touchNode(node)
}

// sweep loses the nodes that have been silent for too long.
func (c *Core) sweep() {
	for _, node := range c.nodes.Values() {
		if !node.present() {
			continue
		}
		if node.missed++; node.missed > heartbeatsPerTimeout {
			c.loseNode(node, "fell silent")
		}
	}
}

func (c *Core) loseNode(node *Node, how string) {
	node.mail = nil
	if node.attached {
		c.mail(node).Orders.Register = true
	}
	node.State, node.attached, node.strays = api.NodeState_NODE_STATE_LOST, false, nil
	for _, share := range node.shares.Values() {
		c.loseShare(share, fmt.Sprintf("node %s %s", node.Name, how), true)
	}
	c.noteAbsence()
	c.touchNode(node)
}
