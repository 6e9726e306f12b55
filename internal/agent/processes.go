package agent

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/runner"
	"github.com/skep/skep/internal/spec"
)

func marker(runnerID string) string { return runner.Marker + "=" + runnerID }

// trail is how to find a runner and its tasks, wherever they have gone since it died.
type trail struct {
	id     string
	record *api.RunnerRecord
	// session is 0 if the runner died unobserved, as its id may by now be someone else's.
	session int
	// known were seen under it.
	known []process.Process
}

// follow returns the processes that are in the runner's cgroup or session, carry its marker, were seen under
// it, or descend from such a one. Anyone can set a variable, so the marker counts only with the runner's uid.
func (t trail) follow() []process.Process {
	self, members := os.Getpid(), cgroup.Members(t.record.GetCgroup())
	return process.Scan().Families(func(p process.Process) bool {
		return p.PID != self && (members[p.PID] || p.Is(processOf(t.record)) || slices.ContainsFunc(t.known, p.Is) ||
			(t.session != 0 && p.Session == t.session || p.Has(marker(t.id))) && p.RunsAs(t.record.GetUid()))
	})
}

// end ends a runner and its tasks, and removes their cgroup.
func (t trail) end(grace time.Duration) {
	ending := process.NewEnding(grace)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if t.known = t.follow(); len(t.known) == 0 {
			break
		}
		if !ending.Signal(t.known) {
			slog.Error("some processes of a task cannot be killed", "first", t.known[0].PID, "count", len(t.known))
			return
		}
		time.Sleep(pause)
	}
	if err := cgroup.Remove(t.record.GetCgroup()); err != nil {
		slog.Warn("cannot remove a runner's cgroup", "error", err)
	}
}

// trails returns those of all the runners of the agent in a folder.
func trails(dir string) (all []trail) {
	boot, _ := process.Boot()
	for _, id := range runnerIDs(runnersDir(dir)) {
		all = append(all, trail{id: id, record: readRecord(runnersDir(dir), id, boot)})
	}
	return all
}

// EndRunners ends the runners and tasks that an agent left behind, and removes their cgroups and folders. The
// agent must not be running. Its successor reports those tasks as lost.
func EndRunners(dir string) { endRunners(dir, spec.DefaultGrace) }

func endRunners(dir string, grace time.Duration) {
	var endings sync.WaitGroup
	for _, t := range trails(dir) {
		endings.Go(func() {
			t.end(grace)
			cgroup.Prune(cgroup.Child(t.record.GetCgroup(), ".."))
			removeFolder(t.record.GetFolder())
			removeFolder(t.record.GetDesk())
		})
	}
	endings.Wait()
}

// RunningTasks counts the tasks that the runners of an agent are running at this instant.
func RunningTasks(dir string) (count int64) {
	for _, t := range trails(dir) {
		if slices.ContainsFunc(t.follow(), func(p process.Process) bool { return !p.Is(processOf(t.record)) }) {
			count++
		}
	}
	return count
}
