package skep

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/skep/skep/internal/calls"
)

// A Function can be called on a cluster.
type Function[In, Out any] struct {
	remote calls.Function
}

// Register makes a function known under a name that is unique in the program. It must be called in workers
// too, so do it in the declaration of a package's variable.
//
// Arguments and results are copied much as encoding/json would: only exported fields travel. A function may
// run again if its worker or node is lost.
func Register[In, Out any](name string, function func(context.Context, In) (Out, error)) *Function[In, Out] {
	var run handler = func(ctx context.Context, argument []byte) ([]byte, error) {
		in, err := decode[In](argument)
		if err != nil {
			return nil, fmt.Errorf("decoding the argument: %w", err)
		}
		out, err := function(ctx, in)
		if err != nil {
			return nil, err
		}
		return encode(out)
	}
	if _, taken := handlers.LoadOrStore(name, run); taken {
		panic(fmt.Sprintf("skep: two functions are registered as %q", name))
	}
	return &Function[In, Out]{remote: calls.NewFunction([]byte(name))}
}

// A CallError is a call that was made and failed.
type CallError struct {
	// Job and Index name the task, as in `skep status JOB.INDEX`.
	Job, Index int64
	// Returned is set if Message is that of the function's error or panic. Otherwise the call timed out, or
	// kept taking its worker or node down.
	Returned bool
	Message  string
}

func (e *CallError) Error() string { return fmt.Sprintf("task %d.%d: %s", e.Job, e.Index, e.Message) }

// outcome turns a result into what the caller gets.
func outcome[Out any](job int64, result calls.Result) (out Out, err error) {
	if failure, ok := errors.AsType[*calls.Failure](result.Err); ok {
		return out, &CallError{Job: job, Index: result.Position + 1, Returned: failure.Raised, Message: strings.TrimSuffix(failure.Message, "\n")}
	} else if result.Err != nil {
		return out, plain(result.Err)
	}
	return decode[Out]([]byte(result.Value))
}

// add starts a call.
func (f *Function[In, Out]) add(ctx context.Context, e *Executor, in In, receive func(calls.Result)) (int64, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	argument, err := encode(in)
	if err != nil {
		return 0, fmt.Errorf("encoding the argument: %w", err)
	}
	position, err := e.session.Add(ctx, f.remote, argument, receive)
	return position, plain(err)
}

// A Future is a call that may not have ended.
type Future[Out any] struct {
	session  *calls.Session
	position int64
	done     chan struct{}
	result   calls.Result
}

// Submit starts a call. It waits only while earlier calls have yet to be sent. If ctx ends before the call
// does, the call is cancelled. Any error comes from the future.
func (f *Function[In, Out]) Submit(ctx context.Context, e *Executor, in In) *Future[Out] {
	future := &Future[Out]{session: e.session, position: -1, done: make(chan struct{})}
	// The call may end before its position is known here, and so before there is anything to stop.
	stop := make(chan func() bool, 1)
	position, err := f.add(ctx, e, in, func(result calls.Result) {
		future.result = result
		close(future.done)
		(<-stop)()
	})
	if err != nil {
		future.result.Err = err
		close(future.done)
		return future
	}
	future.position = position
	stop <- context.AfterFunc(ctx, func() { e.session.Cancel(position, 1, context.Cause(ctx)) })
	return future
}

// Done is closed when the call has ended.
func (f *Future[Out]) Done() <-chan struct{} { return f.done }

// Wait returns the call's result. If ctx ends first the call goes on, and can be waited for again.
func (f *Future[Out]) Wait(ctx context.Context) (out Out, err error) {
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	select {
	case <-f.done:
		return outcome[Out](f.session.Job, f.result)
	default:
		return out, context.Cause(ctx)
	}
}

// Cancel ends the call with ErrCancelled, unless it has already ended.
func (f *Future[Out]) Cancel() { f.session.Cancel(f.position, 1, ErrCancelled) }
