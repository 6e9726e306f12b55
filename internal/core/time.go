package core

import (
	"time"
)

// timer wakes a job, as to start it or to end the back-off of some of its tasks. A timer is never
// cancelled: one that finds nothing to do is harmless.
type timer struct {
	at  int64
	job int64
	// first is the position of the waiting tasks, or one of the kinds below.
	first int64
}

const (
	startTimer = -1 - iota
	// reviewTimer is for what changes with time alone: the linger of idle workers, and whether another would pay.
	reviewTimer
	abandonTimer
)

// heartbeatsPerTimeout is how many heartbeats a node may miss in a row.
const heartbeatsPerTimeout = 15

func (c *Core) heartbeat() int64 { return int64(c.config.NodeTimeout) / heartbeatsPerTimeout }

// Advance tells the core the time, and does what has fallen due.
func (c *Core) Advance(now int64) {
	c.now = now
	for due, ok := c.timers.Min(); ok && due.at <= now; due, ok = c.timers.Min() {
		c.timers.PopMin()
		switch job := c.jobs[due.job]; {
		case job == nil:
		case due.first == reviewTimer:
			job.workers.reviewAt = 0
			c.staleJob(job)
		case due.first == abandonTimer:
			c.watchOpen(job)
		default:
			c.wake(job, due.first)
		}
	}
	// Silence is counted in sweeps rather than measured, so neither a jump of the clock nor a server
	// that was itself frozen loses any node.
	if now >= c.nextSweep || c.nextSweep-now > c.heartbeat() {
		c.nextSweep = now + c.heartbeat()
		c.sweep()
	}
}

// NextWake is the latest time by which Advance should be called again.
func (c *Core) NextWake() int64 {
	if due, ok := c.timers.Min(); ok {
		return min(due.at, c.nextSweep)
	}
	return c.nextSweep
}

// backOff is the pause after a task's nth failure.
func backOff(n int) int64 {
	return int64(min(time.Second<<min(n-1, 6), time.Minute))
}
