package core

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

// Submit accepts a job and gives it its number, as Admit allows. The caller fills in User, Key, Environment, Total,
// ItemBytes and a valid Spec, and says how many bytes they come to.
func (c *Core) Submit(job *Job, bytes int64) (notice string, err error) {
	if notice, err = c.Admit(job.User, job.Spec, job.Total, bytes); err != nil {
		return "", err
	}
	c.lastJob++
	job.ID, job.SubmittedAt, job.JoinedAt, job.StoredRevision = c.lastJob, c.now, c.now, -1
	c.admit(job)
	c.store(job, bytes)
	c.touchJob(job)
	return notice, nil
}

// The methods below take a job that the caller got from Job or, if it has ended, from the store.

// Cancel ends a job early. Results that it already has are kept.
func (c *Core) Cancel(job *Job) {
	if job.EndedAt != 0 || job.spent() && job.held == 0 {
		return
	}
	if !job.halted() {
		c.halt(job, api.State_STATE_CANCELLED, "it was cancelled")
	}
	c.stop(job)
	job.tally()
}

// Fail ends a job that cannot be run at all.
func (c *Core) Fail(job *Job, reason string) {
	if job.EndedAt == 0 {
		c.halt(job, api.State_STATE_FAILED, reason)
		c.stop(job)
	}
}

// CancelTasks ends those of the tasks from position first up to end that have not ended.
func (c *Core) CancelTasks(job *Job, first, end int64) {
	if job.Spec.GetGang() {
		c.Cancel(job)
		return
	}
	defer job.tally()
	cancelled := func(tasks Span) {
		c.addResult(job, Result{First: tasks.First, Count: tasks.Count, State: api.State_STATE_CANCELLED})
	}
	if end = min(end, job.Total); end > job.Next && end > first {
		c.enqueue(job, Waiting{Span: Span{First: job.Next, Count: end - job.Next}})
		job.Next = end
	}
	for _, waiting := range job.waitingWithin(first, end) {
		cancelled(c.extract(job, waiting, first, end))
	}
	for _, share := range job.shares.Values() {
		for _, batch := range slices.Clone(share.Batches) {
			if tasks := batch.within(first, end); tasks.Count > 0 && !batch.Cancelled {
				i := share.isolate(&api.Slice{Batch: batch.ID, First: tasks.First, Count: tasks.Count})
				share.Batches[i].Cancelled = true
				c.touchShare(share)
				c.orderAbort(share, share.Batches[i].slice())
				cancelled(tasks)
			}
		}
	}
}

// Remove cancels a job and hides it. The store may purge it once it has ended.
func (c *Core) Remove(job *Job) {
	c.Cancel(job)
	c.store(job, -job.Stored)
	job.Removed = true
	c.revive(job)
}

// sharing says whether an edit changes only who may see a job, which is possible in any state.
func sharing(edit *api.Edit) bool {
	return len(edit.GetFields()) > 0 && !slices.ContainsFunc(edit.GetFields(), func(field string) bool { return field != "readers" && field != "controllers" })
}

// Set changes a live job's spec.
func (c *Core) Set(job *Job, edit *api.Edit) error {
	if (job.EndedAt != 0 || job.halted()) && !sharing(edit) {
		return refuse("job %d has ended; `skep retry %d` takes the same options and runs what did not succeed", job.ID, job.ID)
	}
	if err := c.edit(job, edit); err != nil {
		return err
	}
	if job.EndedAt == 0 {
		c.limitFailures(job)
	}
	job.tally()
	return nil
}

func (c *Core) edit(job *Job, edit *api.Edit) error {
	edited, err := spec.Edit(job.Spec, edit)
	if err != nil {
		return refuse("%v", err)
	}
	// The defaults of today apply only to what is being changed.
	admitted, changed := proto.CloneOf(edited), edit.GetFields()
	if slices.Contains(changed, "needs.milli_cpus") && !slices.Contains(changed, "needs.memory") && c.hasDefaultMemory(job) {
		admitted.Needs.Memory, changed = 0, append(slices.Clip(changed), "needs.memory")
	}
	if err := c.policy.Admit(job.User, admitted, c.now); err != nil && !sharing(edit) {
		return forbidden(err)
	}
	if err := c.policy.CheckAudience(edited); err != nil {
		return refuse("%v", err)
	}
	if slices.ContainsFunc(changed, func(field string) bool { return field == "class" || field == "project" || field == "pools" }) {
		changed = append(slices.Clip(changed), "time_limit_ns", "needs.memory") // it may go where those are required
	}
	if err := spec.CopyFields(edited, admitted, changed, changed...); err != nil {
		return refuse("%v", err)
	}
	if _, err := c.checkPossible(job.User, edited, job.Total); err != nil && !sharing(edit) {
		return err
	}
	if err := c.checkRunning(job, edited); err != nil {
		return err
	}
	if edited.GetProject() != job.Spec.GetProject() {
		job.JoinedAt = c.now
	}
	retimed := edited.GetTimeLimitNs() != job.Spec.GetTimeLimitNs()
	if !proto.Equal(job.Spec, edited) {
		job.Spec = edited
		job.Revision++
	}
	c.forgetUnfit(job)
	c.revive(job)
	if retimed {
		for _, share := range job.shares.Values() {
			c.orderTimeLimit(share)
		}
	}
	return nil
}

// hasDefaultMemory says whether a job's memory is what it would get by default, which may go by its CPUs.
func (c *Core) hasDefaultMemory(job *Job) bool {
	plain := proto.CloneOf(job.Spec)
	plain.Needs.Memory = 0
	return c.policy.Admit(job.User, plain, c.now) == nil && plain.GetNeeds().GetMemory() == job.Spec.GetNeeds().GetMemory()
}

// revive takes up a job that may have ended. If it is given no work, the next Settle lets it go again.
func (c *Core) revive(job *Job) {
	if c.jobs[job.ID] == job {
		c.respec(job)
	} else {
		c.admit(job)
	}
	c.touchJob(job)
}

// Retry is a request to run tasks again.
type Retry struct {
	Key  string
	Edit *api.Edit

	tasks  []Span
	failed int64
}

// Add includes tasks, in ascending order. They must be failed or cancelled, and in no share.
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

// Retry makes tasks wait again, with their retries renewed.
func (c *Core) Retry(job *Job, retry Retry) error {
	if job.halted() && job.shares.Len() > 0 {
		return refuse("job %d still has tasks that are ending; `skep wait %d`, then retry", job.ID, job.ID)
	}
	if err := c.user(job.User).checkJobs(); err != nil && job.EndedAt != 0 {
		return err
	}
	sealed := job.Spec.GetOpen() && !job.open() // its client has gone, and will not be back to seal it
	if err := c.edit(job, retry.Edit); err != nil {
		return err
	}
	job.RetryKey, job.Halt, job.Reason, job.EndedAt = retry.Key, api.State_STATE_UNSPECIFIED, "", 0
	job.Failed -= retry.failed
	job.Sealed = job.Sealed || sealed
	for _, tasks := range retry.tasks {
		c.enqueue(job, Waiting{Span: tasks})
		if tasks.Attempts > 0 || job.workers != nil {
			c.pending.Reopened = append(c.pending.Reopened, Reopened{Job: job.ID, First: tasks.First, Count: tasks.Count})
		}
	}
	return nil
}
