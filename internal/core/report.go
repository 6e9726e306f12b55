package core

import (
	"cmp"
	"fmt"
	"maps"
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
	c.setUnheard(node, false)
	if report.GetClock() != 0 {
		node.skew = report.GetClock() - c.now
	}
	if report.GetLeaving() && !node.leaving {
		node.leaving = true
		c.describe(node)
	}
	for _, event := range report.GetEvents() {
		c.apply(node, event, report.GetClock())
	}
	if report.GetNumber() > 0 {
		c.mail(node).Orders.Stored = report.GetNumber()
	}
	if beat := report.GetHeartbeat(); beat != nil {
		c.reconcile(node, beat, report.GetHello() != nil)
		c.catchUp(node)
	}
	return nil
}

func (c *Core) attach(node *Node, hello *api.Hello) error {
	if hello.GetProtocol() != api.Protocol {
		return refuse("this agent speaks protocol %d and the server %d; run skep %s on both", hello.GetProtocol(), api.Protocol, api.Version)
	}
	if err := checkMachine(hello.GetMachine()); err != nil {
		return err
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
	return nil
}

// reconcile compares what a node holds with what it should, and mends both. first is set for the
// heartbeat that opens a stream, when no order is in flight.
func (c *Core) reconcile(node *Node, beat *api.Heartbeat, first bool) {
	c.observe(node, beat)
	reply := c.mail(node).Orders // every heartbeat is answered, so that the agent can tell a dead stream
	if first || beat.GetIntervalNs() != node.interval {
		reply.Terms = &api.Terms{Protocol: api.Protocol, HeartbeatNs: node.interval, TimeoutNs: heartbeatsPerTimeout * node.interval}
	}
	// settled says whether the order with this number has either arrived or never will.
	settled := func(number int64) bool { return first || number <= beat.GetApplied() }

	reported := make(map[int64]bool, len(beat.GetHoldings()))
	for _, holding := range beat.GetHoldings() {
		reported[holding.GetShare()] = true
		share, _ := node.shares.Get(holding.GetShare())
		if share == nil && first {
			c.dropStray(node, holding.GetShare())
			share = c.adopt(node, holding)
		}
		_, stray := node.strays[holding.GetShare()]
		switch {
		case share != nil:
			share = c.giveBack(share, func(b *Batch) bool { return b.ID > holding.GetLastBatch() && settled(b.ID) })
			c.correct(share, holding)
		case stray || settled(node.released):
			c.stopStray(node, holding)
		}
	}
	c.dropStrays(node, reported)
	for _, share := range node.shares.Values() {
		if reported[share.ID] || !settled(share.ID) {
			continue
		}
		share = c.giveBack(share, func(b *Batch) bool { return b.ID > beat.GetApplied() })
		c.loseShare(share, fmt.Sprintf("node %s no longer had it", node.Name), false)
	}
	c.orderShutdown(node, reply)
}

// correct repeats whatever orders for a share have not had their effect.
func (c *Core) correct(share *Share, holding *api.Holding) {
	share.Memory, share.entry.Begun = cmp.Or(holding.GetMemory(), share.Memory), share.entry.Begun || holding.GetRunning() != nil
	share.progressSaid = holding.GetProgress()
	if share.Stopping {
		c.orderStop(share.node, share.ID)
		return
	}
	// It could only be aborted while it shared the share, and that does nothing for a batch that could not be sent.
	if share.job.single() && !share.shared() && share.job.halted() && len(share.Batches) > 0 && share.Batches[0].Cancelled {
		c.stopShare(share, false)
		return
	}
	running, current := holding.GetRunning(), false
	for _, each := range share.withHeirs() {
		for i := range each.Batches {
			batch := &each.Batches[i]
			current = current || batch.slice().Contains(running.GetBatch(), running.GetFirst())
			if batch.Cancelled {
				c.orderAbort(share, batch.slice(), batch.Discarded)
			}
		}
	}
	if running != nil && !current {
		c.orderAbort(share, running, true)
	}
	if holding.GetTimeLimitNs() != share.timeLimit() {
		c.orderTimeLimit(share)
	}
	if holding.GetFrozen() != (share.FrozenAt != 0) {
		c.orderFreeze(share)
	}
}

func (c *Core) stopStray(node *Node, holding *api.Holding) {
	c.orderStop(node, holding.GetShare())
	if node.strays[holding.GetShare()] != nil {
		return
	}
	if node.strays == nil {
		node.strays = map[int64]*sched.Share{}
	}
	within := func(n, most int64) int64 { return min(max(n, 0), most) }
	needs := holding.GetNeeds()
	stray := &sched.Share{ID: holding.GetShare(), Node: &node.entry, Slice: sched.Slice{GPUs: holding.GetGpus(), Ports: holding.GetPorts(), Needs: sched.Resources{
		MilliCPUs: within(needs.GetMilliCpus(), spec.MaxMilliCPUs), Memory: within(needs.GetMemory(), spec.MaxSize),
		MilliGPUs: within(needs.GetMilliGpus(), spec.MaxGPUs*1000), Disk: within(needs.GetDisk(), spec.MaxSize),
	}}}
	if spec.ValidateNamed(needs.GetNamed()) == nil {
		stray.Needs.Named = needs.GetNamed()
	}
	node.strays[stray.ID] = stray
	c.view.Hold(stray)
}

func (c *Core) dropStray(node *Node, id int64) {
	if stray := node.strays[id]; stray != nil {
		delete(node.strays, id)
		c.view.Release(stray)
		c.pending.replan = true
	}
}

// dropStrays forgets all but those that are still there.
func (c *Core) dropStrays(node *Node, there map[int64]bool) {
	for _, id := range slices.Sorted(maps.Keys(node.strays)) {
		if !there[id] {
			c.dropStray(node, id)
		}
	}
}
