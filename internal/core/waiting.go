package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/skep/skep/internal/sched"
)

// Span is consecutive tasks with the same history. The JSON names are stored.
type Span struct {
	First int64 `json:"first"`
	Count int64 `json:"count"`
	// Attempts have ended so far. Failures of them count against the job's retries.
	Attempts int32 `json:"attempts,omitzero"`
	Failures int32 `json:"failures,omitzero"`
	// LostOn names the node of each loss that counts against the task. It is replaced, never changed.
	LostOn []string `json:"lost_on,omitzero"`
	// Alone tasks were in a share that was lost. Each gets a share to itself, so that a second loss
	// shows which is to blame.
	Alone bool `json:"alone,omitzero"`
	// Avoid is the node of the last attempt, which went badly.
	Avoid string `json:"avoid,omitzero"`
	// Paused tasks were paused by themselves, rather than with their job.
	Paused bool `json:"paused,omitzero"`
}

// End is the position after the span's last.
func (s Span) End() int64 { return s.First + s.Count }

// within returns the part of the span from first up to end, which may be empty.
func (s Span) within(first, end int64) Span {
	first, end = max(first, s.First), min(end, s.End())
	s.First, s.Count = first, max(end-first, 0)
	return s
}

// Waiting is tasks that are in no share, and lie before their job's Next.
type Waiting struct {
	Span
	NotBefore int64 `json:"not_before,omitzero"`
	// Awaits has a bit for each job that is followed task by task, and whose tasks at these positions have yet to succeed.
	Awaits uint8 `json:"awaits,omitzero"`
	// Origin is set on tasks whose node was lost, so that the node can have them back if it returns
	// before they are handed out again.
	Origin *Origin `json:"origin,omitzero"`
}

// Origin is where tasks were when their node was lost.
type Origin struct {
	Node     string      `json:"node"`
	Share    int64       `json:"share"`
	Slice    sched.Slice `json:"slice"`
	Calls    int32       `json:"calls,omitzero"`
	InitTime int64       `json:"init_time,omitzero"`
	Revision int64       `json:"revision"`
	Batch    Batch       `json:"batch"`
}

// originKey is an entry in the core's index of the waiting tasks that have an origin.
type originKey struct{ share, batch, job, first int64 }

func (w Waiting) originKey(job *Job) originKey {
	return originKey{w.Origin.Share, w.Origin.Batch.ID, job.ID, w.First}
}

func (a originKey) less(b originKey) bool {
	return cmp.Or(cmp.Compare(a.share, b.share), cmp.Compare(a.batch, b.batch), cmp.Compare(a.first, b.first)) < 0
}

// cameBack holds a job's waiting tasks, by first position.
type cameBack struct {
	// delayed ones are backing off. parked ones are paused, or await others.
	due, delayed, parked btree.Map[int64, Waiting]
}

// noneBack is never written.
var noneBack = &cameBack{}

// waiting returns the job's waiting tasks, for reading.
func (j *Job) waiting() *cameBack { return cmp.Or(j.back, noneBack) }

// waitingFrom returns the waiting tasks that were in a share when its node was lost, in the order in which they were to run.
func (c *Core) waitingFrom(share int64) (found []originKey) {
	c.origins.Ascend(originKey{share: share}, func(key originKey) bool {
		if key.share == share {
			found = append(found, key)
		}
		return key.share == share
	})
	return found
}

// file puts waiting tasks in their place in memory.
func (c *Core) file(job *Job, waiting Waiting) {
	if job.back == nil {
		job.back = &cameBack{}
	}
	if waiting.Origin != nil {
		c.origins.Set(waiting.originKey(job))
	}
	switch {
	case waiting.Paused || waiting.Awaits != 0:
		job.back.parked.Set(waiting.First, waiting)
		job.park(waiting, 1)
	case waiting.NotBefore > c.now:
		job.back.delayed.Set(waiting.First, waiting)
		job.delayedTasks += waiting.Count
		c.timers.Set(timer{waiting.NotBefore, job.ID, waiting.First})
	default:
		job.back.due.Set(waiting.First, waiting)
		job.dueTasks += waiting.Count
	}
}

func (j *Job) park(waiting Waiting, sign int64) {
	j.parkedTasks += sign * waiting.Count
	if waiting.Paused {
		j.pausedTasks += sign * waiting.Count
	}
}

// reach makes the fresh tasks before a position wait as those do that came back, so that they can be told apart.
func (c *Core) reach(job *Job, end int64) {
	if end > job.Next {
		c.enqueue(job, Waiting{Span: Span{First: job.Next, Count: end - job.Next}})
		job.Next = end
	}
}

// enqueue makes tasks wait, unless their job was halted or is a service's, which leaves them cancelled.
func (c *Core) enqueue(job *Job, waiting Waiting) {
	if waiting.Count == 0 || job.halted() || job.serves() {
		return
	}
	c.file(job, waiting)
	c.pending.Waiting = append(c.pending.Waiting, WaitingChange{job.ID, waiting.End() - 1, &waiting})
	c.touchJob(job)
}

// drop forgets waiting tasks.
func (c *Core) drop(job *Job, waiting Waiting) {
	if _, ok := job.back.due.Delete(waiting.First); ok {
		job.dueTasks -= waiting.Count
	} else if _, ok := job.back.parked.Delete(waiting.First); ok {
		job.park(waiting, -1)
	} else {
		job.back.delayed.Delete(waiting.First)
		job.delayedTasks -= waiting.Count
	}
	if waiting.Origin != nil {
		c.origins.Delete(waiting.originKey(job))
	}
	c.pending.Waiting = append(c.pending.Waiting, WaitingChange{Job: job.ID, Last: waiting.End() - 1})
	c.touchJob(job)
}

// extract takes the tasks from first up to end out of waiting, and lets the others wait on.
func (c *Core) extract(job *Job, waiting Waiting, first, end int64) Span {
	c.drop(job, waiting)
	before, after := waiting, waiting
	before.Span, after.Span = waiting.within(waiting.First, first), waiting.within(end, waiting.End())
	c.enqueue(job, before)
	c.enqueue(job, after)
	return waiting.within(first, end)
}

// wake ends a back-off, or notes that a job's starting time has come.
func (c *Core) wake(job *Job, first int64) {
	job.early = job.early && job.Spec.GetStartAt() > c.now
	if waiting, ok := job.waiting().delayed.Get(first); ok && waiting.NotBefore <= c.now {
		job.back.delayed.Delete(first)
		job.delayedTasks -= waiting.Count
		c.file(job, waiting)
	}
	c.touchJob(job)
}

func (j *Job) allWaiting() []Waiting {
	return slices.Concat(j.waiting().due.Values(), j.waiting().delayed.Values(), j.waiting().parked.Values())
}

// waitingWithin returns the waiting tasks that reach into the positions from first up to end.
func (j *Job) waitingWithin(first, end int64) (found []Waiting) {
	look := func(_ int64, waiting Waiting) bool {
		if waiting.End() > first {
			found = append(found, waiting)
		}
		return waiting.First > first
	}
	if end > first {
		j.waiting().due.Descend(end-1, look)
		j.waiting().delayed.Descend(end-1, look)
		j.waiting().parked.Descend(end-1, look)
	}
	return found
}

// avoidFor is how long a task that is due holds out for another node, while its last has other work.
const avoidFor = int64(5 * time.Second)

// lookAhead bounds the search for tasks that suit a share.
const lookAhead = 32

// take removes up to limit ready tasks for a share. Tasks that came back go before fresh ones, since
// output is read in task order. Those that would rather avoid the share's node are taken only if
// insist is set and there are no others.
func (c *Core) take(share *Share, limit int64, insist bool) (Span, bool) {
	job := share.job
	var chosen, avoiding Waiting
	looked := 0
	job.waiting().due.Scan(func(_ int64, waiting Waiting) bool {
		switch {
		case waiting.Alone && len(share.Batches) > 0:
			// Taking nothing lets the share run dry, and then it can have this task.
			limit = 0
		case waiting.Avoid != share.Node || c.view.Nodes() == 1 || c.now-waiting.NotBefore > avoidFor:
			chosen = waiting
		case avoiding.Count == 0:
			avoiding = waiting
		}
		looked++
		return limit > 0 && chosen.Count == 0 && looked < lookAhead
	})
	switch {
	case limit == 0:
		return Span{}, false
	case chosen.Count == 0 && job.Next < job.Total:
		fresh := Span{First: job.Next, Count: min(limit, job.Total-job.Next)}
		job.Next = fresh.End()
		return fresh, true
	case chosen.Count == 0 && insist:
		chosen = avoiding
	}
	if chosen.Count == 0 {
		return Span{}, false
	}
	if chosen.Alone {
		limit = 1
	}
	chosen.NotBefore = min(chosen.NotBefore, c.now) // the rest stays due, even if the clock has been set back
	return c.extract(job, chosen, chosen.First, chosen.First+limit), true
}
