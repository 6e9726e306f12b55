package core

import (
	"cmp"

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
	// Key is that of the request that submitted it.
	Key string
	// Spec is replaced, never changed, since orders in flight point to it.
	Spec *api.JobSpec
	// Environment is the hash under which the job's environment is stored.
	Environment string
	// Parent is the job of which it is a step. If it has steps, their numbers follow its own up to Last.
	Parent, Last int64
	Sums
	Rare
	// ItemBytes is the size of its largest listed item that may yet be handed out.
	ItemBytes int64
	// Results numbers the last of a worker job's results.
	Results int64

	// Next is the first position that was never handed out.
	Next int64
	// Halt is failed or cancelled if the job was ended early, for Reason. It then has no waiting tasks.
	Halt    api.State
	Removed bool

	SubmittedAt, StartedAt, EndedAt int64
	// PeakMemory and Longest are the most that any attempt has used and run.
	PeakMemory, Longest int64
	// Revision counts changes to Spec, or to the account that it runs as.
	Revision int64

	// Above is its parent, on a job that has ended and is handed to the core.
	Above *Job
	// StoredRevision belongs to the store. It is -1 until the job is first stored.
	StoredRevision int64

	// back is nil until some of its tasks have come back, as most jobs' never do.
	back                   *cameBack
	dueTasks, delayedTasks int64
	// parkedTasks wait for a resume, as pausedTasks of them do, or for another job's.
	parkedTasks, pausedTasks int64
	shares                   btree.Map[int64, *Share]
	// held counts the tasks in its shares, busy those of them that count as running, and frozen those of them that are not.
	held, busy, frozen int64

	// early is set until its starting time has come. A clock that is then set back does not hold it again.
	early       bool
	unblockedAt int64
	user        *User
	claim       sched.Job
	// hindrance is why the policy lets it start nothing.
	hindrance error
	// priority is its class's.
	priority int64
	unfit    []string
	// setupFailures counts, by node, the failures of the set-up line since a task last ran there.
	setupFailures map[string]int

	// workers is nil unless it has them.
	workers *workers

	// vacancies has one for each waiting task of a service.
	vacancies []vacancy

	// graph is nil unless it has or is a step, is a run, or follows another job.
	graph *graph

	touched, stale, unsettled bool
}

// Sums are a job's counts and times. One with steps has the sums of theirs.
type Sums struct {
	Total, Succeeded, Failed int64
	// Waiting, Running and Paused are as of the last Settle.
	Waiting, Running, Paused int64
	// Skipped tasks were cancelled because they were not needed. Broken counts jobs that were ended early as failed.
	Skipped, Broken  int64
	RunTime, CPUTime int64
	// Evictions counts evicted attempts, and LostTime is what they threw away.
	Evictions, LostTime int64
	// Stored is the bytes that are kept for it.
	Stored int64
}

// Columns lists them, in the order in which they are stored.
func (s *Sums) Columns() [13]*int64 {
	return [...]*int64{
		&s.Total, &s.Succeeded, &s.Failed, &s.Waiting, &s.Running, &s.Paused, &s.Skipped, &s.Broken, &s.RunTime, &s.CPUTime, &s.Evictions, &s.LostTime, &s.Stored,
	}
}

func (s *Sums) add(other *Sums, sign int64) {
	theirs := other.Columns()
	for i, own := range s.Columns() {
		*own += sign * *theirs[i]
	}
}

// Rare is what most jobs never have. The JSON names are stored.
type Rare struct {
	// RetryKey is that of the request that last retried it.
	RetryKey string `json:"retry_key,omitzero"`
	Reason   string `json:"reason,omitzero"`
	// EvictedFor is why it was last evicted.
	EvictedFor string `json:"evicted_for,omitzero"`
	// MovedAt is when it was last put in another project.
	MovedAt int64 `json:"moved_at,omitzero"`
	// Logged is the part of Stored that a service has printed.
	Logged int64 `json:"logged,omitzero"`
	// GangAttempt numbers the last start of a gang.
	GangAttempt int32     `json:"gang_attempt,omitzero"`
	Pause       api.Pause `json:"pause,omitzero"`
	// Sealed is set on an open job that takes no more items.
	Sealed bool `json:"sealed,omitzero"`
	// A Blocked job waits for those that it follows, or for its parent to be let go. A Doomed one had tasks cancelled
	// for how those ended.
	Blocked bool `json:"blocked,omitzero"`
	Doomed  bool `json:"doomed,omitzero"`
}

// State derives the job's state from its stored fields.
func (j *Job) State() api.State {
	switch {
	case j.Running > 0:
		return api.State_STATE_RUNNING
	case j.Waiting > 0 || j.open() && j.Pause == unpaused:
		return api.State_STATE_WAITING
	case j.Paused > 0 || j.open():
		return api.State_STATE_PAUSED
	case j.Succeeded == j.Total && (j.Sealed || !j.Spec.GetOpen() || !j.halted()) && !j.serves():
		return api.State_STATE_SUCCEEDED
	case j.halted():
		return j.Halt
	case j.Failed+j.Broken > 0:
		return api.State_STATE_FAILED
	case j.Succeeded > 0 && j.Succeeded+j.Skipped == j.Total:
		return api.State_STATE_SUCCEEDED
	}
	return api.State_STATE_CANCELLED
}

// Cancelled counts the job's cancelled tasks.
func (j *Job) Cancelled() int64 {
	return j.Total - j.Waiting - j.Running - j.Paused - j.Succeeded - j.Failed
}

// Unneeded says whether all of it was skipped.
func (j *Job) Unneeded() bool { return j.Skipped > 0 && j.Skipped == j.Total }

// Status is the job as users see it.
func (j *Job) Status() *api.Job {
	return &api.Job{
		Id: j.ID, User: j.User, State: j.State(), Spec: j.Spec, Total: j.Total, Reason: j.Reason,
		Counts: &api.Counts{
			Waiting: j.Waiting, Running: j.Running, Paused: j.Paused, Succeeded: j.Succeeded, Failed: j.Failed, Cancelled: j.Cancelled(),
		},
		SubmittedAt: j.SubmittedAt, StartedAt: j.StartedAt, EndedAt: j.EndedAt,
		RunTimeNs: j.RunTime, CpuTimeNs: j.CPUTime, PeakMemory: j.PeakMemory, Open: j.open() && !j.serves(),
		Evictions: j.Evictions, LostTimeNs: j.LostTime, EvictedFor: j.EvictedFor, Stored: j.Stored,
		Parent: j.Parent, Last: j.Last, Skipped: j.Unneeded(), Pause: j.Pause, LongestNs: j.Longest,
	}
}

func (j *Job) halted() bool { return j.Halt != api.State_STATE_UNSPECIFIED }

// open says whether more items may come.
func (j *Job) open() bool {
	return (j.Spec.GetOpen() || j.serves()) && !j.Sealed && !j.halted() && j.EndedAt == 0 && (j.workers == nil || !j.workers.abandoned)
}

// spent says whether the job has nothing to hand out, and expects nothing.
func (j *Job) spent() bool { return j.queued() == 0 && !j.open() }

// queued counts the tasks that are in no share.
func (j *Job) queued() int64 { return j.Total - j.Next + j.dueTasks + j.delayedTasks + j.parkedTasks }

// ready counts the tasks that could be handed out now.
func (j *Job) ready() int64 {
	if j.early || j.Blocked {
		return 0
	}
	return j.Total - j.Next + j.dueTasks
}

// tally brings the stored counts up to date.
func (j *Job) tally() {
	if j.Spec.GetHasSteps() {
		return
	}
	j.Running, j.Paused, j.Broken = j.busy-j.frozen, j.frozen+j.pausedTasks, 0
	j.Waiting = j.queued() + j.held - j.Running - j.Paused
	if j.Pause != unpaused {
		j.Waiting, j.Paused = 0, j.Paused+j.Waiting
	}
	if j.Halt == api.State_STATE_FAILED {
		j.Broken = 1
	}
}

// hindered returns why a job may start nothing, or nil.
func (c *Core) hindered(job *Job) error {
	switch {
	case job.Pause != unpaused:
		return errPaused
	case job.hindrance != nil:
		return job.hindrance
	case job.user.full:
		return job.user.errFull(0)
	}
	return cmp.Or(c.braked(job), c.unserved(job))
}

// entries returns its shares as they are in the scheduler's ledger.
func (j *Job) entries() (entries []*sched.Share) {
	j.shares.Scan(func(_ int64, share *Share) bool {
		if !share.Heir {
			entries = append(entries, share.entry)
		}
		return true
	})
	return entries
}

// admit makes a job live.
func (c *Core) admit(job *Job) {
	var since int64
	if job.StartedAt == 0 && job.EndedAt == 0 && !job.Spec.GetOpen() && job.Spec.GetStartAt() <= c.now && job.Parent+int64(len(job.Spec.GetAfter())) == 0 {
		since = max(job.SubmittedAt, job.Spec.GetStartAt())
	}
	c.jobs[job.ID], job.user, job.claim = job, c.user(job.User), sched.NewJob(job.ID, since)
	job.claim.History = job.user.history(job.Spec.GetName())
	if job.Succeeded > 0 {
		job.claim.TaskTime = job.RunTime / (job.Succeeded + job.Failed)
	}
	job.user.jobs++
	c.enterGraph(job)
	c.enterOrigin(job)
	c.depend(job, true)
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
	c.sumUp(job)
	if c.jobs[job.ID] != job || !job.done() {
		return
	}
	if job.EndedAt == 0 {
		job.EndedAt = c.now
		c.tellOfJob(job, job.State().Word())
	}
	c.view.Withdraw(&job.claim, nil)
	job.user.jobs--
	delete(c.jobs, job.ID)
	c.choosy.Delete(job.ID)
	c.leaveGraph(job)
	c.leaveOrigin(job)
	c.depend(job, false)
}

func (j *Job) done() bool {
	if j.Spec.GetHasSteps() {
		return j.graph.live == 0
	}
	return j.spent() && j.shares.Len() == 0
}

// halt cancels a job's waiting tasks, and any that come back from its shares.
func (c *Core) halt(job *Job, state api.State, reason string) {
	if job.serves() {
		job.Total, job.vacancies = job.Next, nil
	}
	job.Halt, job.Reason, job.Next = state, reason, job.Total
	for _, waiting := range job.allWaiting() {
		c.drop(job, waiting)
	}
	c.touchJob(job)
}

// stop ends the work in all of a job's shares. With discard, nothing of it is kept.
func (c *Core) stop(job *Job, discard bool) {
	for _, share := range job.shares.Values() {
		c.stopShare(share, discard)
	}
}
