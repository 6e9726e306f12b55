package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
	"github.com/skep/skep/internal/spec"
)

// Report applies what a node has sent. The caller vouches for the name, and the node is believed only
// about its own shares.
func (c *Core) Report(name string, report *api.Report) error {
	node, ok := c.nodes.Get(name)
	if ok && report.GetHello() != nil {
		if err := c.attach(node, report.GetHello()); err != nil {
			return err
		}
	}
	if !ok || !node.attached {
		c.pending.Mail = append(c.pending.Mail, Mail{Node: name, Orders: &api.Orders{Epoch: c.epoch, Register: true}})
		return nil
	}
	node.missed, node.SeenAt = 0, c.now
	if report.GetLeaving() && !node.leaving {
		node.leaving = true
		c.staleNode(node)
	}
	for _, event := range report.GetEvents() {
		c.apply(node, event, report.GetClock())
	}
	if report.GetNumber() > 0 {
		c.mail(node).Orders.Stored = report.GetNumber()
	}
	if beat := report.GetHeartbeat(); beat != nil {
		c.reconcile(node, beat, report.GetHello() != nil)
	}
	return nil
}

func (c *Core) attach(node *Node, hello *api.Hello) error {
	if hello.GetProtocol() != api.Protocol {
		return refuse("this agent speaks protocol %d and the server %d; run skep %s on both", hello.GetProtocol(), api.Protocol, api.Version)
	}
	if capacity := hello.GetMachine().GetCapacity(); capacity.GetMilliCpus() < 1 || capacity.GetMilliCpus() > spec.MaxMilliCPUs ||
		capacity.GetMemory() < 0 || capacity.GetMemory() > spec.MaxSize {
		return refuse("a node must offer some CPUs, and at most %s CPUs and %s", spec.FormatCPUs(spec.MaxMilliCPUs), spec.FormatSize(spec.MaxSize))
	}
	if node.attached && node.instance != hello.GetInstance() {
		return refuse("another agent is attached as node %s; if this machine is a copy of that one, join it under another --name", node.Name)
	}
	if node.instance != hello.GetInstance() {
		c.reconsider(func(job *Job) bool { return slices.Contains(job.unfit, node.Name) }) // it may have been mended
	}
	node.State, node.Machine = api.NodeState_NODE_STATE_UP, hello.GetMachine()
	node.attached, node.instance, node.leaving = true, hello.GetInstance(), false
	node.mail = nil // it was meant for the last stream
	c.touchNode(node)
	for _, share := range node.shares.Values() {
		c.staleJob(share.job) // its idle workers can be fed again
	}
	return nil
}

// reconcile compares what a node holds with what it should, and mends both. first is set for the
// heartbeat that opens a stream, when no order is in flight.
func (c *Core) reconcile(node *Node, beat *api.Heartbeat, first bool) {
	node.load, node.availableMemory = beat.GetLoad(), beat.GetAvailableMemory()
	reply := c.mail(node).Orders // every heartbeat is answered, so that the agent can tell a dead stream
	if first || beat.GetIntervalNs() != c.heartbeat() {
		reply.Terms = &api.Terms{Protocol: api.Protocol, HeartbeatNs: c.heartbeat(), TimeoutNs: int64(c.config.NodeTimeout)}
	}
	// settled says whether the order with this number has either arrived or never will.
	settled := func(number int64) bool { return first || number <= beat.GetApplied() }

	strays := node.strays
	if len(strays) > 0 {
		node.strays = nil
		c.staleNode(node)
	}
	reported := make(map[int64]bool, len(beat.GetHoldings()))
	for _, holding := range beat.GetHoldings() {
		reported[holding.GetShare()] = true
		share, _ := node.shares.Get(holding.GetShare())
		if share == nil && first {
			share = c.adopt(node, holding)
		}
		_, stray := strays[holding.GetShare()]
		switch {
		case share != nil:
			c.giveBack(share, func(b *Batch) bool { return b.ID > holding.GetLastBatch() && settled(b.ID) })
			c.correct(share, holding)
		case stray || settled(node.released):
			c.stopStray(node, holding)
		}
	}
	for _, share := range node.shares.Values() {
		if reported[share.ID] || !settled(share.ID) {
			continue
		}
		c.giveBack(share, func(b *Batch) bool { return b.ID > beat.GetApplied() })
		c.loseShare(share, fmt.Sprintf("node %s no longer had it", node.Name), false)
	}
}

// correct repeats whatever orders for a share have not had their effect.
func (c *Core) correct(share *Share, holding *api.Holding) {
	share.Memory = cmp.Or(holding.GetMemory(), share.Memory)
	if share.Stopping {
		c.orderStop(share.node, share.ID)
		return
	}
	running, current := holding.GetRunning(), false
	for i := range share.Batches {
		batch := &share.Batches[i]
		current = current || batch.slice().Contains(running.GetBatch(), running.GetFirst())
		if batch.Cancelled {
			c.orderAbort(share, batch.slice())
		}
	}
	if running != nil && !current {
		c.orderAbort(share, running)
	}
	if holding.GetTimeLimitNs() != share.job.Spec.GetTimeLimitNs() {
		c.orderTimeLimit(share)
	}
}

func (c *Core) stopStray(node *Node, holding *api.Holding) {
	if node.strays == nil {
		node.strays = map[int64]sched.Resources{}
	}
	needs := resources(holding.GetNeeds())
	node.strays[holding.GetShare()] = sched.Resources{MilliCPUs: min(max(needs.MilliCPUs, 0), spec.MaxMilliCPUs), Memory: min(max(needs.Memory, 0), spec.MaxSize)}
	c.staleNode(node)
	c.orderStop(node, holding.GetShare())
}
