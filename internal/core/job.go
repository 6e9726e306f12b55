package core

import (
	"github.com/tidwall/btree"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// Job is a job's state. The exported fields are stored.
//
// Each of its tasks is in exactly one place: at or beyond Next, in one Waiting, in one share's batch,
// or ended. Ended tasks that neither succeeded nor failed were cancelled.
type Job struct {
	ID   int64
	User string
	// Key and RetryKey are those of the requests that submitted it and last retried it.
	Key, RetryKey string
	// Spec is replaced, never changed, since orders in flight point to it.
	Spec *api.JobSpec
	// Environment is the hash under which the job's environment is stored.
	Environment string
	Total       int64
	// ItemBytes is the size of its largest listed item that may yet be handed out.
	ItemBytes int64
	// Sealed is set on an open job that takes no more items.
	Sealed bool
	// Results numbers the last of a worker job's results.
	Results int64

	// Next is the first position that was never handed out.
	Next              int64
	Succeeded, Failed int64
	// Waiting and Running are as of the last Settle.
	Waiting, Running int64
	// Halt is failed or cancelled if the job was ended early, for Reason. It then has no waiting tasks.
	Halt    api.State
	Reason  string
	Removed bool

	SubmittedAt, StartedAt, EndedAt int64
	RunTime, CPUTime, PeakMemory    int64
	// JoinedAt is when it came into its project.
	JoinedAt int64
	// Evictions counts its evicted attempts, LostTime what that threw away, and EvictedFor is why the last was.
	Evictions, LostTime int64
	EvictedFor          string
	// Stored is the bytes that are kept for it.
	Stored int64
	// GangAttempt numbers the last start of a gang.
	GangAttempt int32
	// Revision counts changes to Spec, or to the account that it runs as.
	Revision int64

	// StoredRevision belongs to the store. It is -1 until the job is first stored.
	StoredRevision int64

	// back is nil until some of its tasks have come back, as most jobs' never do.
	back                   *cameBack
	dueTasks, delayedTasks int64
	shares                 btree.Map[int64, *Share]
	// held counts the tasks in its shares, and busy those of them that count as running.
	held, busy int64

	// early is set until its starting time has come. A clock that is then set back does not hold it again.
	early bool
	user  *User
	claim sched.Job
	// hindrance is why the policy lets it start nothing.
	hindrance error
	unfit     []string
	// setupFailures counts, by node, the failures of the set-up line since a task last ran there.
	setupFailures map[string]int

	// workers is nil unless it has them.
	workers *workers

	touched, stale bool
}

// State derives the job's state from its stored fields.
func (j *Job) State() api.State {
	switch {
	case j.Running > 0:
		return api.State_STATE_RUNNING
	case j.Waiting > 0 || j.open():
		return api.State_STATE_WAITING
	case j.Succeeded == j.Total && (j.Sealed || !j.Spec.GetOpen() || !j.halted()):
		return api.State_STATE_SUCCEEDED
	case j.Halt != api.State_STATE_UNSPECIFIED:
		return j.Halt
	case j.Failed > 0:
		return api.State_STATE_FAILED
	}
	return api.State_STATE_CANCELLED
}

// Cancelled counts the job's cancelled tasks.
func (j *Job) Cancelled() int64 { return j.Total - j.Waiting - j.Running - j.Succeeded - j.Failed }

// Status is the job as users see it.
func (j *Job) Status() *api.Job {
	return &api.Job{
		Id: j.ID, User: j.User, State: j.State(), Spec: j.Spec, Total: j.Total, Reason: j.Reason,
		Counts: &api.Counts{
			Waiting: j.Waiting, Running: j.Running, Succeeded: j.Succeeded, Failed: j.Failed, Cancelled: j.Cancelled(),
		},
		SubmittedAt: j.SubmittedAt, StartedAt: j.StartedAt, EndedAt: j.EndedAt,
		RunTimeNs: j.RunTime, CpuTimeNs: j.CPUTime, PeakMemory: j.PeakMemory, Open: j.open(),
		Evictions: j.Evictions, LostTimeNs: j.LostTime, EvictedFor: j.EvictedFor, Stored: j.Stored,
	}
}

func (j *Job) halted() bool { return j.Halt != api.State_STATE_UNSPECIFIED }

// open says whether more items may come.
func (j *Job) open() bool {
	return j.Spec.GetOpen() && !j.Sealed && !j.halted() && j.EndedAt == 0 && (j.workers == nil || !j.workers.abandoned)
}

// spent says whether the job has nothing to hand out, and expects nothing.
func (j *Job) spent() bool { return j.queued() == 0 && !j.open() }

// queued counts the tasks that are in no share.
func (j *Job) queued() int64 { return j.Total - j.Next + j.dueTasks + j.delayedTasks }

// ready counts the tasks that could be handed out now.
func (j *Job) ready() int64 {
	if j.early {
		return 0
	}
	return j.Total - j.Next + j.dueTasks
}

// tally brings the stored counts up to date.
func (j *Job) tally() {
	j.Running = j.busy
	j.Waiting = j.queued() + j.held - j.busy
}

// hindered returns why the job may start nothing, or nil.
func (j *Job) hindered() error {
	if j.hindrance == nil && j.user.full {
		return j.user.errFull(0)
	}
	return j.hindrance
}

// entries returns its shares as the scheduler knows them.
func (j *Job) entries() (entries []*sched.Share) {
	j.shares.Scan(func(_ int64, share *Share) bool {
		entries = append(entries, share.entry)
		return true
	})
	return entries
}

// admit makes a job live.
func (c *Core) admit(job *Job) {
	var since int64
	if job.StartedAt == 0 && job.EndedAt == 0 && !job.Spec.GetOpen() && job.Spec.GetStartAt() <= c.now {
		since = max(job.SubmittedAt, job.Spec.GetStartAt())
	}
	c.jobs[job.ID], job.user, job.claim = job, c.user(job.User), sched.NewJob(job.ID, since)
	job.claim.History = job.user.history(job.Spec.GetName())
	if job.Succeeded > 0 {
		job.claim.TaskTime = job.RunTime / (job.Succeeded + job.Failed)
	}
	job.user.jobs++
	c.respec(job)
}

// respec brings what is derived from a job's spec up to date.
func (c *Core) respec(job *Job) {
	c.reshape(job)
	if job.Spec.GetWorker() && job.workers == nil {
		job.workers = &workers{calls: 1, heardAt: c.now}
		c.watchOpen(job)
	}
	if job.early = job.Spec.GetStartAt() > c.now; job.early {
		c.timers.Set(timer{job.Spec.GetStartAt(), job.ID, startTimer})
	}
}

// conclude lets a job go once nothing of it waits or runs.
func (c *Core) conclude(job *Job) {
	job.tally()
	if job.spent() && job.shares.Len() == 0 && c.jobs[job.ID] == job {
		if job.EndedAt == 0 {
			job.EndedAt = c.now
		}
		c.view.Withdraw(&job.claim, nil)
		job.user.jobs--
		delete(c.jobs, job.ID)
		c.choosy.Delete(job.ID)
	}
}

// halt cancels a job's waiting tasks, and any that come back from its shares.
func (c *Core) halt(job *Job, state api.State, reason string) {
	job.Halt, job.Reason, job.Next = state, reason, job.Total
	for _, waiting := range job.allWaiting() {
		c.drop(job, waiting)
	}
	c.touchJob(job)
}

// stop ends the work in all of a job's shares.
func (c *Core) stop(job *Job) {
	for _, share := range job.shares.Values() {
		c.stopShare(share)
	}
}
