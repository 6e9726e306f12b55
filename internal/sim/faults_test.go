package sim

import (
	"cmp"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/spec"
)

var (
	seeds     = flag.Uint64("seeds", 12, "how many seeds to run")
	onlySeed  = flag.Uint64("seed", 0, "run only this seed")
	firstSeed = flag.Uint64("first", 1, "the seed to begin with")
	steps     = flag.Int("steps", 600, "how many steps each run takes before the faults end")
)

func eachSeed(t *testing.T, run func(*world)) {
	first, end := cmp.Or(*onlySeed, *firstSeed), cmp.Or(*onlySeed, *firstSeed+*seeds-1)
	var next atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for seed := first + next.Add(1) - 1; seed <= end; seed = first + next.Add(1) - 1 {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { run(newWorld(t, seed)) })
			}
		})
	}
	workers.Wait()
}

// Under any faults the invariants hold, no task succeeds twice, and all jobs end once the faults do.
func TestFaults(t *testing.T) {
	eachSeed(t, func(w *world) {
		w.run(true)
		for _, id := range w.jobs {
			if job := w.job(id); job != nil && job.EndedAt == 0 {
				w.t.Errorf("job %d has not ended", id)
			}
		}
	})
}

// Dropped messages, and crashes of the server and of agents, cost no task a second run.
func TestRestartsRepeatNothing(t *testing.T) {
	eachSeed(t, func(w *world) {
		w.run(false)
		for _, id := range w.jobs {
			job := w.job(id)
			if job.State() != api.State_STATE_SUCCEEDED {
				w.t.Errorf("job %d is %v", id, job.State())
			}
			for position := range job.Total {
				if runs := w.runs[taskID{id, position}]; runs != 1 && job.Last == 0 {
					w.t.Errorf("task %d of job %d ran %d times", position, id, runs)
				}
			}
		}
		if w.lost > 0 || len(w.jobs) == 0 {
			w.t.Errorf("%d attempts of %d jobs were lost", w.lost, len(w.jobs))
		}
	})
}

func TestSeedDecidesAll(t *testing.T) {
	first, second := newWorld(t, 1), newWorld(t, 1)
	first.run(true)
	second.run(true)
	if first.log.Len() == 0 || first.log.String() != second.log.String() {
		t.Errorf("two runs of one seed differ:\n%s\n%s", &first.log, &second.log)
	}
}

// run takes random steps, then heals. Unless harsh is set, no node or runner is lost, no task fails and
// no user interferes.
func (w *world) run(harsh bool) {
	for range *steps {
		w.now += w.random.Int64N(int64(20 * time.Millisecond))
		p := w.peers[w.random.IntN(len(w.peers))]
		if harsh && w.random.IntN(12) == 0 {
			w.harm(p)
		}
		w.core.Advance(w.now)
		w.stepNode(p, harsh)
		var submitted []int64
		if w.random.IntN(30) == 0 {
			submitted = w.submit(harsh)
		} else if w.random.IntN(100) == 0 {
			submitted = w.submitAlike(harsh)
		}
		if len(w.jobs) > 0 && w.random.IntN(5) == 0 {
			if job := w.job(w.jobs[w.random.IntN(len(w.jobs))]); job != nil {
				_, _ = w.core.Append(job, job.Total, w.random.Int64N(20), 1, 1, w.random.IntN(8) == 0) // most are not open
			}
		}
		if harsh && w.random.IntN(40) == 0 {
			w.changeService()
		}
		if w.random.IntN(15) == 0 {
			w.slowDown(p)
		}
		if w.random.IntN(150) == 0 {
			w.crash() // before the commit
			continue
		}
		mail := w.commit()
		w.jobs = append(w.jobs, submitted...)
		if w.random.IntN(150) == 0 {
			w.crash() // after the commit, before anyone hears of it
			continue
		}
		w.deliver(mail)
		if harsh && len(w.jobs) > 0 && w.random.IntN(15) == 0 {
			w.interfere(w.anyJob(p))
			w.deliver(w.commit())
		}
	}
	w.heal()
}

// anyJob is as likely to be one that is on a node as any other. It is nil if that was removed.
func (w *world) anyJob(p *peer) *core.Job {
	var held []int64
	for _, share := range p.Shares {
		held = append(held, share.GetJob())
		for _, task := range share.Queue {
			held = append(held, task.Heir)
		}
	}
	if held = slices.DeleteFunc(held, func(id int64) bool { return !slices.Contains(w.jobs, id) }); len(held) == 0 || w.random.IntN(2) == 0 {
		held = w.jobs
	}
	return w.job(held[w.random.IntN(len(held))])
}

func (w *world) stepNode(p *peer, harsh bool) {
	switch roll := w.random.IntN(100); {
	case !p.open && roll < 40:
		w.connect(p)
	case roll < 3:
		w.hangUp(p)
	case roll < 5:
		w.hangUp(p)
		p.RestartAgent()
	}
	ending := succeed
	if harsh {
		ending = func() (api.Outcome, int32) {
			if roll := w.random.IntN(200); roll < 8 {
				return api.Outcome(1 + roll%7), 1
			}
			return succeed()
		}
	}
	for _, share := range p.Shares {
		for range w.random.IntN(6) {
			w.work(p, share, ending)
		}
	}
	w.send(p, w.random.IntN(5) == 0)
	// A stream keeps its order, but events may come again, after later ones.
	if w.random.IntN(20) == 0 && len(p.up) > 0 {
		p.up = append(p.up, &api.Report{Events: repeated(p.up[w.random.IntN(len(p.up)):]), Clock: w.now})
	}
	w.carryUp(p, w.random.IntN(4))
	w.carryDown(p, w.random.IntN(4))
}

// repeated returns the events of the first report. An agent that repeats one repeats all that follow it, and the core relies on that
// only for whether a worker is ready, of which it believes the last word.
func repeated(reports []*api.Report) []*api.Event {
	events := slices.Clone(reports[0].GetEvents())
	for _, report := range reports[1:] {
		for _, event := range report.GetEvents() {
			if event.GetReady() != nil {
				events = append(events, event)
			}
		}
	}
	return events
}

func (w *world) harm(p *peer) {
	switch w.random.IntN(11) {
	case 9:
		if p.Condition.GetAway() == "" {
			p.Condition.Away = "its owner is back"
		} else {
			p.Condition.Away = ""
		}
	case 10:
		w.core.SetBrakes(&api.Brakes{Freeze: &api.Freeze{Below: new(int64(50)), Evict: true}})
	case 6:
		w.apply(fmt.Sprintf("{kind: cluster, patience: %dms, max_wait: 3s, starts_per_node: %d}", w.random.IntN(300), 1+w.random.IntN(50)))
	case 7:
		w.apply(fmt.Sprintf("{kind: project, name: default, everyone: true, quota: {cpus: %d}}", 2+w.random.IntN(9)))
	case 8:
		w.apply("{kind: pool, name: aside, nodes: [" + p.Name + "]}")
	case 0:
		w.hangUp(p)
		p.Reboot()
	case 1:
		if len(p.Shares) > 0 {
			p.End(p.Shares[w.random.IntN(len(p.Shares))])
		}
	case 2:
		p.cutOff = !p.cutOff
	case 3:
		w.now += w.random.Int64N(int64(10*time.Second)) * []int64{-1, -1, 1, 360}[w.random.IntN(4)]
	default:
		// The node is cut off for about the timeout, while the others are heard.
		p.cutOff = true
		for range 10 + w.random.IntN(12) {
			w.now += int64(nodeTimeout / 15)
			w.core.Advance(w.now)
			for _, other := range w.peers {
				w.send(other, true)
				w.carryUp(other, len(other.up))
			}
		}
		p.cutOff = false
	}
}

// changeService makes a version of one of two services, or scales it.
func (w *world) changeService() {
	everywhere := w.random.IntN(2) == 0
	d := &api.Declaration{Name: fmt.Sprint(everywhere), Owner: "a", Kind: &api.Declaration_Service{Service: &api.Service{
		EveryNode: everywhere, InPlace: w.random.IntN(2) == 0, Step: w.random.Int64N(3), LingerNs: new(w.random.Int64N(int64(time.Second))),
	}}}
	if s := w.core.Standing(policy.KeyOf(d)); s != nil && w.random.IntN(2) == 0 {
		_ = w.core.Steer(s, &api.SteerRequest{Change: &api.SteerRequest_Scale{Scale: w.random.Int64N(5)}}) // one on every node is refused
		return
	}
	job := &core.Job{User: "a", Spec: &api.JobSpec{Command: []string{"serve"}, Service: &api.Health{}, Needs: &api.Resources{MilliCpus: 100}}}
	if d.GetService().GetEveryNode() {
		job.Spec.MaxPerNode = 1
	}
	_, err := spec.Validate(job.Spec)
	w.must(cmp.Or(err, w.core.Policy().Admit("a", job.Spec, w.now)))
	w.core.Define(w.core.Declare(d), &api.Definition{}, job)
}

// slowDown pauses, closes or brakes something, or undoes that. Refusals are part of the game.
func (w *world) slowDown(p *peer) {
	node, err := w.core.Node(p.Name)
	w.must(err)
	soon := w.now + w.random.Int64N(int64(time.Second))
	switch roll := w.random.IntN(10); roll {
	case 0:
		w.core.Close(node, &api.Closure{Kind: api.ClosureKind_CLOSURE_KIND_DRAINING, UntilAt: soon})
	case 1:
		w.core.SetBrakes(&api.Brakes{Freeze: &api.Freeze{UntilAt: soon}})
	case 2:
		w.core.SetBrakes(&api.Brakes{Credits: new(w.random.Int64N(50))})
	case 3, 4:
		w.core.SetBrakes(&api.Brakes{})
	default:
		if len(w.jobs) == 0 {
			return
		}
		job, pause := w.anyJob(p), api.Pause(w.random.IntN(3))
		if job != nil && roll < 7 && job.Last == 0 && job.Total > 0 {
			_ = w.core.PauseTask(job, w.random.Int64N(job.Total), pause)
		} else if job != nil {
			_ = w.core.Pause(job, pause)
		}
	}
}

// submit returns the numbers of a job and of its steps, if it has any.
func (w *world) submit(harsh bool) (ids []int64) {
	all := []*core.Job{w.newJob(harsh)}
	if w.random.IntN(3) == 0 {
		all = w.addSteps(nil, all[0].User, harsh, 2)
	}
	if len(w.jobs) > 0 && w.random.IntN(4) == 0 {
		if followed := w.job(w.jobs[w.random.IntN(len(w.jobs))]); followed != nil {
			all[0].Spec.After = []*api.After{{Job: followed.ID, When: w.when(all[0], followed, harsh)}}
		}
	}
	w.recall(all[0])
	if _, err := w.core.Submit(all[0], 0, all[1:]...); err != nil {
		return nil // it is too large for a quota, or a gang for the nodes
	}
	for _, job := range all {
		ids = append(ids, job.ID)
	}
	return ids
}

// submitAlike submits one-task jobs that a share can pass between.
func (w *world) submitAlike(harsh bool) (ids []int64) {
	user := users[w.random.IntN(len(users))]
	for range 10 + w.random.IntN(40) {
		job := &core.Job{User: user, Sums: core.Sums{Total: 1}, Spec: &api.JobSpec{Command: []string{"true"}, Priority: 2, Needs: &api.Resources{MilliCpus: 1000}}}
		if harsh {
			job.Spec.Retries = w.random.Int32N(2)
		}
		_, err := spec.Validate(job.Spec)
		w.must(err)
		if _, err := w.core.Submit(job, 0); err == nil {
			ids = append(ids, job.ID)
		}
	}
	return ids
}

// addSteps adds a parent, and steps that follow some of the earlier ones.
func (w *world) addSteps(all []*core.Job, user string, harsh bool, depth int) []*core.Job {
	parent := &core.Job{User: user, Spec: &api.JobSpec{HasSteps: true, Needs: &api.Resources{MilliCpus: 1000}}}
	all = append(all, parent)
	first := len(all)
	var siblings []int
	for range 1 + w.random.IntN(3) {
		place := len(all)
		if depth > 1 && w.random.IntN(4) == 0 {
			all = w.addSteps(all, user, harsh, depth-1)
		} else {
			all = append(all, w.newJob(harsh))
		}
		step := all[place]
		if step.User = user; step.Spec.GetOpen() { // which no step may be
			step.Spec.Open, step.Spec.Repeat, step.Total = false, 3, 3
		}
		for _, earlier := range siblings {
			if w.random.IntN(2) == 0 {
				step.Spec.After = append(step.Spec.After, &api.After{Job: -int64(earlier), When: w.when(step, all[earlier], harsh)})
			}
		}
		slices.SortStableFunc(step.Spec.After, func(a, b *api.After) int { return cmp.Compare(a.GetWhen(), b.GetWhen()) })
		siblings = append(siblings, place)
	}
	parent.Last = int64(len(all) - first)
	return all
}

// when is a way in which one job can follow another.
func (w *world) when(job, followed *core.Job, harsh bool) api.When {
	each := &api.After{When: api.When_WHEN_EACH}
	if spec.Link(each, job.Spec, job.Total, followed.Spec, followed.Total, "", false) == nil {
		return each.GetWhen()
	} else if harsh {
		return api.When(w.random.IntN(3))
	}
	return api.When_WHEN_SUCCEEDED
}

// recall does as the server does, and says whether all that a job and its parents follow is still there.
func (w *world) recall(job *core.Job) bool {
	for _, after := range job.Spec.GetAfter() {
		followed := w.job(after.GetJob())
		if followed == nil {
			return false
		}
		past := followed.Past()
		if after.GetWhen() == api.When_WHEN_EACH {
			var err error
			past.Succeeded, err = w.store.WriterSucceeded(followed)
			w.must(err)
		}
		w.core.Recall(followed.ID, past)
	}
	return job.Parent == 0 || w.recall(w.job(job.Parent))
}

func (w *world) newJob(harsh bool) *core.Job {
	pick := func(values ...int64) int64 { return values[w.random.IntN(len(values))] }
	job := &core.Job{User: users[w.random.IntN(len(users))], Spec: &api.JobSpec{
		Command: []string{"true"}, Repeat: pick(1, 1, 2, 5, 30, 150), Priority: int32(pick(0, 0, 0, 1)),
		Needs: &api.Resources{MilliCpus: pick(500, 1000, 1000, 2000), Memory: pick(0, 0, 3), MilliGpus: pick(0, 0, 0, 400, 1000)},
		Ports: make([]*api.Port, pick(0, 0, 0, 1)), MaxPerNode: pick(0, 0, 0, 1), Spread: []string{"", "", "node"}[pick(0, 1, 2)],
		MaxRunning: pick(0, 0, 1, 3), NoRerun: w.random.IntN(6) == 0, StartAt: pick(0, 0, 0, w.now+int64(time.Second)),
	}}
	for i := range job.Spec.Ports {
		job.Spec.Ports[i] = &api.Port{Name: "p", Number: int32(pick(0, 80))}
	}
	if job.Spec.Worker = w.random.IntN(3) == 0; job.Spec.Worker && w.random.IntN(2) == 0 {
		job.Spec.Open, job.Spec.Repeat = true, 0
	}
	if harsh {
		job.Spec.Retries, job.Spec.MaxFailures = int32(pick(0, 1, 3)), pick(0, 0, 0, 2)
		job.Spec.Class, job.Spec.TimeLimitNs = []string{"", "", "urgent", "background", "fixed"}[w.random.IntN(5)], pick(0, int64(time.Minute))
		if job.Spec.Gang = !job.Spec.Worker && w.random.IntN(3) == 0; job.Spec.Gang {
			job.Spec.Repeat, job.Spec.MaxRunning = pick(2, 3), 0
		}
	}
	job.Spec.Checkpoint = harsh && !job.Spec.GetNoRerun() && w.random.IntN(3) == 0
	command, err := spec.Validate(job.Spec)
	w.must(err)
	job.Total = command.Total
	return job
}

// interfere is a user's command. Refusals are part of the game, so errors are not looked at.
func (w *world) interfere(job *core.Job) {
	if job == nil {
		return
	}
	roll := w.random.IntN(8)
	if job.Last != 0 {
		roll %= 2
	}
	switch roll {
	case 0:
		w.core.Cancel(job, w.random.IntN(2) == 0)
	case 1:
		_ = w.core.Remove(job)
	case 2, 3:
		first := w.random.Int64N(job.Total + 1)
		w.core.CancelTasks(job, first, first+1+w.random.Int64N(4), roll == 2)
	case 4:
		changed := &api.JobSpec{MaxRunning: w.random.Int64N(3), TimeLimitNs: w.random.Int64N(3), Needs: &api.Resources{MilliCpus: 500 << w.random.IntN(3)}}
		_ = w.core.Set(job, &api.Edit{Spec: changed, Fields: []string{"max_running", "time_limit_ns", "needs.milli_cpus"}})
	default:
		retry := &core.Retry{Job: job}
		found := false
		for _, run := range w.tasks(job) {
			if !run.Live && run.State != api.State_STATE_SUCCEEDED {
				retry.Add(run.First, run.Count, run.Attempt.GetNumber(), run.State)
				found = true
			}
		}
		if found && w.recall(job) {
			_ = w.core.Retry(job, "", retry)
		}
	}
}
