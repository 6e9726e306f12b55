package runner

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/protocol"
	"github.com/skep/skep/internal/spool"
)

const (
	// gatherFor is how long an answer may wait for others to be reported with it, while more calls are running.
	gatherFor = 10 * time.Millisecond
	// recallAfter is how long a call may hold up those that were sent after it.
	recallAfter = 50 * time.Millisecond
	// abortAfter is how long a cancelled call may go on. Ending it costs its worker, so a quick one is let finish.
	abortAfter = 250 * time.Millisecond
	// maxGathered is the largest answer that is reported with others.
	maxGathered  = 64 << 10
	maxUnwritten = 256 << 10
)

// call is a task that was sent to the worker.
type call struct {
	id, batch, position int64
	// lastOfBatch is set if its answer lets the server send another batch.
	lastOfBatch bool
	// startedAt is when the worker was first free to start it.
	startedAt           time.Time
	announced, unwanted bool
	// saving is nil unless its job checkpoints.
	saving *saving
}

func (c *call) slice() *api.Slice { return &api.Slice{Batch: c.batch, First: c.position, Count: 1} }

// gathered is answers to consecutive calls that are not yet in the spool.
type gathered struct {
	tasks api.Slice
	// values is a Values, encoded.
	values    []byte
	startedAt time.Time
	runTime   time.Duration
	// since is when the oldest answer came that the agent has not been told of, and urgent is set if it
	// should be at once.
	since  time.Time
	urgent bool
}

// act does what is due.
func (w *worker) act(agenda *agenda) {
	r, thawed := w.runner, w.thawed
	frozen := w.freezeIf(w.share.holding.GetFrozen() && w.dismissedAt.IsZero(), agenda.now)
	for i := 0; w.thawed != thawed && i < len(w.running()); i++ {
		w.sent[i].startedAt = w.sent[i].startedAt.Add(w.thawed - thawed)
	}
	if w.slots == 0 || !w.dismissedAt.IsZero() || !w.exitedAt.IsZero() {
		w.returnQueue()
	} else {
		w.feed(agenda.now)
	}
	if g := &w.gathered; !g.since.IsZero() && (g.urgent || len(w.sent) == 0 || agenda.due(g.since.Add(gatherFor))) {
		w.flush()
		r.publish()
	}
	w.printed.act(agenda)
	if w.queued() && agenda.due(r.queue[0].receivedAt.Add(queuePatience)) {
		w.recall()
	}
	if r.full() {
		w.unheardAt = agenda.now
	}
	announced, limit := false, w.share.timeLimit()
	for i := range w.running() {
		c := &w.sent[i]
		if !c.announced && agenda.due(c.startedAt.Add(announceAfter)) {
			w.announce(c)
			announced = true
		}
		if c.announced && i == 0 {
			r.watchProgress(w.share, c.progressFile(), agenda)
		}
		if every := time.Duration(w.share.spec.GetCheckpointEveryNs()); every > 0 && agenda.due(cmp.Or(c.saving.lookedAt, c.startedAt).Add(every)) {
			w.saveCall(c)
			agenda.due(c.saving.lookedAt.Add(every))
		}
		if limit > 0 && !frozen && agenda.due(c.startedAt.Add(limit)) && agenda.due(w.unheardAt.Add(limit)) {
			w.blame(c.id, api.Outcome_OUTCOME_TIMED_OUT, pastLimit(limit))
		}
		if c.unwanted && agenda.due(c.startedAt.Add(abortAfter)) {
			w.blame(c.id, api.Outcome_OUTCOME_STOPPED, "")
		}
	}
	if announced {
		r.publish()
	}
	// The newest running call is the last to have started, so since then no slot has been free.
	if running := w.running(); len(running) == w.slots && w.slots > 0 && (len(w.sent) > w.slots || w.queued()) &&
		agenda.due(running[w.slots-1].startedAt.Add(recallAfter)) {
		w.recall()
	}
}

// feed sends as many calls as the worker takes.
func (w *worker) feed(now time.Time) {
	r, room := w.runner, w.slots+w.ahead
	if w.recalled {
		room = w.slots
	}
	var input []byte
	for w.queued() && len(w.sent) < room && len(w.unwritten) < maxUnwritten && !r.full() {
		b, position, values := r.pop()
		c := call{id: w.lastID + 1, batch: b.GetTasks().GetBatch(), position: position, lastOfBatch: b.GetTasks().GetCount() == 0}
		if err := w.layCall(&c, b); err != nil {
			result := failToStart(api.Outcome_OUTCOME_NOT_STARTED, err)
			r.emit(&api.Event{Share: w.share.id(), Tasks: c.slice(), Kind: &api.Event_Result{Result: result}})
			r.publish()
			continue
		}
		if len(w.sent) < w.slots {
			c.startedAt = now
		}
		input = w.share.command.AppendInput(input[:0], position, values)
		w.lastID, w.sent, w.unwritten = c.id, append(w.sent, c), protocol.Append(w.unwritten, protocol.Call, c.id, input)
	}
	w.write()
}

// write never waits, since the worker may be waiting for its answers to be read.
func (w *worker) write() {
	if len(w.unwritten) > 0 {
		n, _ := syscall.Write(w.calls[1], w.unwritten) // the pipe can only be full
		w.unwritten = append(w.unwritten[:0], w.unwritten[max(n, 0):]...)
	}
}

// recall gives back the tasks that wait here, and asks the worker for those that wait there.
func (w *worker) recall() {
	w.returnQueue()
	if !w.recalled && len(w.sent) > w.slots && w.dismissedAt.IsZero() {
		w.recalled, w.everRecalled, w.unwritten = true, true, append(w.unwritten, protocol.Recall+"\n"...)
		w.write()
	}
}

func (w *worker) announce(c *call) {
	if !c.announced {
		c.announced = true
		p, _ := process.Find(w.pid)
		started := &api.Started{Pid: int32(w.pid), Clock: c.startedAt.UnixNano(), Memory: p.Memory}
		w.flush()
		w.runner.emit(&api.Event{Share: w.share.id(), Tasks: c.slice(), Kind: &api.Event_Started{Started: started}})
	}
}

// answer takes the worker's word on one call.
func (w *worker) answer(frame protocol.Frame, now time.Time) error {
	i := slices.IndexFunc(w.sent, func(c call) bool { return c.id == frame.A })
	if i < 0 {
		return fmt.Errorf("it answered call %d, which it does not have", frame.A)
	}
	if frame.Word == protocol.Skip && !w.everRecalled {
		return fmt.Errorf("it skipped call %d without a recall", frame.A)
	}
	// An error from a worker that is being ended is more likely about that than about the item.
	if frame.Word == protocol.Error && !w.dismissedAt.IsZero() {
		return nil
	}
	c := w.sent[i]
	copy(w.sent[1:], w.sent[:i]) // it is at or near the front
	if w.sent = w.sent[1:]; i < w.slots && len(w.sent) >= w.slots {
		w.sent[w.slots-1].startedAt = now
	}
	if c.startedAt.IsZero() {
		c.startedAt = now
	}
	g := &w.gathered
	if g.since.IsZero() {
		g.since = now
	}
	g.urgent = g.urgent || c.lastOfBatch || c.announced
	w.recalled = w.recalled && frame.Word == protocol.Skip
	switch {
	case frame.Word == protocol.Skip:
		w.gather(&c, nil, now)
	case frame.Word == protocol.OK && len(frame.Body) <= maxGathered:
		w.gather(&c, frame.Body, now)
	default:
		if frame.Word == protocol.Error {
			w.saveCall(&c) // for a retry
		}
		w.report(&c, frame, now)
	}
	w.clearCall(&c)
	return nil
}

// gather adds to the run that is being gathered, or starts another. A nil answer is a call that was skipped.
func (w *worker) gather(c *call, answer []byte, now time.Time) {
	g := &w.gathered
	if g.tasks.Batch != c.batch || g.tasks.First+g.tasks.Count != c.position || (answer == nil) != (len(g.values) == 0) ||
		len(g.values)+len(answer) > spool.MaxChunk-16 {
		w.spool()
	}
	if g.tasks.Count == 0 {
		g.tasks.Batch, g.tasks.First, g.startedAt = c.batch, c.position, c.startedAt
	}
	if g.tasks.Count++; answer != nil {
		const valuesField = 1
		g.values = protowire.AppendBytes(protowire.AppendTag(g.values, valuesField, protowire.BytesType), answer)
		g.runTime += now.Sub(c.startedAt)
	}
}

// spool writes what was gathered.
func (w *worker) spool() {
	g := &w.gathered
	if g.tasks.Count == 0 {
		return
	}
	event := &api.Event{Share: w.share.id(), Tasks: &g.tasks, Kind: &api.Event_Returned{Returned: true}}
	if len(g.values) > 0 {
		event.Kind = &api.Event_Answers{Answers: &api.Answers{Values: &api.Chunk{Data: g.values}, Clock: g.startedAt.UnixNano(), RunTimeNs: int64(g.runTime)}}
	}
	w.runner.emit(event)
	g.tasks.Count, g.values, g.runTime = 0, g.values[:0], 0
}

// flush is spool for a caller that then publishes.
func (w *worker) flush() {
	w.spool()
	w.gathered.since, w.gathered.urgent = time.Time{}, false
}

// report records an error, or a large answer, as a command's result would be. An error's message is its
// standard error, and whatever follows a NUL in it is its standard output, for the caller's SDK.
func (w *worker) report(c *call, frame protocol.Frame, now time.Time) {
	result := &api.Attempt{Outcome: api.Outcome_OUTCOME_EXITED, StartedAt: c.startedAt.UnixNano(), RunTimeNs: int64(now.Sub(c.startedAt))}
	stdout, stderr := frame.Body, []byte(nil)
	if frame.Word == protocol.Error {
		stderr, stdout, _ = bytes.Cut(frame.Body, []byte{0})
		if len(stderr) > 0 && !bytes.HasSuffix(stderr, []byte("\n")) {
			stderr = append(slices.Clip(stderr), '\n')
		}
		result.Outcome, result.ExitCode, result.Error = api.Outcome_OUTCOME_RAISED, 1, "it raised an error"
	}
	keep := func(stream api.Stream, data []byte) *api.Output {
		output := capture{stream: stream, limit: int64(len(data)), send: func(chunk *api.Chunk) {
			w.announce(c)
			w.runner.emit(&api.Event{Share: w.share.id(), Tasks: c.slice(), Kind: &api.Event_Chunk{Chunk: chunk}})
		}}
		output.write(data)
		return output.finish()
	}
	result.Stdout, result.Stderr = keep(api.Stream_STREAM_STDOUT, stdout), keep(api.Stream_STREAM_STDERR, stderr)
	w.runner.emit(&api.Event{Share: w.share.id(), Tasks: c.slice(), Kind: &api.Event_Result{Result: result}})
	w.gathered.since, w.gathered.urgent = now, true
}
