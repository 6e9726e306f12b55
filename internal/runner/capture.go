package runner

import (
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spool"
)

// capture keeps one stream of a child's output.
type capture struct {
	child  *child
	stream api.Stream
	pipe   [2]int
	// onlyEnd keeps just the last of the output, and sends none before the result.
	onlyEnd bool

	// sent bytes went out in chunks. pending ones follow them, and cut ones are beyond the limit.
	sent, cut int64
	pending   []byte
	flushedAt time.Time
}

func (c *capture) close() {
	if c != nil {
		_ = syscall.Close(c.pipe[0])
		_ = syscall.Close(c.pipe[1])
	}
}

// read takes what poll has found in the pipe.
func (c *capture) read(buffer []byte) {
	n, _ := syscall.Read(c.pipe[0], buffer) // it can only be interrupted, and poll will then find it again
	data := buffer[:max(n, 0)]
	if c.onlyEnd {
		c.pending = append(c.pending, data...)
		c.pending = c.pending[max(len(c.pending)-api.MaxTail, 0):]
		return
	}
	kept := min(int64(len(data)), c.child.share.spec.GetMaxOutput()-c.sent-int64(len(c.pending)))
	c.pending, c.cut = append(c.pending, data[:kept]...), c.cut+int64(len(data))-kept
	if len(c.pending)+len(buffer) > spool.MaxChunk {
		c.flush()
	}
}

// flushAt says when pending output should be sent. A line after a silence goes at once. A steady talker
// is gathered for longer the older it is, up to half a second, since each chunk costs a commit.
func (c *capture) flushAt() (time.Time, bool) {
	if c.flushedAt.IsZero() {
		return c.child.startedAt.Add(announceAfter), len(c.pending) > 0 && !c.onlyEnd
	}
	age := c.flushedAt.Sub(c.child.startedAt)
	return c.flushedAt.Add(min(max(age/100, announceAfter), 500*time.Millisecond)), len(c.pending) > 0
}

func (c *capture) flush() {
	c.child.announce()
	chunk := &api.Chunk{Stream: c.stream, Offset: c.sent, Data: c.pending}
	c.child.runner.emit(c.child.event(&api.Event{Kind: &api.Event_Chunk{Chunk: chunk}}))
	c.child.runner.publish()
	c.sent, c.pending, c.flushedAt = c.sent+int64(len(c.pending)), c.pending[:0], time.Now()
}

// finish returns the stream's description, or nil if nothing was written.
func (c *capture) finish() *api.Output {
	if len(c.pending) > api.MaxTail {
		c.flush()
	}
	if size := c.sent + int64(len(c.pending)); size > 0 {
		return &api.Output{Size: size, Cut: c.cut, Tail: c.pending}
	}
	return nil
}
