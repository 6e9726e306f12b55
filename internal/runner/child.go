package runner

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
)

const (
	// announceAfter is when a task is reported as running. Quicker ones only ever report a result.
	announceAfter = 20 * time.Millisecond
	// queuePatience is how long tasks may wait behind a running one before they go back to the server,
	// which may have a share that is idle.
	queuePatience = 200 * time.Millisecond
	// linger is how long what a task leaves behind may take to finish by itself, as `> >(gzip)` must.
	linger = 100 * time.Millisecond
	// maxPipeBytes is more than a process can make a pipe hold.
	maxPipeBytes = 16 << 20
)

// child is a process that the runner started, with all its descendants.
type child struct {
	*attempt
	pid int
	// exit becomes readable when the process exits, unless it is -1.
	exit    int
	outputs [2]*capture
	result  api.Attempt

	startedAt, exitedAt time.Time
	// told is whether the server knows this process's id.
	told bool
	// gone is set once no process is left.
	gone      bool
	ending    *process.Ending
	signalled bool
	// lookAt is when the process table is next searched for what is left to end.
	lookAt time.Time
}

func (c *child) close() {
	if c.exit >= 0 {
		_ = syscall.Close(c.exit)
	}
	for _, output := range c.outputs {
		output.close()
	}
}

// supervise returns when no process is left.
func (c *child) supervise() *api.Attempt {
	for now := c.startedAt; ; {
		c.poll(c.act(now))
		now = time.Now()
		if c.reap(now) && c.settled(now) {
			break
		}
		c.runner.heed()
		if c.ending != nil && !now.Before(c.lookAt) && !c.signal(now) {
			c.runner.leave(api.Outcome_OUTCOME_LOST, "some of its processes could not be killed")
			break
		}
	}
	// A process that could not be killed, or one outside the task that was passed a pipe, may write on.
	c.gone = true
	for reads := 0; reads < maxPipeBytes/len(c.runner.buffer)*2 && c.poll(0); {
		reads++
	}
	result := &c.result
	result.StartedAt, result.RunTimeNs = c.startedAt.UnixNano(), int64(time.Since(c.startedAt))
	result.Stdout, result.Stderr = c.outputs[0].finish(), c.outputs[1].finish()
	if c.cause != api.Outcome_OUTCOME_UNSPECIFIED && result.Outcome != api.Outcome_OUTCOME_EXITED {
		result.Outcome, result.Error = c.cause, c.why
	} else {
		result.Outcome = api.Outcome_OUTCOME_EXITED
	}
	return result
}

// settled holds back the result of a process that someone else ended with SIGTERM. When a machine shuts
// down, the runner's own SIGTERM follows in a moment, and then the task was lost and has not failed.
func (c *child) settled(now time.Time) bool {
	return c.result.Signal != int32(syscall.SIGTERM) || c.cause != api.Outcome_OUTCOME_UNSPECIFIED || now.Sub(c.exitedAt) >= linger
}

// act does what is due, and returns how long nothing else will be.
func (c *child) act(now time.Time) time.Duration {
	r, age := c.runner, now.Sub(c.startedAt)
	// Orphans are reaped only by looking, and so is the process itself where no descriptor tells.
	wait := time.Second
	if c.exit < 0 {
		wait = min(max(age/8, time.Millisecond), 100*time.Millisecond)
	}
	due := func(at time.Time) bool {
		if left := at.Sub(now); left > 0 {
			wait = min(wait, left)
			return false
		}
		return true
	}
	if !c.told && due(c.startedAt.Add(announceAfter)) {
		c.announce()
		r.publish()
	}
	if len(r.queue) > 0 && due(r.queue[0].receivedAt.Add(queuePatience)) {
		r.returnQueue()
	}
	for _, output := range c.outputs {
		if at, ok := output.flushAt(); ok && due(at) {
			output.flush()
		}
	}
	running := c.exitedAt.IsZero()
	if limit := time.Duration(c.share.holding.GetTimeLimitNs()); running && limit > 0 && due(c.startedAt.Add(limit)) {
		c.interrupt(api.Outcome_OUTCOME_TIMED_OUT, "it ran past its time limit of "+spec.FormatDuration(limit))
	}
	if at := r.abandonAt(); !at.IsZero() {
		due(at)
	}
	if c.ending == nil && (c.cause != api.Outcome_OUTCOME_UNSPECIFIED || !running && due(c.exitedAt.Add(linger))) {
		c.ending, c.lookAt = process.NewEnding(time.Duration(c.share.spec.GetGraceNs())), now
	}
	if !running {
		wait = min(wait, max(now.Sub(c.exitedAt)/4, time.Millisecond), 100*time.Millisecond)
	}
	if c.ending != nil && due(c.lookAt) {
		return 0
	}
	return wait
}

// announce must come before any chunk of output.
func (c *child) announce() {
	if c.told {
		return
	}
	c.told, c.announced = true, true
	p, _ := process.Find(c.pid)
	c.result.PeakMemory = max(c.result.PeakMemory, p.Memory)
	started := &api.Started{Pid: int32(c.pid), Clock: c.startedAt.UnixNano(), Memory: p.Memory}
	c.runner.emit(c.event(&api.Event{Kind: &api.Event_Started{Started: started}}))
}

// poll waits for anything to happen, and says whether there was output. The runner keeps the pipes'
// writing ends open, so that a quick task wakes it once, by its exit, and not also by closing them.
func (c *child) poll(wait time.Duration) (read bool) {
	r := c.runner
	fds := [...]unix.PollFd{{Fd: int32(c.outputs[0].pipe[0])}, {Fd: int32(c.outputs[1].pipe[0])}, {Fd: int32(r.line.bell[0])}, {Fd: int32(c.exit)}}
	for i := range fds {
		fds[i].Events = unix.POLLIN
	}
	if !c.exitedAt.IsZero() {
		fds[3].Fd = -1
	}
	// With a full spool the task must wait to write, but what a dead one left in its pipes is always taken.
	if r.full() && !c.gone {
		fds[0].Fd, fds[1].Fd = -1, -1
	}
	if _, err := unix.Poll(fds[:], int((wait+time.Millisecond-1)/time.Millisecond)); err != nil {
		return errors.Is(err, unix.EINTR)
	}
	if fds[2].Revents != 0 {
		_, _ = syscall.Read(r.line.bell[0], r.buffer)
	}
	for i, output := range c.outputs {
		if fds[i].Revents&unix.POLLIN != 0 {
			output.read(r.buffer)
			read = true
		}
	}
	return read
}

// reap collects the processes that have exited, and says whether that is all of them. The runner has no
// other children, and on Linux it is the parent of every orphan, so this needs no look at the table.
func (c *child) reap(now time.Time) bool {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &usage)
		if errors.Is(err, syscall.ECHILD) {
			return syscall.Kill(-c.pid, 0) != nil
		}
		if pid <= 0 {
			return false
		}
		c.result.CpuTimeNs += usage.Utime.Nano() + usage.Stime.Nano()
		c.result.PeakMemory = max(c.result.PeakMemory, process.PeakMemory(&usage))
		if pid == c.pid && c.exitedAt.IsZero() {
			c.exited(status, now)
		}
	}
}

func (c *child) exited(status syscall.WaitStatus, now time.Time) {
	c.exitedAt, c.result.ExitCode = now, int32(status.ExitStatus())
	if status.Signaled() {
		c.result.Signal = int32(status.Signal())
		c.result.ExitCode = 128 + c.result.Signal
	}
	// A process that ended before it was told to has its own outcome, whatever happens to the rest.
	if c.ending == nil && c.result.Signal != int32(syscall.SIGTERM) {
		c.result.Outcome = api.Outcome_OUTCOME_EXITED
	}
}

// signal carries the ending on, and says whether it may yet succeed.
func (c *child) signal(now time.Time) bool {
	r, self := c.runner, os.Getpid()
	if last := r.orphanedAt.Add(r.patience); !r.orphanedAt.IsZero() && last.Before(c.ending.KillAt) {
		c.ending.KillAt = last
	}
	// While the process lives and has its grace, the helpers that it starts to clean up are left alone.
	if c.signalled && c.exitedAt.IsZero() && now.Before(c.ending.KillAt) {
		c.lookAt = now.Add(20 * time.Millisecond)
		return true
	}
	c.signalled, c.lookAt = true, now.Add(50*time.Millisecond)
	remaining := process.Scan().Families(func(p process.Process) bool { return p.PID != self && (p.Parent == self || p.Session == self) })
	if c.result.Outcome == api.Outcome_OUTCOME_EXITED {
		c.result.LeftBehind = max(c.result.LeftBehind, int32(len(remaining)))
	}
	return c.ending.Signal(remaining)
}
