package skep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/calls"
	"github.com/skep/skep/internal/protocol"
)

const concurrencyVariable = "SKEP_CONCURRENCY"

// handler runs a registered function on an encoded argument.
type handler func(context.Context, []byte) ([]byte, error)

var (
	handlers sync.Map
	// served shows that this program would act as a worker if it were started as one.
	served atomic.Bool
)

// Serve returns at once, unless this process is a worker. Then it calls each init, answers calls until it is
// no longer needed, and exits. Call it at the start of main, or of TestMain, after all functions are registered.
//
// init is for what each worker does once, such as loading a model. If it keeps failing, so does the job.
func Serve(init ...func(context.Context) error) {
	served.Store(true)
	if os.Getenv(protocol.Variable) == "" {
		return
	}
	// What the functions start is no worker, and must not hold the pipes.
	_ = os.Unsetenv(protocol.Variable)
	syscall.CloseOnExec(protocol.CallsFD)
	syscall.CloseOnExec(protocol.AnswersFD)
	if err := work(init, os.NewFile(protocol.CallsFD, "calls"), os.NewFile(protocol.AnswersFD, "answers")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func work(init []func(context.Context) error, input io.Reader, output io.Writer) error {
	for _, step := range init {
		if err := step(context.Background()); err != nil {
			return err
		}
	}
	slots, _ := strconv.Atoi(os.Getenv(concurrencyVariable))
	slots = min(max(slots, 1), api.MaxCalls)
	// It has room for all that can be sent, so reading never waits, and a recall is seen at once.
	waiting := make(chan protocol.Frame, 2*api.MaxCalls)
	ctx := interruption()
	if _, err := fmt.Fprintln(output, protocol.Ready, slots, api.MaxCalls); err != nil {
		return err
	}
	var answering sync.WaitGroup
	for range slots {
		answering.Go(func() { answerAll(ctx, waiting, output) })
	}
	ended := make(chan error, 2)
	go func() {
		err := readCalls(input, waiting, output)
		if skipAll(waiting); err != nil || os.Getenv(protocol.CheckpointVariable) == "" {
			ended <- err
		}
		close(waiting) // otherwise running calls have their grace period, in which to save
	}()
	go func() {
		answering.Wait()
		ended <- nil
	}()
	return <-ended
}

func readCalls(input io.Reader, waiting chan protocol.Frame, output io.Writer) error {
	parser := &protocol.Parser{Words: map[string]bool{protocol.Call: true, protocol.Recall: false}, MaxBody: math.MaxInt32}
	for {
		frame, err := parser.Read(input)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case frame.Word == protocol.Call:
			frame.Body = bytes.Clone(frame.Body)
			waiting <- frame
		default:
			_, _ = output.Write(skipAll(waiting))
		}
	}
}

func skipAll(waiting <-chan protocol.Frame) (skips []byte) {
	for {
		select {
		case call := <-waiting:
			skips = fmt.Appendln(skips, protocol.Skip, call.A)
		default:
			return skips
		}
	}
}

// answerAll runs calls until there are no more, or ctx ends. One that was interrupted has no answer, and is resumed.
func answerAll(ctx context.Context, waiting <-chan protocol.Frame, output io.Writer) {
	var frame []byte
	for call := range waiting {
		this := &running{Context: ctx, id: call.A}
		answer, err := invoke(this, call.Body)
		if this.reported.Load() {
			_ = os.Remove(this.progressFile()) // it may not have been written
		}
		switch {
		case err == nil:
			frame = protocol.Append(frame[:0], protocol.OK, call.A, answer)
		case ctx.Err() != nil:
			return
		default:
			frame = protocol.Append(frame[:0], protocol.Error, call.A, bytes.ReplaceAll([]byte(err.Error()+"\n"), []byte{0}, []byte(`\0`)))
		}
		// Each answer is written before the next call starts, so that a crash is laid on the right one.
		if _, _ = output.Write(frame); ctx.Err() != nil { // a runner that has gone also ends the input
			return
		}
	}
}

func invoke(ctx context.Context, item []byte) (answer []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n\n%s", cause, debug.Stack())
		}
	}()
	name, argument, err := calls.Split(item)
	if err != nil {
		return nil, err
	}
	found, _ := handlers.Load(string(name))
	run, ok := found.(handler)
	if !ok {
		return nil, fmt.Errorf("the worker has no function %q; register it before skep.Serve is called", name)
	}
	return run(ctx, argument)
}
