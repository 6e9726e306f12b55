package core

import (
	"fmt"
	"math"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

// apply takes in one event of a share. This is the fence: an event counts only if this node holds
// these tasks in this batch now, so a repeated or outdated one does nothing.
func (c *Core) apply(node *Node, event *api.Event, clock int64) {
	share, _ := node.shares.Get(event.GetShare())
	if ended, ok := event.GetKind().(*api.Event_Ended); ok {
		if share != nil {
			node.released = c.nextNumber() // it lists the share until it hears that this is stored
			c.loseShare(share, fmt.Sprintf("%s on node %s", ended.Ended, node.Name), false)
		}
		c.dropStray(node, event.GetShare())
		return
	}
	if printed := event.GetPrinted(); printed != nil && share != nil && share.job.Spec.Prints() {
		c.takePrinted(share, printed)
		return
	}
	if share != nil && (share.job.workers == nil || !c.applyToWorker(share, event)) {
		c.applyToTasks(c.Addressee(event), event, clock)
		c.pass(share)
	}
}

func (c *Core) applyToTasks(share *Share, event *api.Event, clock int64) {
	tasks := event.GetTasks()
	if tasks.GetFirst() < 0 || tasks.GetCount() < 1 || tasks.GetCount() > share.job.Total-tasks.GetFirst() {
		return
	}
	// serverTime turns a reading of the node's clock into one of the server's.
	serverTime := func(then int64) int64 { return max(c.now-max(clock-then, 0), share.job.SubmittedAt) }
	if answers := event.GetAnswers(); answers != nil && share.job.workers != nil {
		c.answer(share, tasks, answers, serverTime(answers.GetClock()))
		return
	}
	if event.GetReturned() || event.GetSuspect() {
		for i := share.isolate(tasks); i >= 0; i = share.isolate(tasks) {
			if event.GetSuspect() {
				c.suspect(share, i)
			} else {
				c.unhand(share, i)
			}
			share.pace.forget()
			if share.Heir {
				share.job.user.pace.forget()
			}
		}
		return
	}
	if tasks.GetCount() != 1 {
		return
	}
	i := share.isolate(tasks)
	if i < 0 {
		return
	}
	switch kind := event.GetKind().(type) {
	case *api.Event_Started:
		share.Batches[i].StartedAt, share.Batches[i].PID = serverTime(kind.Started.GetClock()), kind.Started.GetPid()
		share.Memory, share.entry.Begun = kind.Started.GetMemory(), true
	case *api.Event_Chunk:
		if offset := kind.Chunk.GetOffset(); offset >= 0 && offset < math.MaxInt64-api.MaxReport {
			c.pending.Chunks = append(c.pending.Chunks, Chunk{share.JobID, tasks.GetFirst(), share.Batches[i].Attempts + 1, kind.Chunk})
			c.store(share.job, int64(len(kind.Chunk.GetData())))
		}
	case *api.Event_Healthy:
		c.hearHealth(&share.Batches[i], kind.Healthy)
	case *api.Event_Archive:
		c.takeArchive(share, &share.Batches[i], kind.Archive)
	case *api.Event_Result:
		kind.Result.StartedAt = serverTime(kind.Result.GetStartedAt())
		if share.job.serves() {
			c.finishInstance(share, share.remove(i), kind.Result)
		} else {
			c.finish(share, share.remove(i), kind.Result)
		}
	}
	c.touchShare(share)
}

// finish decides what becomes of a task whose attempt has ended.
func (c *Core) finish(share *Share, task Batch, attempt *api.Attempt) {
	job := share.job
	if job.Spec.GetSetup() != "" && job.workers == nil && share.pace.setupTime == 0 {
		share.pace.setupTime = max(c.now-share.turnStart-attempt.GetRunTimeNs(), 1)
	}
	c.progress(share, attempt.GetRunTimeNs())
	if outcome := attempt.GetOutcome(); outcome == api.Outcome_OUTCOME_EXITED || outcome == api.Outcome_OUTCOME_TIMED_OUT {
		job.learn(attempt.GetRunTimeNs())
	}

	again := Waiting{Span: task.Span}
	if outcome := attempt.GetOutcome(); outcome == api.Outcome_OUTCOME_LOST || outcome == api.Outcome_OUTCOME_CRASHED {
		c.loseAttempt(share, task, again, attempt, true)
		return
	}
	again.Attempts++
	state := api.State_STATE_FAILED
	switch outcome := attempt.GetOutcome(); {
	case attempt.Succeeded():
		state = api.State_STATE_SUCCEEDED
	case outcome == api.Outcome_OUTCOME_UNFIT:
		if task.Cancelled || c.passOver(job, share.Node) {
			if !task.Cancelled {
				c.enqueue(job, Waiting{Span: task.Span})
			}
			return
		}
		if !job.halted() {
			c.halt(job, api.State_STATE_FAILED, attempt.GetError())
		} else if job.Failed > 0 {
			return // one failure says it all
		}
	case outcome == api.Outcome_OUTCOME_STOPPED && task.Cancelled:
		state = api.State_STATE_CANCELLED
	case outcome == api.Outcome_OUTCOME_STOPPED:
		attempt.Error = "node " + share.Node + " was stopped"
		if share.Evicted != "" {
			c.evicted(share, attempt)
		}
		if job.Spec.GetNoRerun() {
			attempt.Error += ", and the job has --no-rerun"
		} else {
			state = api.State_STATE_WAITING
		}
	case outcome == api.Outcome_OUTCOME_OUT_OF_MEMORY && !task.Cancelled && c.growMemory(share):
		state = api.State_STATE_WAITING
		attempt.Error += "; it runs again with " + spec.FormatSize(job.Spec.GetNeeds().GetMemory())
	case task.Failures < job.Spec.GetRetries() && !task.Cancelled && !job.halted():
		state = api.State_STATE_WAITING
		again.Failures++
		again.Avoid, again.NotBefore = share.Node, c.now+backOff(int(again.Failures))
	}
	if state == api.State_STATE_FAILED && job.Spec.GetMaxFailures() > 0 {
		share.pace.forget() // few tasks should be under way when the limit is reached
	}
	c.record(share, again, attempt, state)
	if job.workers == nil {
		c.watchSetup(share, attempt)
	}
	if outcome := attempt.GetOutcome(); !attempt.Succeeded() &&
		(outcome == api.Outcome_OUTCOME_EXITED || outcome == api.Outcome_OUTCOME_NOT_STARTED || outcome == api.Outcome_OUTCOME_SETUP_FAILED) {
		c.noteFailure(share, attempt)
	}
}

func (c *Core) takePrinted(share *Share, printed *api.Chunk) {
	if offset, size := printed.GetOffset(), int64(len(printed.GetData())); offset >= 0 && offset < math.MaxInt64-api.MaxReport {
		c.pending.Printed = append(c.pending.Printed, Printed{share.JobID, share.ID, share.instance, printed})
		c.store(share.job, size+RowBytes)
		if share.job.serves() {
			share.job.Logged += size + RowBytes
		}
		c.touchJob(share.job)
	}
}

// takeArchive takes in part of a checkpoint, or of collected files.
func (c *Core) takeArchive(share *Share, task *Batch, part *api.ArchivePart) {
	if offset := part.GetChunk().GetOffset(); task.Discarded || part.GetChunk() == nil || offset < 0 || offset >= math.MaxInt64-api.MaxReport {
		return
	}
	c.pending.Archives = append(c.pending.Archives, Archive{share.JobID, task.First, task.Attempts + 1, part})
	c.store(share.job, int64(len(part.GetChunk().GetData())))
	if part.GetLast() && part.GetCheckpoint() {
		task.SavedAt = c.now
	}
}

// succeed counts tasks that have.
func (c *Core) succeed(share *Share, tasks Span) {
	job := share.job
	job.Succeeded, c.succeeded = job.Succeeded+tasks.Count, c.succeeded+tasks.Count
	c.noteSuccess(share.node)
	c.pending.successes = append(c.pending.successes, Tasks{job.ID, tasks.First, tasks.Count})
	if job.Spec.GetCheckpoint() && !job.Spec.GetGang() { // a gang's may have to run again
		c.pending.Discards = append(c.pending.Discards, Tasks{job.ID, tasks.First, tasks.Count})
	}
}

// learn takes in how long a task took that ran to its end.
func (j *Job) learn(runTime int64) {
	j.claim.TaskTime = average(j.claim.TaskTime, runTime)
	j.claim.History.Add(runTime)
}

// growMemory says whether a job asks for more memory than a share had, after doubling that if --max-mem allows.
func (c *Core) growMemory(share *Share) bool {
	job := share.job
	asked, most := job.Spec.GetNeeds().GetMemory(), job.Spec.GetMaxMemory()
	if most == 0 || job.halted() {
		return false
	}
	more := &api.Edit{Fields: []string{"needs.memory"}, Spec: &api.JobSpec{Needs: &api.Resources{Memory: min(2*asked, most)}}}
	return asked > share.Needs.Memory || asked < most && c.edit(job, more) == nil
}

// progress notes that a share has finished a task, or several, which took so long each.
func (c *Core) progress(share *Share, runTime int64) {
	share.pace.observe(runTime / max(share.Slots(), 1))
	if share.job.single() {
		share.job.user.pace.observe(runTime)
	}
	share.progress, share.Memory, share.progressSaid, share.entry.Begun = c.now, 0, nil, true
	if w := share.job.workers; w != nil {
		w.callTime, w.progress = average(w.callTime, runTime), c.now
		delete(share.job.setupFailures, share.Node)
	}
	c.hunger(share)
}

// RowBytes is about what an attempt or a chunk takes in the store, without its output.
const RowBytes = 64

// record stores an attempt, and moves its task to the given state. again is the task as it would wait.
func (c *Core) record(share *Share, again Waiting, attempt *api.Attempt, state api.State) {
	job := share.job
	attempt.Number, attempt.Node = again.Attempts, share.Node
	c.pending.Attempts = append(c.pending.Attempts, Attempt{job.ID, again.First, state, attempt})
	if !state.Live() {
		c.addResult(job, Result{First: again.First, Count: 1, State: state, Attempt: attempt})
	}
	c.store(job, RowBytes+int64(len(attempt.GetStdout().GetTail())+len(attempt.GetStderr().GetTail())+len(attempt.GetError())))
	if began := attempt.GetStartedAt(); job.single() && began != 0 {
		job.StartedAt = min(job.StartedAt, began) // an heir is known to have started only later
	}
	job.RunTime += attempt.GetRunTimeNs()
	job.CPUTime += attempt.GetCpuTimeNs()
	job.PeakMemory, job.Longest = max(job.PeakMemory, attempt.GetPeakMemory()), max(job.Longest, attempt.GetRunTimeNs())
	var ended int64
	if !state.Live() {
		ended = 1
	}
	c.countWork(share, ended, attempt.GetCpuTimeNs(), 0)
	switch state {
	case api.State_STATE_WAITING:
		c.enqueue(job, again)
	case api.State_STATE_SUCCEEDED:
		c.succeed(share, again.Span)
	case api.State_STATE_FAILED:
		job.Failed++
		c.failed++
		c.limitFailures(job)
	default:
	}
}

func (c *Core) limitFailures(job *Job) {
	if limit := job.Spec.GetMaxFailures(); limit > 0 && job.Failed >= limit && !job.halted() {
		c.halt(job, api.State_STATE_FAILED, fmt.Sprintf("it reached --max-failures %d", limit))
		c.stop(job, false)
	}
}
