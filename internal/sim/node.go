// Package sim runs the core on a virtual clock. It has a model of a node, which obeys orders and reports events as an
// agent and its runners do but runs nothing, and a replay of a log or of a cluster's history on such nodes.
package sim

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
)

// Node is a model of an agent with its runners.
type Node struct {
	Name    string
	Machine *api.Machine
	Shares  []*Share
	// Applied is the sequence of the last orders.
	Applied  int64
	Interval int64
	// Condition has what its heartbeats say of the machine.
	Condition api.Heartbeat

	// unstored is the events that the server has not acknowledged, and sent how many went out on this stream.
	unstored []*api.Event
	sent     int
	// reports has the size of each report that is not acknowledged; number is the last one's.
	reports []int
	number  int64
}

// Share is a model of a runner.
type Share struct {
	*api.Holding
	// Worker is set if the share has one, and Ready once that has initialised.
	Worker, Ready bool
	Serves        bool
	launched      bool
	// checkpoints is set if its job does. saves counts those of the current task, and savedAt is when the last was.
	checkpoints bool
	saves       int32
	savedAt     int64
	Queue       []Task
	// Current is the task that runs, and StartedAt since when.
	Current   *Task
	StartedAt int64
	// Interrupted is set when the current task is to be ended, and Stopping when the share then is too.
	Interrupted, Stopping, Ended bool
}

// Task is one hand-out of a task.
type Task struct {
	Batch, Position int64
	Attempt         int32
	// Heir is the job to which the share passes with it, or 0.
	Heir int64
}

func (t Task) slice() *api.Slice { return &api.Slice{Batch: t.Batch, First: t.Position, Count: 1} }

// Hello opens a new stream.
func (n *Node) Hello() *api.Report {
	n.sent, n.reports, n.number = 0, nil, 0
	report := n.Heartbeat()
	report.Hello = &api.Hello{Protocol: api.Protocol, Machine: n.Machine, Instance: n.Name}
	return report
}

// Heartbeat says what the node holds.
func (n *Node) Heartbeat() *api.Report {
	beat := proto.CloneOf(&n.Condition)
	beat.Applied, beat.IntervalNs = n.Applied, n.Interval
	holdings := make([]api.Holding, len(n.Shares))
	for i, share := range n.Shares {
		h := &holdings[i]
		h.Share, h.Job, h.Needs, h.LastBatch, h.TimeLimitNs = share.Share, share.Job, share.Needs, share.LastBatch, share.TimeLimitNs
		h.Running, h.Gpus, h.Ports, h.Frozen = share.Running, share.Gpus, share.Ports, share.Frozen
		beat.Holdings = append(beat.Holdings, h)
	}
	return &api.Report{Heartbeat: beat}
}

// Report returns the events that have not been sent on this stream, or nil.
func (n *Node) Report(now int64) *api.Report {
	if n.sent == len(n.unstored) {
		return nil
	}
	n.number++
	report := proto.CloneOf(&api.Report{Events: n.unstored[n.sent:], Number: n.number, Clock: now})
	n.sent, n.reports = len(n.unstored), append(n.reports, len(report.GetEvents()))
	return report
}

// Obey applies a message from the server.
func (n *Node) Obey(orders *api.Orders) {
	for len(n.reports) > 0 && n.number-int64(len(n.reports)) < orders.GetStored() {
		for _, event := range n.unstored[:n.reports[0]] {
			if event.GetEnded() != "" {
				n.forget(event.GetShare())
			}
		}
		n.unstored, n.sent, n.reports = n.unstored[n.reports[0]:], n.sent-n.reports[0], n.reports[1:]
	}
	if terms := orders.GetTerms(); terms != nil {
		n.Interval = terms.GetHeartbeatNs()
	}
	for _, order := range orders.GetOrders() {
		if open := order.GetOpen(); open != nil {
			n.Shares = append(n.Shares, &Share{Worker: open.GetSpec().GetWorker(), Serves: open.GetSpec().GetService() != nil, checkpoints: open.GetSpec().GetCheckpoint(), Holding: &api.Holding{
				Share: order.GetShare(), Job: open.GetJob(), Needs: open.GetSpec().GetNeeds(), TimeLimitNs: open.GetSpec().GetTimeLimitNs(),
				Gpus: open.GetGpus(), Ports: open.GetPorts(),
			}})
		} else if share := n.Share(order.GetShare()); share != nil {
			n.obey(share, order)
		}
	}
	n.Applied = orders.GetSequence()
}

func (n *Node) obey(share *Share, order *api.Order) {
	switch kind := order.GetKind().(type) {
	case *api.Order_Batch:
		tasks := kind.Batch.GetTasks()
		share.LastBatch = tasks.GetBatch()
		for i := range tasks.GetCount() {
			share.Queue = append(share.Queue, Task{tasks.GetBatch(), tasks.GetFirst() + i, kind.Batch.GetAttempt(), kind.Batch.GetOpen().GetJob()})
		}
		if (share.Stopping || share.Frozen) && !share.Ended {
			n.Return(share)
		}
	case *api.Order_Abort:
		named := func(task Task) bool { return kind.Abort.Contains(task.Batch, task.Position) }
		share.Interrupted = share.Interrupted || share.Current != nil && named(*share.Current)
		if slices.ContainsFunc(share.Queue, named) {
			n.Return(share)
		}
	case *api.Order_Recall:
		n.Return(share)
	case *api.Order_TimeLimitNs:
		share.TimeLimitNs = kind.TimeLimitNs
	case *api.Order_Freeze:
		share.Frozen = kind.Freeze
		if kind.Freeze {
			n.Return(share)
		}
	case *api.Order_Release:
		n.forget(share.GetShare())
	case *api.Order_Stop:
		share.Stopping, share.Interrupted = true, share.Current != nil
		n.Return(share)
	}
}

// Share returns the share with a number, or nil.
func (n *Node) Share(id int64) *Share {
	for _, share := range slices.Backward(n.Shares) {
		if share.GetShare() == id {
			return share
		}
	}
	return nil
}

func (n *Node) forget(id int64) {
	n.Shares = slices.DeleteFunc(n.Shares, func(s *Share) bool { return s.GetShare() == id })
}

func (n *Node) emit(share *Share, task Task, event *api.Event) {
	event.Share, event.Tasks = share.GetShare(), task.slice()
	n.unstored = append(n.unstored, event)
}

// Launch starts the process of a share's worker, if it has yet to.
func (n *Node) Launch(share *Share) {
	if share.Worker && !share.launched && !share.Ready {
		share.launched = true
		n.unstored = append(n.unstored, &api.Event{Share: share.GetShare(), Kind: &api.Event_Started{Started: &api.Started{Pid: 1}}})
	}
}

// Initialise has a share's worker say that it is ready, if it has yet to.
func (n *Node) Initialise(share *Share, calls int32, took int64) bool {
	if !share.Worker || share.Ready || share.Stopping || share.Ended {
		return false
	}
	share.Ready = true
	n.emit(share, Task{}, &api.Event{Kind: &api.Event_Ready{Ready: &api.Ready{Calls: calls, InitNs: took}}})
	return true
}

// FailToInitialise has a share's worker die before it is ready.
func (n *Node) FailToInitialise(share *Share) {
	failure := &api.Attempt{Outcome: api.Outcome_OUTCOME_CRASHED, Error: "it died", Stderr: &api.Output{Tail: []byte("its last words")}}
	n.emit(share, Task{}, &api.Event{Kind: &api.Event_NotReady{NotReady: failure}})
}

// Crash kills a share's worker. Of the current task and the next together, neither can be blamed.
func (n *Node) Crash(share *Share, together bool, now int64) {
	share.Ready = false
	n.emit(share, Task{}, &api.Event{Kind: &api.Event_Ready{Ready: &api.Ready{}}})
	if together && len(share.Queue) > 0 {
		for _, task := range []Task{*share.Current, share.Queue[0]} {
			n.emit(share, task, &api.Event{Kind: &api.Event_Suspect{Suspect: true}})
		}
		share.Current, share.Running, share.Queue = nil, nil, share.Queue[1:]
	} else {
		n.Finish(share, api.Outcome_OUTCOME_CRASHED, 1, now)
	}
	n.Return(share)
}

// Start starts a share's next task, if it is free to, and says whether it did.
func (n *Node) Start(share *Share, now int64) bool {
	if share.Current != nil || len(share.Queue) == 0 || share.Ended || share.Frozen {
		return false
	}
	share.Current, share.Queue, share.StartedAt = new(share.Queue[0]), share.Queue[1:], now
	share.Job = cmp.Or(share.Current.Heir, share.Job)
	return true
}

// Announce reports that the current task is running, unless it already has.
func (n *Node) Announce(share *Share) {
	if share.Running == nil {
		share.Running = share.Current.slice()
		n.emit(share, *share.Current, &api.Event{Kind: &api.Event_Started{Started: &api.Started{Pid: 1, Clock: share.StartedAt}}})
	}
}

// Check reports on the health of the current task, if there is one.
func (n *Node) Check(share *Share, healthy bool) {
	if share.Current != nil {
		n.Announce(share)
		n.emit(share, *share.Current, &api.Event{Kind: &api.Event_Healthy{Healthy: healthy}})
	}
}

// Save sends a checkpoint of the current task.
func (n *Node) Save(share *Share, now int64) {
	n.Announce(share)
	share.saves, share.savedAt = share.saves+1, now
	part := &api.ArchivePart{Number: share.saves, Checkpoint: true, Chunk: &api.Chunk{Data: []byte("saved")}, Last: true}
	n.emit(share, *share.Current, &api.Event{Kind: &api.Event_Archive{Archive: part}})
}

// Finish ends the current task.
func (n *Node) Finish(share *Share, outcome api.Outcome, exitCode int32, now int64) {
	result := &api.Attempt{Outcome: outcome, ExitCode: exitCode, StartedAt: share.StartedAt, RunTimeNs: now - share.StartedAt, SavedNs: max(share.savedAt-share.StartedAt, 0)}
	if outcome != api.Outcome_OUTCOME_EXITED {
		result.Error = outcome.Word()
	}
	event := &api.Event{Kind: &api.Event_Result{Result: result}}
	if share.Worker && result.Succeeded() {
		event.Kind = &api.Event_Answers{Answers: &api.Answers{Values: &api.Chunk{}, Clock: share.StartedAt, RunTimeNs: result.GetRunTimeNs()}}
	}
	n.emit(share, *share.Current, event)
	share.Current, share.Running, share.Interrupted, share.saves, share.savedAt = nil, nil, false, 0, 0
}

// Return gives back the tasks that wait in a share.
func (n *Node) Return(share *Share) {
	for _, task := range slices.Backward(share.Queue) {
		n.emit(share, task, &api.Event{Kind: &api.Event_Returned{Returned: true}})
	}
	share.Queue = nil
}

// Comply ends whatever a share was ordered to end.
func (n *Node) Comply(share *Share, now int64) {
	if share.Interrupted {
		if share.checkpoints && share.Current != nil {
			n.Save(share, now)
		}
		n.Finish(share, api.Outcome_OUTCOME_STOPPED, 143, now)
	}
	if share.Stopping {
		n.End(share)
	}
}

// End is the exit or death of a share's runner.
func (n *Node) End(share *Share) {
	if !share.Ended {
		share.Ended, share.Interrupted, share.Current, share.Running, share.Queue = true, false, nil, nil, nil
		n.emit(share, Task{}, &api.Event{Kind: &api.Event_Ended{Ended: "its runner died"}})
	}
}

// RestartAgent loses what only the agent knew. The stream must end too.
func (n *Node) RestartAgent() { n.Applied, n.Interval = 0, 0 }

// Reboot loses everything. The stream must end too.
func (n *Node) Reboot() {
	n.Shares, n.Applied, n.Interval, n.unstored, n.sent, n.reports, n.number = nil, math.MaxInt64, 0, nil, 0, nil, 0
}
