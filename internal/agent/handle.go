package agent

import (
	"bufio"
	"cmp"
	"net"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/spool"
)

// handle is what the agent has of a runner. It outlasts the process until the server has
// stored all that it left.
type handle struct {
	id    string
	spool *os.File
	conn  net.Conn
	// outbox is closed and nil once the connection is.
	outbox chan *api.Instruction

	// record is what a successor must know of it. An adopted runner has no recordFile, since its record is final.
	record     *api.RunnerRecord
	recordFile *os.File
	// login is nil until its first share makes it that user's for good. limits are those of its cgroup.
	login  *api.Login
	user   string
	limits cgroup.Limits
	// discarded is set once nothing of its share is wanted. heldBack is while its output waits for room on the server.
	discarded, heldBack bool
	// A spent runner gets no further share.
	spent bool

	// holding is nil while it is idle, since idleSince.
	holding   *api.Holding
	idleSince time.Time
	grace     time.Duration
	// commands is set if its share is known to have no worker.
	commands bool
	// orders wait for the next flush.
	orders []*api.Order
	supply

	// These are offsets in the spool of this generation: told <= stored <= sent <= written. told is
	// what the runner knows of stored.
	generation, told, stored, sent, written int64

	// A stopping runner was told to exit. A dead one has, and a gone one has left no process either.
	stopping, dead, gone bool
	// refused returns the batches that came too late for it.
	refused []*api.Event
	endSent bool

	// processes were under it in the last sample, and stops counts the samples in a row that found it stopped.
	processes []process.Process
	stops     int
	// sampled is the attempt whose memory and peak memory these are.
	sampled      *api.Slice
	memory, peak int64
}

func (r *handle) pid() int { return int(r.record.GetPid()) }

// outboxSize is far more than a share is ever sent between two of its reports.
const outboxSize = 256

// statusFormat keeps what a runner says from making a heartbeat large.
var statusFormat = protodelim.UnmarshalOptions{UnmarshalOptions: proto.UnmarshalOptions{DiscardUnknown: true}}

// connect starts the runner's goroutines. reader may already have been used on conn.
func (a *agent) connect(r *handle, conn net.Conn, reader *bufio.Reader) {
	outbox := make(chan *api.Instruction, outboxSize)
	r.conn, r.outbox = conn, outbox
	go func() {
		buffer := bufio.NewWriter(conn)
		for instruction := range outbox {
			// A failure shows on the reading side.
			_, _ = protodelim.MarshalTo(buffer, instruction)
			_ = buffer.Flush()
		}
	}()
	go func() {
		for {
			status := &api.RunnerStatus{}
			if statusFormat.UnmarshalFrom(reader, status) != nil {
				a.post(func() { a.bury(r, true) })
				return
			}
			a.post(func() { r.update(status) })
		}
	}()
}

func (r *handle) disconnect() {
	if r.outbox != nil {
		close(r.outbox)
		r.outbox = nil
		_ = r.conn.Close()
	}
}

func (r *handle) update(status *api.RunnerStatus) {
	if generation := status.GetWritten().GetGeneration(); generation != r.generation {
		r.generation, r.told, r.stored, r.sent = generation, 0, 0, 0
	}
	r.written = status.GetWritten().GetOffset()
	if r.holding != nil && r.holding.GetShare() == status.GetHolding().GetShare() {
		r.holding.Job = status.GetHolding().GetJob() // the server checks it against what was in this share
		r.holding.Running, r.holding.Progress = status.GetHolding().GetRunning(), status.GetHolding().GetProgress()
		if done := r.holding.GetProgress().GetDone(); proto.Size(r.holding.GetProgress()) > 2*spec.MaxNameBytes || !(done >= 0 && done <= 1) {
			r.holding.Progress = nil
		}
	}
}

// describe returns the runner's share for a heartbeat.
func (r *handle) describe() *api.Holding {
	holding := proto.CloneOf(r.holding)
	if r.sampled != nil && proto.Equal(r.sampled, holding.GetRunning()) {
		holding.Memory = r.memory
	}
	return holding
}

// flush sends the runner its orders. News of what is stored rides with them, and goes alone only when it
// lets the runner empty its spool.
func (r *handle) flush(patience int64) {
	if r.outbox == nil || len(r.orders) == 0 && (r.stored == r.told || r.stored < max(r.written, spool.Tidy)) {
		return
	}
	instruction := &api.Instruction{Orders: r.orders, PatienceNs: patience, Stored: &api.SpoolMark{Generation: r.generation, Offset: r.stored}}
	r.orders, r.told = nil, r.stored
	r.instruct(instruction)
}

func (r *handle) instruct(instruction *api.Instruction) {
	if r.outbox == nil {
		return
	}
	select {
	case r.outbox <- instruction:
	default:
		r.disconnect() // it is frozen, and will be buried
	}
}

// stop has the runner end its task and exit.
func (r *handle) stop() { r.stopWithin(0, false) }

// stopWithin is stop with a bound on the grace period, unless that is 0. With discard, nothing is saved.
func (r *handle) stopWithin(grace int64, discard bool) {
	if !r.stopping {
		r.stopping = true
		r.refuseHeld()
		if grace > 0 {
			r.grace = min(r.grace, time.Duration(grace))
		}
		r.orders = append(r.orders, &api.Order{Kind: &api.Order_Stop{Stop: true}, GraceNs: grace, Discard: discard})
		r.flush(0)
	}
}

// bury ends whatever a runner that is no longer heard from has left, itself included. observed says whether
// this agent has seen it alive.
func (a *agent) bury(r *handle, observed bool) {
	r.dead = true
	r.refuseHeld()
	r.disconnect()
	a.unlistIdle(r)
	t, grace := trail{id: r.id, record: proto.CloneOf(r.record), known: r.processes}, cmp.Or(r.grace, spec.DefaultGrace)
	if observed {
		t.session = r.pid()
	}
	go func() {
		t.end(grace)
		if tree := cgroup.Child(t.record.GetCgroup(), ".."); tree.GetMemory() != a.tree.GetMemory() {
			cgroup.Prune(tree) // that of an earlier agent, which was started elsewhere
		}
		a.post(func() { a.buried(r) })
	}()
}

func (a *agent) buried(r *handle) {
	r.gone = true
	if r.holding == nil {
		a.forget(r)
		return
	}
	r.holding.Running = nil
	if info, err := r.spool.Stat(); err == nil {
		r.written = info.Size()
	}
	// It may have emptied its spool without living to say so. That takes all of it to have been stored,
	// and then sending whatever is there again is harmless.
	if r.told > 0 && r.told == r.sent {
		r.stored, r.sent = 0, 0
	}
}
