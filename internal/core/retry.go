package core

import (
	"slices"

	"github.com/skep/skep/api"
)

// Retry is a request to run tasks of one job again.
type Retry struct {
	Job  *Job
	Edit *api.Edit
	// Whole is set if even those that had succeeded are among them.
	Whole bool
	// FallBack is set if they are to resume from the earlier of two checkpoints.
	FallBack bool

	tasks  []Span
	failed int64
}

// Add includes tasks, in ascending order. They must have ended, and be in no share.
func (r *Retry) Add(first, count int64, attempts int32, state api.State) {
	if state == api.State_STATE_FAILED {
		r.failed += count
	}
	if n := len(r.tasks); n > 0 && r.tasks[n-1].End() == first && r.tasks[n-1].Attempts == attempts {
		r.tasks[n-1].Count += count
	} else {
		r.tasks = append(r.tasks, Span{First: first, Count: count, Attempts: attempts})
	}
}

// Count counts its tasks.
func (r *Retry) Count() (count int64) {
	for _, tasks := range r.tasks {
		count += tasks.Count
	}
	return count
}

// Retry makes tasks wait again, with their retries renewed, in all of some jobs or in none. named is the job of the
// request, which may have those as steps, and remembers its key.
func (c *Core) Retry(named *Job, key string, retries ...*Retry) error {
	jobs, edits := make([]*Job, len(retries)), map[*Job]*api.Edit{}
	for i, retry := range retries {
		job := retry.Job
		if job.halted() && job.shares.Len() > 0 {
			return refuse("job %d still has tasks that are ending; `skep wait %d`, then retry", job.ID, job.ID)
		}
		jobs[i], edits[job] = job, forStep(retry.Edit, job != named)
	}
	if err := c.user(named.User).checkJobs(1); err != nil && named.EndedAt != 0 {
		return err
	}
	specs, err := c.editAll(jobs, func(job *Job) *api.Edit { return edits[job] })
	if err != nil {
		return err
	}
	c.revive(named)
	named.RetryKey = key
	var reopened []*Job
	for i, retry := range retries {
		job := retry.Job
		job.Sealed = job.Sealed || job.Spec.GetOpen() && !job.open() // its client has gone, and will not be back to seal it
		c.replaceSpec(job, specs[i])
		// It does not escape the pause of a parent that is still live.
		pause := unpaused
		for above := c.jobs[job.Parent]; above != nil && pause == unpaused; above = c.jobs[above.Parent] {
			if above.EndedAt == 0 {
				pause = above.Pause
			}
		}
		for above := job; above != nil && (above == job || above.EndedAt != 0 || above.halted()); above = c.jobs[above.Parent] {
			ended := above.EndedAt != 0
			if ended {
				above.Blocked, above.Pause = above.graph != nil, pause
				c.enterOrigin(above)
			}
			above.Halt, above.Reason, above.Doomed, above.EndedAt = api.State_STATE_UNSPECIFIED, "", false, 0
			if ended {
				c.tellOfJob(above, "retried")
			}
			reopened = append(reopened, above)
			c.touchJob(above)
		}
		c.reopen(retry)
	}
	slices.SortFunc(reopened, byID)
	c.followAll(reopened)
	return nil
}

func (c *Core) reopen(retry *Retry) {
	job := retry.Job
	job.Failed, job.Skipped = job.Failed-retry.failed, max(job.Skipped-retry.Count(), 0)
	if retry.Whole {
		job.Succeeded = 0
		delete(c.pending.past, job.ID)
		c.pending.Redone = append(c.pending.Redone, job.ID)
	}
	for _, tasks := range retry.tasks {
		c.enqueue(job, Waiting{Span: tasks, Awaits: job.awaited()})
		if retry.FallBack {
			c.pending.FallBacks = append(c.pending.FallBacks, Tasks{job.ID, tasks.First, tasks.Count})
		}
		if tasks.Attempts > 0 || job.workers != nil {
			c.pending.Reopened = append(c.pending.Reopened, Reopened{Job: job.ID, First: tasks.First, Count: tasks.Count, Succeeded: retry.Whole})
		}
	}
}

// Restart ends those of a job's tasks from position first up to end that are running, so that they start again, and counts them.
func (c *Core) Restart(job *Job, key string, first, end int64) (tasks int64, err error) {
	for _, share := range job.shares.Values() {
		running := share.Batches[:min(int64(len(share.Batches)), share.Slots())]
		if !slices.ContainsFunc(running, func(b Batch) bool { return !b.Cancelled && b.within(first, end).Count > 0 }) {
			continue
		} else if job.Spec.GetNoRerun() {
			return 0, refuse("job %d has --no-rerun, so what runs of it cannot be started again", job.ID)
		}
		c.displace(share, "it was asked to start again")
		tasks, job.RetryKey = tasks+int64(len(running)), key
		c.touchJob(job)
	}
	return tasks, nil
}
