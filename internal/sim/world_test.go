package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

const nodeTimeout = 30 * time.Second

var users = []string{"a", "b", "c"}

// world is a server, made of the real core and store, and model nodes at the far ends of streams.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    int64
	store  *store.Store
	core   *core.Core
	peers  []*peer
	// log is every decision, for comparing two runs of one seed.
	log strings.Builder

	// jobs are those that were acknowledged.
	jobs []int64
	// runs counts executions, and accepted holds the tasks whose success is stored.
	runs     map[taskID]int
	accepted map[taskID]bool
	lost     int
	healed   bool
	// admin is for the next commit.
	admin store.Admin
}

type taskID struct{ job, position int64 }

// peer is a node and its stream, which holds the messages in flight.
type peer struct {
	*Node
	open bool
	up   []*api.Report
	down []*api.Orders
	// late was in flight on a stream that the node has given up, and may yet reach the server before the next hello.
	late []*api.Report
	// linked is whether the server takes this stream for the node's.
	linked bool
	// cutOff drops all messages without either end noticing.
	cutOff bool
}

func newWorld(t *testing.T, seed uint64) *world {
	t.Helper()
	s, err := store.Open(filepath.Join(t.TempDir(), "db"), "")
	if err == nil {
		_, err = s.Lead()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: int64(time.Hour), store: s, runs: map[taskID]int{}, accepted: map[taskID]bool{}}
	w.crash()
	for i := range 1 + w.random.IntN(4) {
		name := fmt.Sprint("n", i)
		w.core.AddNode(name, nil)
		capacity := &api.Resources{MilliCpus: 1000 * (2 + w.random.Int64N(3)), Memory: 8}
		w.peers = append(w.peers, &peer{Node: &Node{Name: name, Machine: &api.Machine{
			Capacity: capacity, Root: true, Gpus: []*api.GPU{{Index: 0}, {Index: 1}}, Ports: []*api.PortRange{{First: 80, Last: 82}},
		}}})
	}
	for _, name := range users {
		next, user, err := w.core.Policy().WithUser(&api.User{Name: name, Admin: true, Unix: name}, true)
		w.must(err)
		w.core.Welcome(next)
		w.admin.Members = append(w.admin.Members, user)
	}
	w.deliver(w.commit())
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// crash loses whatever the server has not committed, and every stream.
func (w *world) crash() {
	state, err := w.store.Load(&api.User{Name: "owner", Admin: true})
	w.must(err)
	w.admin = store.Admin{}
	w.core = core.New(core.Config{NodeTimeout: nodeTimeout}, state.Snapshot, w.now)
	for _, p := range w.peers {
		p.open, p.linked, p.up, p.down, p.late = false, false, nil, nil, nil
	}
}

// commit ends a cycle of the server's loop, and returns the mail that it has yet to send.
func (w *world) commit() []core.Mail {
	changes := w.core.Settle()
	w.must(w.core.Check())
	w.must(w.store.Commit(&store.Commit{Changes: changes, Admin: w.admin}))
	w.admin = store.Admin{}
	for _, tasks := range changes.Reopened {
		for position := range tasks.Count {
			if tasks.Succeeded { // a gang runs again whole
				delete(w.accepted, taskID{tasks.Job, position})
			}
		}
	}
	for _, attempt := range changes.Attempts {
		task := taskID{attempt.Job, attempt.Position}
		if w.accepted[task] {
			w.t.Fatalf("task %v has an attempt after its success", task)
		}
		w.accepted[task] = attempt.State == api.State_STATE_SUCCEEDED
		if attempt.GetOutcome() == api.Outcome_OUTCOME_LOST {
			w.lost++
		} else if attempt.GetOutcome() == api.Outcome_OUTCOME_EVICTED {
			w.runs[task]-- // that is a reason to run again
		}
		fmt.Fprintln(&w.log, task, attempt.GetNumber(), attempt.GetNode(), attempt.State)
	}
	for _, result := range changes.Results {
		for position := result.First; result.Answers != nil && position < result.First+result.Count; position++ {
			task := taskID{result.Job, position}
			if w.accepted[task] {
				w.t.Fatalf("task %v was answered twice", task)
			}
			w.accepted[task] = true
		}
	}
	for _, job := range changes.Jobs {
		if w.random.IntN(10) == 0 || job.EndedAt != 0 {
			w.checkStored(job)
		}
	}
	return changes.Mail
}

func (w *world) deliver(mail []core.Mail) {
	for _, m := range mail {
		for _, p := range w.peers {
			if p.Name == m.Node && p.linked && p.open {
				p.down = append(p.down, m.Orders)
			}
		}
	}
}

// apply declares something.
func (w *world) apply(yaml string) {
	declarations, err := spec.ReadDeclarations("-", strings.NewReader(yaml))
	w.must(err)
	revision, err := w.core.Policy().Revise(&api.ApplyRequest{Declarations: declarations}, true, w.now)
	w.must(err)
	w.core.SetPolicy(revision.Policy)
	w.admin.Declared = append(w.admin.Declared, revision.Changes...)
}

// tasks reads all of a job's tasks from the store.
func (w *world) tasks(job *core.Job) (runs []store.Run) {
	for query := (store.TaskQuery{Job: job.ID, To: job.Total}); query.From < query.To; {
		page, err := w.store.Tasks(context.Background(), query)
		w.must(err)
		runs, query.From = append(runs, page.Runs...), page.Next
	}
	return runs
}

// checkStored compares a job's counts with the states that a listing would give its tasks.
func (w *world) checkStored(job *core.Job) {
	if job.Removed {
		return
	} else if job.Last != 0 {
		w.checkParent(job)
		return
	}
	counts := map[api.State]int64{}
	for _, run := range w.tasks(job) {
		counts[run.State] += run.Count
		if (run.State == api.State_STATE_SUCCEEDED) != w.accepted[taskID{job.ID, run.First}] {
			w.t.Fatalf("task %d of job %d is listed as %v", run.First, job.ID, run.State)
		}
	}
	listed := [...]int64{
		counts[api.State_STATE_WAITING], counts[api.State_STATE_RUNNING], counts[api.State_STATE_SUCCEEDED],
		counts[api.State_STATE_FAILED], counts[api.State_STATE_CANCELLED], counts[api.State_STATE_PAUSED],
	}
	if counted := [...]int64{job.Waiting, job.Running, job.Succeeded, job.Failed, job.Cancelled(), job.Paused}; counted != listed {
		w.t.Fatalf("job %d counts %v, and its tasks are %v", job.ID, counted, listed)
	}
}

// checkParent compares a job with what is stored of its steps.
func (w *world) checkParent(job *core.Job) {
	steps, err := w.store.Steps(context.Background(), job)
	w.must(err)
	var succeeded, failed, total int64
	for _, step := range steps {
		if step.Last == 0 {
			succeeded, failed, total = succeeded+step.Succeeded, failed+step.Failed, total+step.Total
		}
		if step.State() == api.State_STATE_FAILED && job.State() == api.State_STATE_SUCCEEDED || step.EndedAt == 0 && job.EndedAt != 0 {
			w.t.Fatalf("job %d is %v, and its step %d is %v", job.ID, job.State(), step.ID, step.State())
		}
	}
	if succeeded != job.Succeeded || failed != job.Failed || total != job.Total {
		w.t.Fatalf("job %d counts %v, and its steps %d, %d and %d", job.ID, job.Sums, total, succeeded, failed)
	}
}

// job returns a job as the server would hand it to the core, or nil if it was removed.
func (w *world) job(id int64) *core.Job {
	job := w.core.Job(id)
	if job == nil {
		if job, _ = w.store.WriterJob(id); job != nil && job.Parent != 0 {
			job.Above = w.job(job.Parent)
		}
	}
	if job == nil || job.Removed {
		return nil
	}
	return job
}

func (w *world) connect(p *peer) {
	p.open, p.linked, p.up, p.down = true, false, []*api.Report{p.Hello()}, nil
}

// send has a node report its events and, if beat is set, a heartbeat.
func (w *world) send(p *peer, beat bool) {
	if !p.open {
		return
	}
	if report := p.Report(w.now); report != nil {
		p.up = append(p.up, report)
	}
	if beat {
		p.up = append(p.up, p.Heartbeat())
	}
}

// carryUp has the server take up to n of a node's messages.
func (w *world) carryUp(p *peer, n int) {
	for ; n > 0 && len(p.late) > 0 && !p.cutOff && w.random.IntN(3) > 0; n-- {
		w.must(w.core.Report(p.Name, p.late[0]))
		p.late = p.late[1:]
	}
	for ; n > 0 && len(p.up) > 0 && !p.cutOff; n-- {
		p.late = nil
		w.must(w.core.Report(p.Name, proto.CloneOf(p.up[0])))
		p.up, p.linked = p.up[1:], true
	}
}

// carryDown has a node take up to n of the server's messages.
func (w *world) carryDown(p *peer, n int) {
	for ; n > 0 && len(p.down) > 0 && !p.cutOff; n-- {
		orders := p.down[0]
		p.down = p.down[1:]
		if orders.GetRegister() {
			w.hangUp(p)
			return
		}
		p.Obey(orders)
	}
}

// hangUp ends a stream at the node's end. What was in flight may be lost, and the server may not notice.
func (w *world) hangUp(p *peer) {
	if p.linked && w.random.IntN(2) == 0 {
		w.core.Detach(p.Name)
	} else if p.linked {
		p.late = p.up
	}
	p.open, p.linked, p.up, p.down = false, false, nil, nil
}

// work takes a share one step further.
func (w *world) work(p *peer, share *Share, ending func() (api.Outcome, int32)) {
	switch {
	case share.Interrupted || share.Stopping:
		p.Comply(share, w.now)
	case p.Initialise(share, 1+int32(share.GetJob()%3), w.random.Int64N(int64(time.Second))):
	case p.Start(share, w.now):
		w.runs[taskID{share.GetJob(), share.Current.Position}]++
		if w.random.IntN(8) == 0 {
			p.Launch(share)
		}
	case share.Current == nil || share.Frozen:
	case share.Serves && (w.healed || w.random.IntN(30) > 0):
		p.Check(share, w.healed || w.random.IntN(10) > 0)
	case share.checkpoints && w.random.IntN(4) == 0:
		p.Save(share, w.now)
	case w.random.IntN(4) == 0:
		p.Announce(share)
		if w.random.IntN(3) == 0 {
			p.Return(share)
		}
	default:
		// Most tasks claim to have been quick, so that batches grow.
		share.StartedAt = max(share.StartedAt, w.now-w.random.Int64N(int64(5*time.Millisecond)))
		outcome, code := ending()
		if share.Worker && outcome == api.Outcome_OUTCOME_SETUP_FAILED {
			p.Crash(share, w.random.IntN(2) == 0, w.now)
		} else {
			p.Finish(share, outcome, code, w.now)
		}
	}
}

// heal ends all faults, and runs until every job has ended.
func (w *world) heal() {
	w.apply("{kind: project, name: default, everyone: true}\n---\n{kind: pool, name: aside}")
	w.core.SetBrakes(&api.Brakes{})
	w.healed = true
	for _, p := range w.peers {
		p.Condition.Away = ""
	}
	for round := 0; ; round++ {
		busy := false
		for _, id := range w.jobs {
			if job := w.core.Job(id); job != nil {
				busy = true
				w.must(w.core.Pause(job, api.Pause_PAUSE_NONE))
				_, _ = w.core.Append(job, job.Total, 0, 0, 0, true) // most are not open
				// A gang may have been let in before its nodes were known, and be too large for them.
				if _, err := w.core.Admit(job.User, job.Spec, job.Total, 0); err != nil && job.Spec.GetGang() && round > 10 {
					w.core.Cancel(job, false)
				}
			}
		}
		// A service must come to full strength, with one version, and is then deleted.
		for _, s := range w.core.AllStanding("") {
			shown := w.core.DescribeStanding(s, func(*core.Job) bool { return true })
			if busy = true; round > 10 && shown.GetHealthy() == shown.GetWanted() && int64(len(shown.GetInstances())) == shown.GetWanted() &&
				!slices.ContainsFunc(shown.GetInstances(), func(n *api.Instance) bool { return n.GetVersion() != s.Current }) {
				w.core.Delete(s)
			} else if round == 5000 {
				w.t.Errorf("a service is stuck: %v", shown)
			}
		}
		for _, p := range w.peers {
			busy = busy || len(p.Shares) > 0
		}
		if !busy {
			return
		}
		if round > 5000 {
			for _, id := range w.jobs {
				if job := w.core.Job(id); job != nil {
					w.t.Errorf("job %d is stuck: %v %v", id, job.Status().GetCounts(), w.core.Why(job, func(*core.Job) bool { return true }))
				}
			}
			w.t.Fatal("no progress after the faults had ended")
		}
		w.now += int64(200 * time.Millisecond)
		w.core.Advance(w.now)
		for _, p := range w.peers {
			if p.cutOff = false; !p.open {
				w.connect(p)
			}
			w.carryDown(p, len(p.down))
			for _, share := range p.Shares {
				for range 20 {
					w.work(p, share, succeed)
				}
			}
			w.send(p, round%5 == 0)
			w.carryUp(p, len(p.up))
		}
		w.deliver(w.commit())
	}
}

func succeed() (api.Outcome, int32) { return api.Outcome_OUTCOME_EXITED, 0 }
