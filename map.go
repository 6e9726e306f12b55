package skep

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/skep/skep/internal/calls"
)

// A MapError says which calls of a map have no result. errors.Is and errors.As look at each of them.
type MapError struct {
	// Errors has an entry for each input, which is nil where the result is good.
	Errors []error
}

func (e *MapError) Error() string {
	failed := e.Unwrap()
	return fmt.Sprintf("%d of %d calls did not succeed; the first: %v", len(failed), len(e.Errors), failed[0])
}

// Unwrap returns the errors that there are.
func (e *MapError) Unwrap() (failed []error) {
	for _, err := range e.Errors {
		if err != nil {
			failed = append(failed, err)
		}
	}
	return failed
}

// runs holds the positions of a map's calls, as first and count, so that they can be cancelled together.
type runs [][2]int64

func (r *runs) add(position int64) {
	if n := len(*r); n > 0 && (*r)[n-1][0]+(*r)[n-1][1] == position {
		(*r)[n-1][1]++
	} else {
		*r = append(*r, [2]int64{position, 1})
	}
}

// Map calls the function on each input, and returns the results in the same order. A call that fails stops no
// other. If ctx ends, the calls that have not ended are cancelled. In both cases the error is a *MapError, and
// the results of the calls that succeeded are returned with it.
func (f *Function[In, Out]) Map(ctx context.Context, e *Executor, inputs []In) ([]Out, error) {
	outputs := make([]Out, len(inputs))
	var failed atomic.Bool
	errs := sync.OnceValue(func() []error { failed.Store(true); return make([]error, len(inputs)) })
	var unfinished sync.WaitGroup
	var added runs
	for i, in := range inputs {
		unfinished.Add(1)
		receive := func(result calls.Result) {
			defer unfinished.Done()
			var err error
			if outputs[i], err = outcome[Out](e.session.Job, result); err != nil {
				errs()[i] = err
			}
		}
		if position, err := f.add(ctx, e, in, receive); err != nil {
			receive(calls.Result{Err: err})
		} else {
			added.add(position)
		}
	}
	defer context.AfterFunc(ctx, func() {
		for _, run := range added {
			e.session.Cancel(run[0], run[1], context.Cause(ctx))
		}
	})()
	if unfinished.Wait(); failed.Load() {
		return outputs, &MapError{Errors: errs()}
	}
	return outputs, nil
}

// A stream takes inputs ahead of its consumer: at first a few, then one more for each result that is consumed,
// up to so many, or as many as would have so many bytes of results.
const (
	firstAhead    = 256
	maxAhead      = 32768
	maxAheadBytes = 256 << 20
)

// Stream is Map for inputs that may be endless. It yields a result or an error for each, in order, and takes
// inputs only a bounded way ahead, in a goroutine of its own. Leaving the loop, or the end of ctx, cancels the
// calls in flight. It ends after the error of ctx, or of an executor that has ended.
func (f *Function[In, Out]) Stream(ctx context.Context, e *Executor, inputs iter.Seq[In]) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		s := &stream{session: e.session, ahead: firstAhead}
		s.changed.L = &s.mu
		defer s.stop(ErrCancelled)
		defer cancel()
		defer context.AfterFunc(ctx, func() { s.stop(context.Cause(ctx)) })()
		go func() {
			for in := range inputs {
				next := s.reserve()
				if next == nil {
					break
				}
				if position, err := f.add(ctx, e, in, func(result calls.Result) { s.fill(next, result) }); err != nil {
					s.fill(next, calls.Result{Err: err})
				} else {
					s.place(next, position)
				}
			}
			if ctx.Err() != nil {
				s.stop(context.Cause(ctx)) // an input that ended for this reason is not complete
			}
			s.endInput()
		}()
		for result, ok := s.take(); ok; result, ok = s.take() {
			if !yield(outcome[Out](e.session.Job, result)) {
				return
			}
		}
	}
}

// stream is the calls between a producer and a consumer.
type stream struct {
	session *calls.Session

	mu      sync.Mutex
	changed sync.Cond
	slots   []*slot
	ahead   int
	// resultBytes is a moving average.
	resultBytes int
	inputEnded  bool
	// stopped is why no more will be taken. told is set once the consumer has heard that.
	stopped error
	told    bool
}

type slot struct {
	position       int64
	placed, filled bool
	result         calls.Result
}

// reserve waits for room, and returns nil if the stream was stopped.
func (s *stream) reserve() *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.stopped == nil && len(s.slots) >= s.ahead {
		s.changed.Wait()
	}
	if s.stopped != nil {
		return nil
	}
	s.slots = append(s.slots, &slot{})
	return s.slots[len(s.slots)-1]
}

func (s *stream) place(next *slot, position int64) {
	s.mu.Lock()
	next.position, next.placed = position, true
	stopped := s.stopped
	s.mu.Unlock()
	if stopped != nil {
		s.session.Cancel(position, 1, stopped)
	}
}

func (s *stream) fill(next *slot, result calls.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next.result, next.filled = result, true
	if len(s.slots) > 0 && s.slots[0] == next {
		s.changed.Broadcast()
	}
}

func (s *stream) endInput() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inputEnded = true
	s.changed.Broadcast()
}

// take returns the next result. A stream that was stopped gives those that are there in order, and then why.
func (s *stream) take() (calls.Result, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.told {
		switch {
		case len(s.slots) > 0 && s.slots[0].filled:
			result := s.slots[0].result
			s.slots[0], s.slots = nil, s.slots[1:]
			s.told = result.Err != nil && (errors.Is(result.Err, s.stopped) || errors.Is(result.Err, s.session.Err()))
			s.resultBytes += (len(result.Value) - s.resultBytes) / 8
			s.ahead = min(s.ahead+1, maxAhead, max(maxAheadBytes/max(s.resultBytes, 1), 16))
			s.changed.Broadcast()
			return result, true
		case s.stopped != nil:
			s.told = true
			return calls.Result{Err: s.stopped}, true
		case len(s.slots) == 0 && s.inputEnded:
			s.told = true
		default:
			s.changed.Wait()
		}
	}
	return calls.Result{}, false
}

func (s *stream) stop(cause error) {
	s.mu.Lock()
	var unfinished runs
	if s.stopped == nil {
		s.stopped = cause
		for _, next := range s.slots {
			if next.placed && !next.filled {
				unfinished.add(next.position)
			}
		}
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	for _, run := range unfinished {
		s.session.Cancel(run[0], run[1], cause)
	}
}
