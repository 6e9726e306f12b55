// Package runner is the process that supervises a share: it starts the share's tasks one after another,
// or feeds them to a worker, captures their output, and ends all that they leave behind. It knows only its agent, and carries on
// for a while without it.
//
// One goroutine owns all state. While a task runs it waits in poll, and heeds instructions from there.
package runner

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/container"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spool"
)

// The descriptors that the agent passes.
const (
	listenerFD = 3
	spoolFD    = 4
	doorFD     = 5
)

// Marker names the variable that a runner and all its tasks carry, with a value of that runner's own.
// It is how the processes of a dead runner are found.
const Marker = "SKEP_RUNNER"

type runner struct {
	node  string
	line  *line
	spool *spool.Writer
	// generation counts how often the spool was emptied, and stored is how much of it the server has.
	generation, stored int64
	publishedAt        time.Time
	// failure is why the spool cannot be written.
	failure error

	// share is the one that was last opened, or nil once it was released.
	share *share
	queue []*batch
	// At most one of current and worker is set.
	current *attempt
	worker  *worker

	// lastShare is the number of the last that was opened. container is that share's, or an earlier one's that is about to end.
	lastShare int64
	container *container.Container
	// callers wait for their task to start. consoles has those that a client has, by its name for the link. finishing counts
	// the consoles whose last output is on its way.
	callers   []*caller
	consoles  map[string]*console
	finishing sync.WaitGroup

	// patience is how long tasks may live without an agent, and orphanedAt when the last one went.
	patience   time.Duration
	orphanedAt time.Time
	// leaving is set once the runner is to exit, as soon as its task has ended.
	leaving bool

	// family is the processes that are running, if any.
	family *family
	// startedAs is the agent's uid. confined is set once the runner has its user's, and its cgroup.
	startedAs  int
	confined   bool
	cgroup     *cgroup.Handle
	expendable *expendable

	// deskUsed is set if more than progress may be on the desk. progressAt is when that was last read.
	deskUsed   bool
	progressAt time.Time

	nothing int // /dev/null
	buffer  []byte
}

// batch is tasks that wait in the runner.
type batch struct {
	*api.Batch
	share      *share
	receivedAt time.Time
}

// Main runs a runner on the node with this name, until it is stopped or has lost its agent.
func Main(node string) error {
	process.Name("skep")
	runtime.GOMAXPROCS(2) // one would let a task's system calls hold up the line
	if err := process.AdoptOrphans(); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	process.KeepDescriptors() // the spool, and whatever the agent was started with
	var listeners [2]net.Listener
	var err error
	for i, fd := range [...]uintptr{listenerFD, doorFD} {
		socket := os.NewFile(fd, "socket")
		if listeners[i], err = net.FileListener(socket); err != nil {
			return fmt.Errorf("a runner is started by an agent: %w", err)
		}
		_ = socket.Close() // the listener has its own copy
	}
	r := &runner{node: node, spool: spool.NewWriter(os.NewFile(spoolFD, "spool")), buffer: make([]byte, readBytes), consoles: map[string]*console{}}
	r.startedAs, r.expendable = os.Geteuid(), openExpendable()
	// Tasks have the runner's uid, and must not reach its spool, its socket or its memory.
	if err := process.Shield(); err != nil {
		return fmt.Errorf("shielding the runner: %w", err)
	}
	if r.nothing, err = syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0); err != nil {
		return err
	}
	if r.line, err = newLine(listeners[0]); err != nil {
		return err
	}
	go r.keepDoor(listeners[1])
	process.OnOwnThread(r.run) // tasks inherit their cgroup from the thread that starts them
	r.publish()
	finished := make(chan struct{})
	go func() { r.finishing.Wait(); close(finished) }()
	select {
	case <-finished:
	case <-time.After(2 * time.Second):
	}
	return r.failure
}

func (r *runner) run() {
	for r.heed(); !r.leaving; r.heed() {
		if r.share == nil || r.share.container == nil {
			r.endContainer()
		}
		wakeAt := r.abandonAt()
		switch warm := r.share != nil && r.share.spec.GetWorker(); {
		case r.full():
		case warm && time.Now().Before(r.share.restartAt):
			r.returnQueue()
			if wakeAt.IsZero() || r.share.restartAt.Before(wakeAt) {
				wakeAt = r.share.restartAt
			}
		case warm:
			r.serve(r.share)
			continue
		case len(r.queue) > 0:
			r.runNext()
			continue
		}
		r.publish()
		r.line.wait(wakeAt)
	}
}

// poll waits until one of some descriptors is ready for reading, or for what its Events say, or a message
// has come. It returns false if it was interrupted.
func (r *runner) poll(fds []unix.PollFd, wait time.Duration) bool {
	var room [8]unix.PollFd
	all := append(append(room[:0], fds...), unix.PollFd{Fd: int32(r.line.bell[0])})
	for i := range all {
		all[i].Events = cmp.Or(all[i].Events, unix.POLLIN)
	}
	if _, err := unix.Poll(all, int((wait+time.Millisecond-1)/time.Millisecond)); err != nil {
		return false
	}
	copy(fds, all)
	if all[len(fds)].Revents != 0 {
		_, _ = syscall.Read(r.line.bell[0], r.buffer)
	}
	return true
}

// heed acts on what has come in, without waiting.
func (r *runner) heed() {
	for message, ok := r.line.next(); ok; message, ok = r.line.next() {
		switch {
		case message.instruction != nil:
			r.obey(message.instruction)
		case message.do != nil:
			message.do()
		case message.signal != nil:
			r.leave(api.Outcome_OUTCOME_LOST, fmt.Sprintf("its runner was sent a signal (%v)", message.signal))
		case message.connected:
			r.orphanedAt = time.Time{}
			r.publish()
		default:
			r.orphanedAt = time.Now()
		}
	}
	if at := r.abandonAt(); !at.IsZero() && !time.Now().Before(at) {
		r.leave(api.Outcome_OUTCOME_LOST, "the agent of node "+r.node+" was gone")
	}
	r.admit()
}

// abandonAt is when a runner without an agent leaves, or zero if it has one. Two thirds of its patience
// are for the agent to come back, and the rest for its task to end.
func (r *runner) abandonAt() time.Time {
	switch {
	case r.orphanedAt.IsZero() || r.leaving:
		return time.Time{}
	case r.share == nil:
		return r.orphanedAt
	}
	return r.orphanedAt.Add(r.patience * 2 / 3)
}

func (r *runner) obey(instruction *api.Instruction) {
	if patience := instruction.GetPatienceNs(); patience > 0 {
		r.patience = time.Duration(patience)
	}
	if mark := instruction.GetStored(); mark != nil && mark.GetGeneration() == r.generation {
		r.stored = mark.GetOffset()
		r.tidy()
	}
	r.heedWatchdog(instruction.GetOverrun())
	for _, order := range instruction.GetOrders() {
		switch kind := order.GetKind().(type) {
		case *api.Order_Open:
			r.share = openShare(order.GetShare(), kind.Open, r.node, r.confine(kind.Open))
			r.lastShare = order.GetShare()
			r.noteShare()
		case *api.Order_Batch:
			r.share.holding.LastBatch = kind.Batch.GetTasks().GetBatch()
			r.queue = append(r.queue, &batch{Batch: kind.Batch, share: r.share, receivedAt: time.Now()})
			if r.leaving || r.share.holding.GetFrozen() {
				r.returnQueue()
			}
		case *api.Order_Abort:
			r.abort(kind.Abort, order.GetDiscard())
		case *api.Order_Freeze:
			if r.share.holding.Frozen = kind.Freeze; kind.Freeze {
				r.returnQueue()
			}
		case *api.Order_Recall:
			r.returnQueue()
		case *api.Order_TimeLimitNs:
			r.share.holding.TimeLimitNs = kind.TimeLimitNs
		case *api.Order_Release:
			// Anything still here belongs to a hand-out that the server has given up.
			r.returnQueue()
			r.discard()
			r.current.interrupt(api.Outcome_OUTCOME_STOPPED, "")
			r.worker.dismiss(api.Outcome_OUTCOME_STOPPED, "")
			r.share = nil
		case *api.Order_Stop:
			if grace := order.GetGraceNs(); grace > 0 && r.share != nil {
				r.share.spec.GraceNs = min(r.share.spec.GetGraceNs(), grace)
			}
			if order.GetDiscard() {
				r.discard()
			}
			r.leave(api.Outcome_OUTCOME_STOPPED, "")
		}
	}
}

// discard has nothing saved of what is running.
func (r *runner) discard() {
	if r.current != nil {
		r.current.discarded = true
	}
	for i := 0; r.worker != nil && i < len(r.worker.sent); i++ {
		r.worker.sent[i].discard()
	}
}

func (r *runner) abort(tasks *api.Slice, discard bool) {
	if running := r.current; running != nil && tasks.Contains(running.task.GetBatch(), running.task.GetFirst()) {
		running.discarded = running.discarded || discard
		running.interrupt(api.Outcome_OUTCOME_STOPPED, "")
	}
	r.worker.abort(tasks, discard)
	// Returning the innocent too is simpler than cutting batches, and costs them nothing.
	if slices.ContainsFunc(r.queue, func(b *batch) bool { return b.GetTasks().GetBatch() == tasks.GetBatch() }) {
		r.returnQueue()
	}
}

// leave has the runner exit, and gives the running attempt this outcome.
func (r *runner) leave(outcome api.Outcome, why string) {
	r.leaving = true
	r.returnQueue()
	r.current.interrupt(outcome, why)
	r.worker.dismiss(outcome, why)
}

// returnQueue gives back every task that has not started. The last goes first, or the server would see the share pass to each heir.
func (r *runner) returnQueue() {
	queue := r.queue
	r.queue = nil
	for _, b := range slices.Backward(queue) {
		r.emit(&api.Event{Share: b.share.id(), Tasks: b.GetTasks(), Kind: &api.Event_Returned{Returned: true}})
	}
	if len(queue) > 0 {
		r.publish()
	}
}

// pop takes the first task of the queue. values begins with its listed values.
func (r *runner) pop() (b *batch, position int64, values []string) {
	b = r.queue[0]
	tasks := b.GetTasks()
	position, values = tasks.GetFirst(), b.Values
	b.Values = b.Values[int64(len(values))/tasks.Count:]
	tasks.First++
	if tasks.Count--; tasks.Count == 0 {
		r.queue = r.queue[1:]
	}
	return b, position, values
}

const publishHeirsEvery = 10 * time.Millisecond

// runNext runs the first task of the queue to its end.
func (r *runner) runNext() {
	open := r.queue[0].GetOpen()
	if open != nil && !cgroup.Roomy(r.share.confinement.GetCgroup(), open.GetSpec().GetNeeds().GetMemory()) {
		r.returnQueue() // a new share gets a runner with room
		return
	}
	b, position, values := r.pop()
	tasks := b.GetTasks()
	if open != nil {
		b.share = r.share.pass(open, r.node)
		r.share = b.share
	}
	a := r.newAttempt(b.share, &api.Slice{Batch: tasks.GetBatch(), First: position, Count: 1})
	r.current = a
	result := a.run(b, values)
	r.current = nil
	r.emit(a.event(&api.Event{Kind: &api.Event_Result{Result: result}}))

	outcome, heirs := result.GetOutcome(), len(r.queue) > 0 && r.queue[0].GetOpen() != nil
	if !heirs && (outcome == api.Outcome_OUTCOME_UNFIT || outcome == api.Outcome_OUTCOME_SETUP_FAILED || !result.Succeeded() && b.share.spec.GetMaxFailures() > 0) {
		r.returnQueue() // the server may not want any more of this job's run
	}
	// Quick tasks are reported a batch at a time, and heirs several at a time, which is what makes them cheap.
	if a.announced || tasks.Count == 0 && (!heirs || time.Since(r.publishedAt) >= publishHeirsEvery) {
		r.publish()
	}
}

// emit spools an event. A runner that cannot must end, and what it held is then lost.
func (r *runner) emit(event *api.Event) {
	if r.failure != nil {
		return
	}
	if err := r.spool.Append(event); err != nil {
		r.failure = fmt.Errorf("writing the spool: %w", err)
		r.leave(api.Outcome_OUTCOME_LOST, "")
	}
}

func (r *runner) noteShare() {
	if r.share != nil {
		r.emit(&api.Event{Share: r.share.id(), Kind: &api.Event_Opened{Opened: r.share.holding}})
	}
}

func (r *runner) full() bool { return r.spool.Size >= spool.Full }

// tidy empties the spool if the server has all of it. The agent then has nothing left to read, so it
// cannot be reading.
func (r *runner) tidy() {
	if r.stored == r.spool.Size && r.stored >= spool.Tidy && r.failure == nil {
		if r.failure = r.spool.Empty(); r.failure != nil {
			r.leave(api.Outcome_OUTCOME_LOST, "")
		}
		r.generation, r.stored = r.generation+1, 0
		r.noteShare()
		r.publish()
	}
}

// publish tells the agent where things stand.
func (r *runner) publish() {
	r.publishedAt = time.Now()
	status := &api.RunnerStatus{Written: &api.SpoolMark{Generation: r.generation, Offset: r.spool.Size}, Stored: r.stored}
	if r.share != nil {
		status.Holding = proto.CloneOf(r.share.holding)
		if a := r.current; a != nil && a.announced && a.share == r.share {
			status.Holding.Running = a.task
		} else if w := r.worker; w != nil && w.share == r.share && len(w.sent) > 0 && w.sent[0].announced {
			status.Holding.Running = w.sent[0].slice()
		}
	}
	r.line.send(status)
}
