package core

import (
	"fmt"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// evict is displace for a share whose room is wanted.
func (c *Core) evict(share *Share, why string) {
	share.hurried = true
	c.displace(share, why)
}

// displace has a share's node end it. Its tasks wait again as that is confirmed, at no cost to their retries.
func (c *Core) displace(share *Share, why string) {
	if share.Stopping {
		return
	}
	share.Stopping, share.Evicted = true, why
	c.touchShare(share)
	if !share.Heir { // whose turn must come first
		c.view.Leave(share.entry, true)
		c.idle.Delete(share.ID)
		c.orderStop(share.node, share.ID)
	}
}

// maxEvictionGrace keeps a long --grace from being a way round eviction.
const maxEvictionGrace = int64(2 * time.Minute)

// review carries out the evictions that the scheduler decides on, and says whether it was time to ask.
func (c *Core) review() bool {
	if at := c.view.NextReview(); at == 0 || at > c.now {
		return false
	}
	for _, eviction := range c.view.Review() {
		claimant := c.jobs[eviction.For.ID]
		c.evict(c.shares[eviction.Share.ID], map[sched.Cause]string{
			sched.HigherPriority: fmt.Sprintf("work of %s in class %s has a higher priority", claimant.User, claimant.Spec.GetClass()),
			sched.BackfillDue:    fmt.Sprintf("it was filling a gap, and the work of %s that the room was kept for is due", claimant.User),
			sched.FairShare:      fmt.Sprintf("it was above its fair share, and %s was below theirs", claimant.User),
			sched.Defragment:     fmt.Sprintf("it could start again at once elsewhere, and that made room for work of %s", claimant.User),
		}[eviction.Cause])
	}
	return true
}

// evicted makes an attempt that its node stopped one that was evicted, and counts what that threw away.
func (c *Core) evicted(share *Share, attempt *api.Attempt) {
	job := share.job
	if share.Evicted == errPaused.Error() {
		attempt.Outcome, attempt.Error = api.Outcome_OUTCOME_PAUSED, "paused"
		return
	}
	attempt.Outcome, attempt.Error = api.Outcome_OUTCOME_EVICTED, "evicted, because "+share.Evicted
	job.Evictions, job.EvictedFor = job.Evictions+1, share.Evicted
	lost := max(attempt.GetRunTimeNs()-attempt.GetSavedNs(), 0) + share.entry.Sunk
	job.LostTime, c.evictions = job.LostTime+lost, c.evictions+1
	c.countWork(share, 0, 0, lost)
	share.entry.Sunk, share.pace.setupTime = 0, 0 // it is lost once, however many calls were running
}
