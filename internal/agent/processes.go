package agent

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
	supervisor "github.com/skep/skep/internal/runner"
	"github.com/skep/skep/internal/spec"
)

func marker(runnerID string) string { return supervisor.Marker + "=" + runnerID }

// sample measures the memory of running tasks, with one look at the process table for all of them.
func (a *agent) sample() {
	running := map[*runner]*api.Slice{}
	for _, r := range a.byShare {
		if task := r.holding.GetRunning(); task != nil && !r.dead {
			running[r] = task
		}
	}
	if a.sampling || len(running) == 0 {
		return
	}
	a.sampling = true
	go func() {
		table := process.Scan()
		a.post(func() {
			a.sampling = false
			for r, task := range running {
				if !r.dead && proto.Equal(task, r.holding.GetRunning()) {
					r.record(task, table.Descendants(r.pid))
				}
			}
		})
	}()
}

func (r *runner) record(task *api.Slice, processes []process.Process) {
	if !proto.Equal(task, r.sampled) {
		r.sampled, r.peak = task, 0
	}
	r.processes, r.memory = processes, 0
	for _, p := range processes {
		r.memory += p.Memory
	}
	r.peak = max(r.peak, r.memory)
}

// endProcesses ends a runner and its tasks, wherever they have gone since it died: they carry its marker,
// are in its session, were seen under it, or descend from such a one. session is 0 if the runner died
// unobserved, as its id may by now be someone else's.
func endProcesses(runnerID string, session int, known []process.Process, grace time.Duration) {
	ending, self := process.NewEnding(grace), os.Getpid()
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		known = process.Scan().Families(func(p process.Process) bool {
			return p.PID != self && (session != 0 && p.Session == session || slices.ContainsFunc(known, p.Is) || p.Has(marker(runnerID)))
		})
		if len(known) == 0 {
			return
		}
		if !ending.Signal(known) {
			slog.Error("some processes of a task cannot be killed", "first", known[0].PID, "count", len(known))
			return
		}
		time.Sleep(pause)
	}
}

// EndRunners ends the runners and tasks that an agent left behind. The agent must not be running. Its
// successor reports those tasks as lost.
func EndRunners(dir string) {
	var endings sync.WaitGroup
	for _, id := range runnerIDs(runnersDir(dir)) {
		endings.Go(func() { endProcesses(id, 0, nil, spec.DefaultGrace) })
	}
	endings.Wait()
}

// RunningTasks counts the tasks that the runners of an agent are running at this instant.
func RunningTasks(dir string) (count int64) {
	table := process.Scan()
	for _, id := range runnerIDs(runnersDir(dir)) {
		// One of them is the runner.
		if len(table.Families(func(p process.Process) bool { return p.Has(marker(id)) })) > 1 {
			count++
		}
	}
	return count
}
