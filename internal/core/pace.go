package core

import (
	"time"
)

const (
	// batchWork is how much work a batch aims at. A share holds two, so that it never waits for the next.
	batchWork = int64(25 * time.Millisecond)
	// queueBehind is the longest usual task behind which another is queued. It is well below the time
	// for which a runner lets tasks wait before it returns them.
	queueBehind   = int64(100 * time.Millisecond)
	maxBatchTasks = 1024
	maxBatchBytes = 1 << 20
)

// pace sizes a share's batches from the times of its tasks. The zero value hands out one task at a time.
type pace struct {
	// taskTime is a moving average, or zero if unknown.
	taskTime int64
	size     int64
	// setupTime is what the share's worker took to initialise or, with a set-up line, what went before its first task.
	setupTime int64
}

func (p *pace) observe(runTime int64) { p.taskTime = average(p.taskTime, runTime) }

// average moves a mean, which is zero if unknown, a quarter of the way to a new time.
func average(mean, latest int64) int64 {
	if mean == 0 {
		mean = latest
	}
	return max(mean+(latest-mean)/4, 1)
}

// forget starts again from single tasks.
func (p *pace) forget() { p.taskTime, p.size = 0, 0 }

// quick says whether it pays to queue a task behind another.
func (p *pace) quick() bool { return p.taskTime != 0 && p.taskTime <= queueBehind }

// next returns the size of the next batch and how many batches the share should hold. Sizes at most
// double, since a few quick tasks say little about the rest.
func (p *pace) next(itemBytes int64) (size, batches int64) {
	if !p.quick() {
		p.size = 1
		return 1, 1
	}
	p.size = max(min(batchWork/p.taskTime, 2*p.size, maxBatchTasks, maxBatchBytes/max(itemBytes, 1)), 1)
	return p.size, 2
}
