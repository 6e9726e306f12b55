package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/spec"
)

// These hold the policy to its promises over whole replays. That no node is over capacity, or idle while work fits, is
// also among the invariants that the tests with faults check after every step.

const (
	hour      = int64(time.Hour)
	nodeCPUs  = 8
	testNodes = 3
)

func emptyWorkload(t *testing.T, settings string) *Workload {
	t.Helper()
	declarations, err := spec.ReadDeclarations("-", strings.NewReader(settings))
	if err != nil {
		t.Fatal(err)
	}
	var accounts []*api.User
	for _, name := range users {
		accounts = append(accounts, &api.User{Name: name, Unix: name, Admin: true})
	}
	w := &Workload{Policy: policy.New(declarations, accounts), MilliPerCPU: 1000}
	for i := range testNodes {
		w.Nodes = append(w.Nodes, &api.Node{Name: fmt.Sprint("n", i), Machine: &api.Machine{Root: true, Capacity: &api.Resources{MilliCpus: nodeCPUs * 1000}}})
	}
	return w
}

// addRandom adds a job of up to so many CPUs and hours. Half have a time limit.
func (w *Workload) addRandom(random *rand.Rand, user string, at, cpus, hours int64) *Job {
	job := &Job{User: user, SubmittedAt: LogStart + at, Spec: &api.JobSpec{
		Command: []string{fmt.Sprint("program", random.IntN(3))}, Repeat: 1 + random.Int64N(3), NoRerun: random.IntN(4) == 0,
		Needs: &api.Resources{MilliCpus: 1000 * (1 + random.Int64N(cpus))}, TimeLimitNs: random.Int64N(2) * hours * hour,
	}}
	for range job.Spec.GetRepeat() {
		job.RunTimes = append(job.RunTimes, 1+random.Int64N(hours*hour))
	}
	w.Jobs = append(w.Jobs, job)
	return job
}

func eachReplay(t *testing.T, run func(*testing.T, *rand.Rand)) {
	for seed := range *seeds / 3 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { run(t, rand.New(rand.NewPCG(seed, 1))) })
	}
}

func mustReplay(t *testing.T, w *Workload) *Outcome {
	t.Helper()
	w.sort()
	outcome, err := Replay(t.Context(), w)
	if err != nil || len(outcome.Unrun) > 0 {
		t.Fatal(err, outcome.Unrun)
	}
	return outcome
}

func TestAllWorkIsDoneWithinCapacityAndTheSameWayTwice(t *testing.T) {
	eachReplay(t, func(t *testing.T, random *rand.Rand) {
		w, tasks := emptyWorkload(t, "{kind: cluster}"), 0
		for range 150 {
			job := w.addRandom(random, users[random.IntN(len(users))], random.Int64N(48*hour), nodeCPUs, 3)
			job.Spec.Class, job.Spec.Gang = []string{"", "", "background", "fixed"}[random.IntN(4)], random.IntN(8) == 0 && !job.Spec.GetNoRerun()
			job.Spec.NoRerun = job.Spec.GetNoRerun() && job.Spec.GetClass() != "background" // or an eviction would fail it
			if tasks += len(job.RunTimes); job.Spec.GetGang() {
				job.RunTimes = slices.Repeat(job.RunTimes[:1], len(job.RunTimes))
			}
		}
		outcome := mustReplay(t, w)
		var steps [][2]int64
		for _, run := range outcome.Runs {
			cpus := run.Job.Spec.GetNeeds().GetMilliCpus() / 1000
			steps = append(steps, [2]int64{run.Start, cpus}, [2]int64{run.End, -cpus})
			if !run.Evicted {
				tasks--
			} else if class := run.Job.Spec.GetClass(); class == "fixed" || run.Job.Spec.GetNoRerun() || class == "" && run.End-run.Start > hour {
				t.Errorf("a task of %v was evicted after %v", run.Job.Spec, time.Duration(run.End-run.Start))
			}
		}
		slices.SortFunc(steps, func(a, b [2]int64) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(a[1], b[1])) })
		var busy int64
		for _, step := range steps {
			if busy += step[1]; busy > testNodes*nodeCPUs {
				t.Fatalf("%d CPUs are busy", busy)
			}
		}
		if tasks != 0 {
			t.Errorf("%d more tasks were submitted than were finished", tasks)
		}
		if !reflect.DeepEqual(outcome, mustReplay(t, w)) {
			t.Error("a second replay differs")
		}
	})
}

// More small jobs arrive than the cluster can do, for six days. Large jobs start all the same, even of a heavy user.
func TestNobodyStarves(t *testing.T) {
	const maxWait, longest = 12, 2
	eachReplay(t, func(t *testing.T, random *rand.Rand) {
		w := emptyWorkload(t, fmt.Sprintf("{kind: cluster, max_wait: %dh}", maxWait))
		for at := int64(0); at < 144*hour; at += hour / 9 {
			w.addRandom(random, users[1+random.IntN(2)], at, 2, longest)
		}
		for at := range int64(3) {
			large := w.addRandom(random, users[0], (1+at*24)*hour, 1, longest)
			large.Number, large.Spec.Needs.MilliCpus, large.Spec.Gang = 1, nodeCPUs*1000, true
		}
		started := map[*Job]int64{}
		for _, run := range mustReplay(t, w).Runs {
			started[run.Job] = max(started[run.Job], run.Start)
		}
		var olderStarted int64
		for _, job := range w.Jobs {
			// It goes first once it is both overdue and the oldest.
			due := max(job.SubmittedAt+maxWait*hour, olderStarted)
			if olderStarted = max(olderStarted, started[job]); job.Number == 1 && started[job] > due+2*longest*hour {
				t.Errorf("%v started %v after it was due", job.Spec, time.Duration(started[job]-due))
			}
		}
	})
}
