package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// Check returns the invariants that do not hold. They all hold after every Settle. It takes time in
// proportion to the whole state, so only tests and simulations call it.
func (c *Core) Check() error {
	var broken []error
	shares := 0
	for _, node := range c.nodes.Values() {
		shares += node.shares.Len()
		if err := c.checkNode(node); err != nil {
			broken = append(broken, fmt.Errorf("node %s: %w", node.Name, err))
		}
	}
	if shares != len(c.shares) {
		broken = append(broken, fmt.Errorf("nodes hold %d shares of %d", shares, len(c.shares)))
	}
	for _, id := range slices.Sorted(maps.Keys(c.jobs)) {
		if err := c.checkJob(c.jobs[id]); err != nil {
			broken = append(broken, fmt.Errorf("job %d: %w", id, err))
		}
	}
	return errors.Join(broken...)
}

func (c *Core) checkNode(node *Node) error {
	var granted sched.Resources
	for _, share := range node.shares.Values() {
		if c.shares[share.ID] != share || c.jobs[share.JobID] != share.job || share.Gone {
			return fmt.Errorf("share %d is not in the ledger", share.ID)
		}
		granted = granted.Plus(share.Needs)
	}
	capacity := resources(node.Machine.GetCapacity())
	switch {
	case granted != node.granted:
		return fmt.Errorf("its shares sum to %v, not %v", granted, node.granted)
	case granted.MilliCPUs > capacity.MilliCPUs || granted.Memory > capacity.Memory:
		return fmt.Errorf("%v is granted of %v", granted, capacity)
	case !node.present() && node.shares.Len() > 0:
		return fmt.Errorf("it is %s and has shares", node.State.Word())
	case node.attached != (node.State == api.NodeState_NODE_STATE_UP):
		return fmt.Errorf("it is %s, and attached is %v", node.State.Word(), node.attached)
	case node.shown != nil && (!node.attached || node.shown.Free != node.offer().Free):
		return errors.New("the scheduler's view of it is out of date")
	}
	return nil
}

func (c *Core) checkJob(job *Job) error {
	var spans []Span
	var waiting, held, busy int64
	for _, w := range job.allWaiting() {
		spans = append(spans, w.Span)
		waiting += w.Count
	}
	for _, share := range job.shares.Values() {
		if _, idle := c.idle.Get(share.ID); idle != (len(share.Batches) == 0 && !share.Stopping) || idle && job.workers == nil {
			return fmt.Errorf("share %d is idle where it should not be, or is not known to be", share.ID)
		}
		before := held
		for _, batch := range share.Batches {
			spans = append(spans, batch.Span)
			if batch.Alone && len(share.Batches) > 1 {
				return fmt.Errorf("task %d is not alone in share %d", batch.First, share.ID)
			}
			if !batch.Cancelled {
				held += batch.Count
			}
		}
		busy += min(held-before, share.Slots())
	}
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	var end int64
	for _, span := range spans {
		if span.Count <= 0 || span.First < end || span.End() > job.Next {
			return fmt.Errorf("tasks %d to %d are in two places", span.First, span.End()-1)
		}
		end = span.End()
	}
	switch {
	case waiting != job.dueTasks+job.delayedTasks || held != job.held || busy != job.busy:
		return errors.New("its running totals are wrong")
	case job.Cancelled() < 0 || job.Failed < 0 || job.Waiting+job.Running != job.queued()+held:
		return fmt.Errorf("its counts are wrong: %v", job.Status().GetCounts())
	case job.halted() && job.queued() > 0:
		return errors.New("it is halted and has waiting tasks")
	case job.EndedAt != 0 || job.spent() && job.shares.Len() == 0:
		return errors.New("it has ended and is still in memory")
	case job.workers == nil && (job.shown != nil) != (c.claim(job).Wants > 0):
		return errors.New("the scheduler's view of it is out of date")
	}
	return nil
}
