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
	if job, node := c.view.Idle(); job != nil && !c.unplanned {
		broken = append(broken, fmt.Errorf("job %d waits, and fits on node %s", job.ID, node.Name))
	}
	return errors.Join(append(broken, c.view.Check())...)
}

func (c *Core) checkNode(node *Node) error {
	var granted sched.Resources
	for _, share := range node.shares.Values() {
		if c.shares[share.ID] != share || c.jobs[share.JobID] != share.job || share.Gone || share.entry.ID != share.ID {
			return fmt.Errorf("share %d is not in the ledger", share.ID)
		}
		for _, heir := range share.heirs {
			if own, _ := heir.job.shares.Get(share.ID); own != heir || !heir.Heir || share.Heir || len(heir.Batches) != 1 || len(share.Batches) != 1 {
				return fmt.Errorf("job %d is not fit to be an heir of share %d", heir.JobID, share.ID)
			}
		}
		if !share.Stopping && !share.job.claim.Shape.Permits(&node.entry) {
			return fmt.Errorf("share %d is not granted it", share.ID)
		}
		granted = granted.Plus(share.Needs)
	}
	capacity, own := node.entry.Capacity, granted
	for _, stray := range node.strays {
		granted = granted.Plus(stray.Needs)
	}
	switch {
	case !granted.Equal(node.entry.Granted()) || node.entry.Shares() != node.shares.Len()+len(node.strays):
		return fmt.Errorf("its shares sum to %v, not %v", granted, node.entry.Granted())
	case own.MilliCPUs > capacity.MilliCPUs || own.Memory > capacity.Memory || own.MilliGPUs > capacity.MilliGPUs:
		return fmt.Errorf("%v is granted of %v", own, capacity)
	case !node.present() && node.shares.Len() > 0:
		return fmt.Errorf("it is %s and has shares", node.State.Word())
	case node.attached != (node.State == api.NodeState_NODE_STATE_UP):
		return fmt.Errorf("it is %s, and attached is %v", node.State.Word(), node.attached)
	case node.entry.Up != (node.attached && !node.leaving && c.closure(node) == nil):
		return errors.New("the scheduler's view of it is out of date")
	}
	return nil
}

func (c *Core) checkJob(job *Job) error {
	if job.Spec.GetHasSteps() {
		return c.checkParent(job)
	}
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
		if holder := c.shares[share.ID]; holder == nil || !slices.Contains(holder.withHeirs(), share) {
			return fmt.Errorf("share %d is neither its, nor to be", share.ID)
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
	case waiting != job.dueTasks+job.delayedTasks+job.parkedTasks || held != job.held || busy != job.busy:
		return errors.New("its running totals are wrong")
	case job.Cancelled() < 0 || job.Failed < 0 || min(job.Waiting, job.Running, job.Paused) < 0 || job.Waiting+job.Running+job.Paused != job.queued()+held:
		return fmt.Errorf("its counts are wrong: %v", job.Status().GetCounts())
	case job.Blocked && job.graph.whole == 0 && !job.graph.held && (job.Parent == 0 || !job.graph.parent.Blocked):
		return errors.New("it is blocked, and waits for nothing")
	case job.parkedTasks > job.pausedTasks && len(job.graph.awaits) == 0:
		return errors.New("its tasks await a job that has ended")
	case job.halted() && job.queued() > 0:
		return errors.New("it is halted and has waiting tasks")
	case job.Spec.GetGang() && job.shares.Len() > 0 && job.queued() > 0 && slices.ContainsFunc(job.shares.Values(), func(s *Share) bool { return !s.Stopping }):
		return errors.New("it is a gang, and part of it runs")
	case job.EndedAt != 0 || job.spent() && job.shares.Len() == 0:
		return errors.New("it has ended and is still in memory")
	case job.workers == nil && job.claim.Want != c.want(job):
		return errors.New("the scheduler's view of it is out of date")
	}
	return nil
}

func (c *Core) checkParent(job *Job) error {
	var live Sums
	steps := 0
	for _, each := range c.tree(job)[1:] {
		if each.Parent == job.ID {
			live.add(&each.Sums, 1)
			steps++
		}
	}
	if steps == 0 || steps != job.graph.live || live.Waiting != job.Waiting || live.Running != job.Running || live.Paused != job.Paused || job.Cancelled() < 0 {
		return fmt.Errorf("it counts %v, and its %d live steps %v", job.Sums, steps, live)
	}
	return nil
}
