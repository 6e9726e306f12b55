package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// maxLosses is how many lost attempts a task may have. More suggest that it is what kills its nodes.
const maxLosses = 5

// maxCrashes is the same for a call that was alone in its worker when that died. The first time may be chance.
const maxCrashes = 3

// loseShare ends a share of which nothing more will be heard. If its node may yet return with it,
// adoptable is set.
func (c *Core) loseShare(share *Share, why string, adoptable bool) {
	// Of several tasks, nobody knows which was running, so none is blamed.
	lone := share.held == 1 && !share.shared()
	for _, heir := range share.heirs {
		c.loseShare(heir, why, adoptable && !share.Stopping)
	}
	batches := share.Batches
	share.Batches, share.heirs = nil, nil
	c.unlink(share)
	for _, batch := range batches {
		var origin *Origin
		if adoptable && !share.Stopping && !share.job.Spec.GetGang() {
			origin = &Origin{Node: share.Node, Share: share.ID, Slice: share.Slice, Revision: share.Revision, Calls: share.Calls, InitTime: share.InitTime, Batch: batch}
		}
		c.loseBatch(share, batch, origin, why, lone)
	}
}

// loseBatch deals with tasks that may or may not have run. lone is set if there is only one that can have.
func (c *Core) loseBatch(share *Share, batch Batch, origin *Origin, why string, lone bool) {
	again := Waiting{Span: batch.Span, Origin: origin}
	again.Alone = true
	// Tasks that must not run twice are handed out only as they can start, so each of them may have.
	mayHaveRun := !batch.Cancelled && (lone || share.job.Spec.GetNoRerun())
	if batch.StartedAt == 0 && !mayHaveRun {
		if !batch.Cancelled {
			c.enqueue(share.job, again)
		}
		return
	}
	for position := batch.First; position < batch.End(); position++ {
		again.First, again.Count = position, 1
		c.loseAttempt(share, batch, again, &api.Attempt{Outcome: api.Outcome_OUTCOME_LOST, Error: why, StartedAt: batch.StartedAt}, lone)
	}
}

// loseAttempt records the loss of a task that had started, or that nothing else in its share can explain.
func (c *Core) loseAttempt(share *Share, task Batch, again Waiting, attempt *api.Attempt, blamed bool) {
	again.Attempts++
	again.Avoid = share.Node
	if task.SavedAt != 0 {
		again.LostOn = nil // it has got further, so it is not what takes its nodes down
	}
	if blamed {
		again.LostOn = append(slices.Clip(again.LostOn), share.Node)
	}
	losses := len(again.LostOn)
	if losses > 1 {
		again.NotBefore = c.now + backOff(losses-1)
	}
	state := api.State_STATE_FAILED
	switch {
	case task.Cancelled:
		state = api.State_STATE_CANCELLED
	case share.job.serves():
	case share.job.Spec.GetNoRerun():
		attempt.Error += ", and the job has --no-rerun"
	case losses >= maxCrashes && attempt.GetOutcome() == api.Outcome_OUTCOME_CRASHED:
		attempt.Error = fmt.Sprintf("%s, after %d earlier attempts were lost", attempt.GetError(), losses-1)
	case losses >= maxLosses:
		attempt.Error = fmt.Sprintf("lost %d times, on %s; the last time, %s", losses, strings.Join(again.LostOn, ", "), attempt.GetError())
	default:
		state = api.State_STATE_WAITING
	}
	c.record(share, again, attempt, state)
}

// adopt gives a returning node back those tasks of a share that have not been handed out again, as if
// it had never been lost. It returns nil if there are none.
func (c *Core) adopt(node *Node, holding *api.Holding) *Share {
	var taken []*Share // the share, and then its heirs
	for _, key := range c.waitingFrom(holding.GetShare()) {
		job := c.jobs[key.job]
		waiting := job.waitingWithin(key.first, key.first+1)[0]
		from := waiting.Origin
		if from.Node != node.Name {
			continue
		}
		c.drop(job, waiting)
		if int64(job.shares.Len()) >= job.maxShares() || from.Batch.ID > holding.GetLastBatch() {
			// The offer is made once. Later the share may hold later batches, but never this one.
			waiting.Origin = nil
			c.enqueue(job, waiting)
			continue
		}
		if len(taken) == 0 || taken[len(taken)-1].JobID != job.ID {
			taken = append(taken, &Share{
				ID: from.Share, JobID: job.ID, Node: node.Name, Slice: from.Slice, Passage: sched.Passage{Heir: len(taken) > 0},
				Revision: from.Revision, Calls: from.Calls, InitTime: from.InitTime,
			})
		}
		share, batch := taken[len(taken)-1], from.Batch
		batch.First, batch.Count, batch.Paused = waiting.First, waiting.Count, waiting.Paused
		share.Batches = append(share.Batches, batch)
	}
	for _, share := range taken {
		c.restore(share)
		c.touchShare(share)
		c.enforce(share)
	}
	return c.shares[holding.GetShare()]
}
