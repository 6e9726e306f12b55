package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
)

func TestKillsDuringASweep(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.server()
	agent := s.start("agent", "--cpus", "2")
	other, second := s.join("second")

	const total, kills = 1500, 12
	// Each task prints its number, every hundredth at a length that takes a blob. The last waits for the kills.
	run := s.start("run", "--repeat", fmt.Sprint(total), "--shell",
		fmt.Sprintf(`echo {} >> ran; printf '%%0*d\n' $(({} %% 100 ? 1 : 300000)) {}; [ {} != %d ] || %s`, total, gate))
	random := rand.New(rand.NewPCG(1, 1))
	for kill := range kills {
		s.until("the sweep has gone on", func() bool { return len(s.words("ran")) > kill*total/(kills+2) })
		which := 1 + random.IntN(7)
		if which&1 != 0 {
			server.kill()
			server = s.start("server")
		}
		if which&2 != 0 {
			agent.kill()
			agent = s.start("agent", "--cpus", "2")
		}
		if which&4 != 0 {
			second.kill()
			second = other.start("agent", "--cpus", "1")
		}
	}
	s.openGate()
	if status := run.wait(); status != 0 {
		t.Fatalf("run gave %d", status)
	}

	var want strings.Builder
	ran := s.words("ran")
	for i := 1; i <= total; i++ {
		width := 0
		if i%100 == 0 {
			width = 300000
		}
		fmt.Fprintf(&want, "%0*d\n", width, i)
	}
	if slices.Sort(ran); len(ran) != total || len(slices.Compact(ran)) != total {
		t.Errorf("%d tasks ran %d times", total, len(ran))
	}
	if run.stdout.String() != want.String() {
		t.Errorf("run printed %d bytes that differ from the %d expected", run.stdout.Len(), want.Len())
	}
	if i := slices.IndexFunc(s.tasks("1"), func(task task) bool { return task.Attempts != 1 }); i >= 0 {
		t.Errorf("task %d is %+v", i+1, s.tasks("1")[i])
	}
}

// Shares pass between these, so each must have its own command, environment and folder, and be controlled alone.
func TestKillsAmongOneTaskJobs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server, agent, c := s.server(), s.start("agent", "--cpus", "2"), s.client()
	const total, slow = 900, 800
	s.skep("freeze")
	var want []string
	for i := 1; i <= total; i++ {
		dir := filepath.Join(s.dir, fmt.Sprint(i/70%3))
		must(t, os.MkdirAll(dir, 0o700))
		line := fmt.Sprintf("echo %d,$SKEP_JOB,$WORD,$PWD >> ../ran; exit %d", i, i%100/99)
		if want = append(want, fmt.Sprintf("%d,%[1]d,w%[1]d,%s", i, dir)); i == slow {
			line = strings.Replace(line, "exit 0", "exec sleep 600", 1)
		}
		_, err := c.Submit(t.Context(), &api.SubmitRequest{
			Spec: &api.JobSpec{Command: []string{"/bin/sh", "-c", line}, Cwd: dir}, Environment: &api.Environment{Set: []string{fmt.Sprint("WORD=w", i)}},
		})
		must(t, err)
	}
	s.skep("thaw")
	for kill := range 6 {
		s.until("the jobs have gone on", func() bool { return len(s.words("ran")) > (kill+1)*100 })
		if kill%2 == 0 {
			server.kill()
			server = s.start("server")
		} else {
			agent.kill()
			agent = s.start("agent", "--cpus", "2")
		}
	}
	s.running(fmt.Sprint(slow))
	contains(t, s.skep("exec", fmt.Sprint(slow), "--", "sh", "-c", "echo $WORD"), fmt.Sprint("w", slow))
	s.until("none waits behind the slow one", func() bool { return len(s.words("ran")) >= total })
	s.skep("cancel", fmt.Sprint(slow))
	count := func(state string) int { return strings.Count(s.skep("jobs", "--all", "--json"), `"state":"`+state) }
	s.until("all have ended", func() bool { return count("running") == 0 })

	ran := s.words("ran")
	slices.Sort(ran)
	if slices.Sort(want); !slices.Equal(ran, want) {
		t.Errorf("%d jobs ran as %v", total, ran)
	}
	if succeeded, failed := count("succeeded"), count("failed"); failed != total/100 || succeeded != total-failed-1 {
		t.Errorf("%d succeeded and %d failed", succeeded, failed)
	}
}

func TestRestartsSpareARunningTask(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server, agent := s.server(), s.start("agent", "--name", "n1")
	run := s.start("run", "--shell", "echo before; "+gate+"; echo after; touch done; exit 7")
	before := s.running("1")

	server.kill()
	agent.kill()
	server, agent = s.server(), s.start("agent")
	s.untilNode("n1", "up")
	if after := s.running("1"); after != before {
		t.Errorf("the task was %+v, and is %+v", before, after)
	}

	// Its result waits for both to come back.
	server.kill()
	agent.kill()
	s.openGate()
	s.until("the task has ended", func() bool { return syscall.Kill(before.PID, 0) != nil })
	s.server()
	s.start("agent")
	if status := run.wait(); status != 7 || run.stdout.String() != "before\nafter\n" || s.tasks("1")[0].Attempts != 1 {
		t.Errorf("run gave %d and printed %q; the task is %+v", status, &run.stdout, s.tasks("1"))
	}
}

// Clients repeat their requests through the kills, so each key must end up with exactly the job that it was told.
func TestAcknowledgedJobsSurviveKill(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.server()
	c := s.client()
	var told sync.Map
	var count atomic.Int64
	var enough atomic.Bool
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			for n := 0; !enough.Load(); n++ {
				key := fmt.Sprint(i, "-", n)
				response, err := client.Call(t.Context(), c, c.Submit, &api.SubmitRequest{Key: key, Spec: &api.JobSpec{Name: key, Command: []string{"true"}}})
				if err != nil {
					t.Error(err)
					return
				}
				told.Store(response.GetJob(), key)
				count.Add(1)
			}
		})
	}
	for range 4 {
		before := count.Load()
		s.until("more jobs were accepted", func() bool { return count.Load() > before+50 })
		server.kill()
		server = s.server()
	}
	enough.Store(true)
	clients.Wait()

	var stored int64
	must(t, client.Read(t.Context(), c, c.ListJobs, &api.ListJobsRequest{}, func(page *api.ListJobsResponse) error {
		for _, job := range page.GetJobs() {
			stored++
			if key, _ := told.Load(job.GetId()); key != job.GetSpec().GetName() {
				t.Errorf("job %d is %s, and its number was given for %v", job.GetId(), job.GetSpec().GetName(), key)
			}
		}
		return nil
	}))
	if stored != count.Load() {
		t.Errorf("%d jobs were acknowledged, and %d are stored", count.Load(), stored)
	}
}

func TestRepeatedRequests(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.skep("up")
	c, ctx := s.client(), context.Background()
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			if response, err := c.Submit(ctx, &api.SubmitRequest{Key: "k", Spec: &api.JobSpec{Command: []string{"false"}, Cwd: "/"}}); response.GetJob() != 1 {
				t.Errorf("got %v, %v", response, err)
			}
		})
	}
	callers.Wait()
	for range 2 {
		s.until("the job has failed", func() bool { return s.tasks("1")[0].State == "failed" })
		_, err := c.Retry(ctx, &api.RetryRequest{Job: 1, Key: "r"})
		must(t, err)
	}
	if got := s.tasks("1")[0]; got.State != "failed" || got.Attempts != 2 {
		t.Errorf("after one retry, asked for twice: %+v", got)
	}
}

// A frozen agent is a node that is cut off: its task runs on, beside the one that replaces it.
func TestLostNode(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server("--node-timeout", "3s")
	_, first := s.join("first")
	run := s.start("run", "--shell", `echo on $SKEP_NODE; echo $$ >> pids; [ $SKEP_NODE = second ] || sleep 600`)
	stale := s.processes(1)
	s.until("its output has arrived", func() bool { return s.skep("logs", "1") == "on first" })
	s.join("second")

	must(t, first.Process.Signal(syscall.SIGSTOP))
	if status := run.wait(); status != 125 || !strings.Contains(run.stderr.String(), "was replaced") {
		t.Errorf("run wrote output of a replaced attempt, and gave %d: %s", status, &run.stderr)
	}
	must(t, first.Process.Signal(syscall.SIGCONT))
	s.until("the stale attempt is ended", func() bool { return alive(stale...) == 0 })
	if got := s.tasks("1")[0]; got.State != "succeeded" || got.Attempts != 2 || s.skep("logs", "1") != "on second" {
		t.Errorf("the task is %+v", got)
	}
}

func TestReturningNodeKeepsItsTask(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server("--node-timeout", "3s")
	_, agent := s.join("n1")
	job := s.skep("submit", "--shell", gate)
	before := s.running(job)
	must(t, agent.Process.Signal(syscall.SIGSTOP))
	s.untilNode("n1", "lost")
	must(t, agent.Process.Signal(syscall.SIGCONT))
	if after := s.running(job); after != before {
		t.Errorf("the task was %+v, and is %+v", before, after)
	}
	s.openGate()
	s.skep("wait", job)
	if history := s.skep("status", job+".1"); strings.Contains(history, "lost") {
		t.Error(history)
	}
}

// A task's age survives a restart, so no room is kept behind it for a job that came later.
func TestRestartIdlesNoNode(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.server()
	s.start("agent", "--name", "n1", "--cpus", "2")
	s.running(s.skep("submit", "--", "sleep", "600"))
	large := s.skep("submit", "--cpus", "2", "--", "true")
	s.skep("run", "--", "sleep", "1") // room is kept only for a job that has waited this long
	server.kill()
	s.server()
	if small := s.skep("submit", "--", "true"); s.command("wait", small, "--timeout", "60s").Run() != nil {
		t.Error(s.skep("why", small), s.skep("why", large))
	}
}
