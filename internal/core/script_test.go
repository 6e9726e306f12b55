package core_test

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/spf13/pflag"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/sim"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

// TestScripts runs testdata against the core. After each command the core settles, its invariants are
// checked, and its orders, attempts and job counts are printed. Tasks are named JOB.INDEX.
//
//	node NAME cpus=N [count=N] [mem=SIZE] ... nodes join; see join and settings for the rest, and set-node for the latter
//	submit, set job=J, retry job=J            the input is flags, or a job file; submit also has takes=D, for each task, after=D, user=U and count=N
//	users NAME..., apply, delete KIND NAME    the input is limits, or declarations
//	holds by=user|job|node|place|LABEL, share shares held; entitlements
//	restart                                   the server does; a script that uses it must also begin with it
//	quiet, loud                               in between, only evictions and what is asked for are printed
//	spec job=J                                its needs and time limit
//	cancel, stop, pause, resume job=J [task=I] pause also has finish
//	rm job=J, why job=J
//	cordon, drain, reopen NODE [deadline=D] [for=D], closures
//	freeze [below=N] [evict] [for=D], thaw, credits [left=N], notices
//	shortfall PROVIDER [starting=N]           how many nodes it should start
//	declare, undeclare, trigger, instances    the input is a service, a schedule or a template
//	scale to=N [for=D], suspend [for=D], unsuspend
//	healthy, ill NODE [job=J]                 its instances pass a check, or fail one
//	save NODE task=J.I                        the task sends a checkpoint
//	start NODE task=J.I                       the task starts, and is announced
//	finish NODE task=J.I [exit=N] [outcome=O] [took=D]
//	launch NODE                               its workers' processes start
//	ready NODE [calls=N] [took=D], unready NODE  its initialising workers become ready, or die
//	crash NODE task=J.I [together]            the worker dies in that call, or in that and the next
//	append job=J count=N [first=N] [seal]     for a job that was submitted with the argument open
//	return NODE, comply NODE, kill-runners NODE, reboot NODE
//	cut NODE, mend NODE                       messages either way are dropped, until it says hello again
//	hold NODE, release NODE                   orders are delayed
//	forget NODE                               the node loses its shares without a word
//	heartbeat NODE [interval=D] [short] [away=WHY] [fault=WHY] [outsider=GPU] [listening=PORT]
//	forge NODE as=OTHER                       it sends another node's results as its own
//	wait for=D                                time passes, and nodes that are not cut off are heard
//	run for=D [step=D]                        the same, and tasks run; only totals are printed
func TestScripts(t *testing.T) {
	time.Local = time.UTC
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{
			t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano(), nodes: map[string]*node{}, jobs: map[int64]*core.Job{},
			takes: map[int64]time.Duration{}, shown: map[int64]string{}, ended: map[[2]int64]core.Attempt{},
		}
		s.core = core.New(config, core.Snapshot{Policy: policy.New(nil, []*api.User{owner})}, s.now)
		datadriven.RunTest(t, path, s.run)
	})
}

var (
	config = core.Config{NodeTimeout: 30 * time.Second}
	owner  = &api.User{Name: "owner", Admin: true, Unix: "owner"}
)

type script struct {
	// store is nil unless the script restarts. admin is for its next commit.
	store     *store.Store
	admin     store.Admin
	epoch     int64
	quiet     bool
	evictions int
	declared  *api.Declaration

	t     *testing.T
	core  *core.Core
	now   int64
	nodes map[string]*node
	jobs  map[int64]*core.Job
	takes map[int64]time.Duration
	// shown is each job's last printed line, and ended each task's last attempt.
	shown map[int64]string
	ended map[[2]int64]core.Attempt
	out   io.Writer
}

type node struct {
	sim.Node
	cut, holding bool
	held         []*api.Orders
}

func (s *script) run(t *testing.T, d *datadriven.TestData) string {
	var out strings.Builder
	s.t, s.out = t, &out
	args, words := map[string]string{}, []string{}
	for _, arg := range d.CmdArgs {
		words = append(words, arg.Key)
		args[arg.Key] = strings.Join(arg.Vals, ",")
	}
	var err error
	switch d.Cmd {
	case "submit":
		for range s.number(cmp.Or(args["count"], "1")) {
			err = s.submit(d.Input, args)
		}
	case "users", "apply", "delete", "set-node":
		err = s.administer(d.Cmd, d.Input, words, args)
	case "node":
		for i := range s.number(cmp.Or(args["count"], "1")) {
			name := words[0]
			if args["count"] != "" {
				name += fmt.Sprint(i + 1)
			}
			s.join(name, args)
		}
	case "holds":
		s.printHoldings(args["by"])
	case "share":
		s.printEntitlements()
	case "restart":
		s.restart()
	case "quiet", "loud":
		s.quiet = d.Cmd == "quiet"
	case "spec":
		job := s.jobs[s.number(args["job"])].Spec
		fmt.Fprintln(s.out, spec.Lines(spec.Entries(job.GetNeeds().ProtoReflect())), time.Duration(job.GetTimeLimitNs()))
	case "declare", "undeclare", "trigger", "instances", "scale", "suspend", "unsuspend":
		err = s.stand(d.Cmd, d.Input, args)
	case "cordon", "drain", "reopen", "closures", "freeze", "thaw", "credits", "notices", "shortfall":
		s.operate(d.Cmd, words, args)
	case "set", "retry", "cancel", "stop", "pause", "resume", "rm", "why", "append":
		err = s.control(d.Cmd, d.Input, args)
	case "wait", "run":
		s.pass(s.duration(args["for"]), s.duration(cmp.Or(args["step"], "10ms")), d.Cmd == "run")
	default:
		s.nodes[words[0]] = cmp.Or(s.nodes[words[0]], &node{Node: sim.Node{Name: words[0]}})
		s.act(d.Cmd, s.nodes[words[0]], args)
	}
	if err != nil {
		fmt.Fprintln(&out, "refused:", err)
	}
	s.settle()
	s.printJobs()
	return cmp.Or(out.String(), "nothing")
}

func (s *script) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	s.must(err)
	return d
}

func (s *script) number(text string) (n int64) {
	_, err := fmt.Sscan(cmp.Or(text, "0"), &n)
	s.must(err)
	return n
}

func (s *script) draft(input string) *spec.Draft {
	draft, flags := spec.NewDraft(), pflag.NewFlagSet("", pflag.ContinueOnError)
	draft.AddFlags(flags, false)
	if strings.Contains(input, "steps:") {
		s.must(draft.ReadFile("-", strings.NewReader(input)))
		return draft
	}
	s.must(flags.Parse(strings.Fields(input)))
	return draft
}

func (s *script) submit(input string, args map[string]string) error {
	draft := s.draft(input)
	if !draft.Spec().GetHold() && !draft.Spec().GetHasSteps() {
		draft.SetCommand([]string{"true"})
	}
	_, draft.Spec().Open = args["open"]
	draft.Spec().Platform = args["platform"]
	request, command, err := draft.Request(nil)
	if err != nil {
		return err
	}
	job := &core.Job{User: cmp.Or(args["user"], owner.GetName()), Spec: request.GetSpec(), Sums: core.Sums{Total: command.Total}}
	if after := args["after"]; after != "" {
		job.Spec.StartAt = s.now + int64(s.duration(after))
	}
	commands, err := spec.ValidateSteps(request.GetSteps())
	if err != nil {
		return err
	}
	var steps []*core.Job
	for i, step := range request.GetSteps() {
		steps = append(steps, &core.Job{User: job.User, Spec: step.GetSpec(), Last: step.GetWithin(), Sums: core.Sums{Total: commands[i].Total}})
	}
	job.Last = int64(len(steps))
	for _, after := range job.Spec.GetAfter() {
		s.core.Recall(after.GetJob(), s.jobs[after.GetJob()].Past())
	}
	notice, err := s.core.Submit(job, 0, steps...)
	if err != nil {
		return err
	} else if notice != "" {
		fmt.Fprintln(s.out, "notice:", notice)
	}
	for _, each := range append(steps, job) {
		s.jobs[each.ID], s.takes[each.ID] = each, s.duration(args["takes"])
	}
	return nil
}

func (s *script) control(command, input string, args map[string]string) error {
	job := s.jobs[s.number(args["job"])]
	switch {
	case command == "set":
		return s.core.Set(job, s.draft(input).Edit())
	case command == "retry":
		retry := &core.Retry{Job: job, Edit: s.draft(input).Edit()}
		for position := range job.Total {
			if last := s.ended[[2]int64{job.ID, position}]; last.State != api.State_STATE_SUCCEEDED {
				retry.Add(position, 1, last.GetNumber(), last.State)
			}
		}
		return s.core.Retry(job, "", retry)
	case command == "append":
		_, seal := args["seal"]
		_, err := s.core.Append(job, s.number(cmp.Or(args["first"], fmt.Sprint(job.Total))), s.number(args["count"]), 1, 1, seal)
		return err
	case command == "why":
		fmt.Fprintln(s.out, strings.Join(s.core.Why(job, func(other *core.Job) bool { return other.User == job.User }).GetReasons(), "\n"))
	case command == "rm":
		return s.core.Remove(job)
	case command == "pause" || command == "resume":
		how := map[string]api.Pause{"pause": api.Pause_PAUSE_NOW}[command]
		if _, finish := args["finish"]; finish {
			how = api.Pause_PAUSE_FINISH
		}
		if args["task"] != "" {
			return s.core.PauseTask(job, s.number(args["task"])-1, how)
		}
		return s.core.Pause(job, how)
	case args["task"] != "":
		s.core.CancelTasks(job, s.number(args["task"])-1, s.number(args["task"]), command == "stop")
	default:
		s.core.Cancel(job, command == "stop")
	}
	return nil
}

func (s *script) act(command string, n *node, args map[string]string) {
	switch command {
	case "start":
		n.Announce(s.running(n, args["task"]))
	case "healthy", "ill":
		s.check(n, command == "healthy", args["job"])
	case "save":
		n.Save(s.running(n, args["task"]), s.now)
	case "finish":
		share := s.running(n, args["task"])
		share.StartedAt = s.now - int64(s.duration(cmp.Or(args["took"], "1s")))
		outcome := api.Outcome(api.Outcome_value["OUTCOME_"+strings.ToUpper(cmp.Or(args["outcome"], "exited"))])
		n.Finish(share, outcome, int32(s.number(args["exit"])), s.now)
	case "return", "comply", "kill-runners":
		for _, share := range n.Shares {
			map[string]func(*sim.Share){"return": n.Return, "kill-runners": n.End, "comply": func(share *sim.Share) { n.Comply(share, s.now) }}[command](share)
		}
	case "launch":
		for _, share := range n.Shares {
			n.Launch(share)
		}
	case "ready", "unready":
		for _, share := range n.Shares {
			if command == "ready" {
				n.Initialise(share, int32(s.number(cmp.Or(args["calls"], "1"))), int64(s.duration(args["took"])))
			} else if !share.Ready {
				n.FailToInitialise(share)
			}
		}
	case "crash":
		_, together := args["together"]
		n.Crash(s.running(n, args["task"]), together, s.now)
	case "cut":
		n.cut = true
	case "reboot", "mend":
		if n.cut = false; command == "reboot" {
			n.Reboot()
		}
		s.report(n, n.Hello())
	case "hold":
		n.holding = true
	case "release":
		for _, orders := range n.held {
			n.Obey(orders)
		}
		n.holding, n.held = false, nil
	case "forget":
		n.Shares = nil
	case "heartbeat":
		n.Interval = cmp.Or(int64(s.duration(args["interval"])), n.Interval)
		_, n.Condition.ShortOfMemory = args["short"]
		n.Condition.Gpus, n.Condition.BusyPorts, n.Condition.Away, n.Condition.Fault = nil, nil, args["away"], args["fault"]
		if gpu := args["outsider"]; gpu != "" {
			n.Condition.Gpus = []*api.GPUUse{{Index: int32(s.number(gpu)), Outsider: "somebody"}}
		}
		if port := args["listening"]; port != "" {
			n.Condition.BusyPorts = []int32{int32(s.number(port))}
		}
		s.report(n, n.Heartbeat())
	case "forge":
		report := s.nodes[args["as"]].Report(s.now)
		report.Number, report.Heartbeat = 0, s.nodes[args["as"]].Heartbeat().GetHeartbeat()
		s.report(n, report)
	default:
		s.t.Fatalf("unknown command %s", command)
	}
}

func (s *script) join(name string, args map[string]string) {
	n := &node{Node: sim.Node{Name: name}}
	s.nodes[name] = n
	memory, err := spec.ParseSize(cmp.Or(args["mem"], "16G"))
	s.must(err)
	n.Machine = &api.Machine{Capacity: &api.Resources{MilliCpus: 1000 * s.number(args["cpus"]), Memory: memory}}
	n.Machine.Os, n.Machine.Arch, _ = strings.Cut(cmp.Or(args["platform"], "linux/amd64"), "/")
	if label := args["label"]; label != "" {
		s.must(spec.AddLabel(&n.Machine.Labels, label))
	}
	n.Machine.Address, n.Machine.Account, n.Machine.Root = name+".lan", args["account"], args["account"] == ""
	for i := range s.number(args["gpus"]) {
		n.Machine.Gpus = append(n.Machine.Gpus, &api.GPU{Index: int32(i), Model: cmp.Or(args["model"], "A100"), Memory: 40 << 30})
	}
	s.must(spec.UnlessEmpty(&n.Machine.Capacity.Named, args["resource"], spec.AddResource))
	if ports := args["ports"]; ports != "" {
		n.Machine.Ports, err = spec.ParsePorts(ports)
		s.must(err)
	}
	n.Machine.Capacity.Disk, err = spec.ParseSize(cmp.Or(args["disk"], "100G"))
	s.must(err)
	s.core.AddNode(name, s.settings(args))
	s.report(n, n.Hello())
}

// running returns the share in which a task runs, after starting it if it is next there.
func (s *script) running(n *node, name string) *sim.Share {
	for _, share := range slices.Backward(n.Shares) {
		is := func(task sim.Task) bool {
			return fmt.Sprintf("%d.%d", cmp.Or(task.Heir, share.GetJob()), task.Position+1) == name
		}
		if len(share.Queue) > 0 && is(share.Queue[0]) {
			n.Start(share, s.now)
		}
		if share.Current != nil && is(*share.Current) {
			return share
		}
	}
	s.t.Fatalf("task %s is neither running nor next on %s", name, n.Name)
	return nil
}

func (s *script) report(n *node, report *api.Report) bool {
	if report != nil && !n.cut {
		s.must(s.core.Report(n.Name, report))
	}
	return report != nil && !n.cut
}

func (s *script) eachNode() []*node {
	return slices.SortedFunc(maps.Values(s.nodes), func(a, b *node) int { return cmp.Compare(a.Name, b.Name) })
}

// settle carries messages until there are no more.
func (s *script) settle() {
	for busy := true; busy; {
		changes := s.core.Settle()
		s.must(s.core.Check())
		if s.store != nil {
			s.must(s.store.Commit(&store.Commit{Changes: changes, Admin: s.admin}))
			s.admin = store.Admin{}
		}
		for _, attempt := range changes.Attempts {
			s.ended[[2]int64{attempt.Job, attempt.Position}] = attempt
			s.printAttempt(attempt)
		}
		for _, event := range changes.Happenings {
			if !event.IsOf([]string{"job", "node"}) {
				fmt.Fprintf(s.out, "%s: %s\n", event.GetType(), event.GetMessage())
			}
		}
		for _, mail := range changes.Mail {
			s.printMail(mail)
			switch n := s.nodes[mail.Node]; {
			case n.cut:
			case n.holding:
				n.held = append(n.held, mail.Orders)
			default:
				n.Obey(mail.Orders)
			}
		}
		busy = s.core.NextWake() == s.now || len(changes.Due) > 0
		for _, firing := range changes.Due {
			s.core.Fire(firing, s.trigger)
		}
		for _, n := range s.eachNode() {
			if !n.cut && s.report(n, n.Report(s.now)) {
				busy = true
			}
		}
	}
}

// pass lets time go by, in steps much shorter than any task.
func (s *script) pass(duration, step time.Duration, work bool) {
	out := s.out
	if work {
		s.out = io.Discard
	}
	for elapsed := time.Duration(0); elapsed < duration; elapsed += step {
		for _, n := range s.eachNode() {
			for _, share := range n.Shares {
				if work {
					s.work(n, share, int64(step))
				}
			}
		}
		s.now += int64(step)
		s.core.Advance(s.now)
		for _, n := range s.eachNode() {
			if s.report(n, n.Report(s.now)); elapsed%time.Second == 0 || step > time.Second {
				s.report(n, n.Heartbeat())
			}
		}
		s.settle()
	}
	s.out = out
}

func (s *script) work(n *node, share *sim.Share, step int64) {
	n.Comply(share, s.now)
	if n.Start(share, s.now); share.Current == nil || share.Frozen {
		return
	}
	if s.now+step-share.StartedAt >= int64(s.takes[share.GetJob()]) {
		n.Finish(share, api.Outcome_OUTCOME_EXITED, 0, s.now+step)
	} else {
		n.Announce(share)
	}
}
