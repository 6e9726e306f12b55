package agent

import (
	"log/slog"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

// sample is one look at a share's processes.
type sample struct {
	runner *handle
	// These are as they were before the look. granted is its memory, or 0.
	pid     int
	running *api.Slice
	granted int64

	processes []process.Process
	// resident counts a shared page for each process that has it.
	resident int64
	stopped  bool
	// overrun is set if the watchdog wants the processes killed.
	overrun *api.Overrun
}

// sample measures all shares, with one look at the process table.
func (a *agent) sample() {
	var samples []*sample
	for _, r := range a.byShare {
		if !r.dead {
			samples = append(samples, &sample{runner: r, pid: r.pid(), running: r.holding.GetRunning(), granted: r.holding.GetNeeds().GetMemory()})
		}
	}
	if a.sampling || len(samples) == 0 {
		return
	}
	a.sampling = true
	go func() {
		table := process.Scan()
		for _, s := range samples {
			s.take(table)
		}
		if a.machine.GetEnforcement() == byWatchdog {
			watch(samples, a.machine.GetCapacity().GetMemory())
		}
		a.post(func() {
			a.sampling = false
			for _, s := range samples {
				if !s.runner.dead {
					s.runner.note(s)
				}
			}
		})
	}()
}

func (s *sample) take(table process.Table) {
	self, _ := process.Find(s.pid)
	s.stopped, s.processes = self.Stopped, table.Descendants(s.pid)
	for _, p := range s.processes {
		s.resident += p.Memory
	}
}

func (r *handle) note(s *sample) {
	r.processes = s.processes
	if s.running != nil && proto.Equal(s.running, r.holding.GetRunning()) {
		if !proto.Equal(s.running, r.sampled) {
			r.sampled, r.peak = s.running, 0
		}
		r.memory, r.peak = s.resident, max(r.peak, s.resident)
	}
	if s.overrun != nil {
		r.instruct(&api.Instruction{Overrun: s.overrun})
	}
	r.wake(s.stopped)
}

// maxStops is in how many samples running a runner may be found stopped.
const maxStops = 3

// wake keeps a task from holding its share for ever, past any time limit or cancellation, by stopping its runner.
func (r *handle) wake(stopped bool) {
	if !stopped {
		r.stops = 0
	} else if r.stops++; r.stops < maxStops {
		_ = syscall.Kill(r.pid(), syscall.SIGCONT) // the next sample shows whether it worked
	} else {
		slog.Warn("a runner keeps being stopped, and is given up", "runner", r.id)
		r.disconnect()
	}
}
