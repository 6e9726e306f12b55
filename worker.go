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
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for _, step := range init {
		if err := step(ctx); err != nil {
			return err
		}
	}
	slots, _ := strconv.Atoi(os.Getenv(concurrencyVariable))
	slots = min(max(slots, 1), api.MaxCalls)
	// It has room for all that can be sent, so reading never waits, and a recall is seen at once.
	waiting := make(chan protocol.Frame, 2*api.MaxCalls)
	for range slots {
		go func() {
			var answer []byte
			for call := range waiting {
				// Each answer is written before the next call starts, so that a crash is laid on the right one.
				answer = appendAnswer(ctx, answer[:0], call)
				_, _ = output.Write(answer) // a runner that has gone also ends the input
			}
		}()
	}
	if _, err := fmt.Fprintln(output, protocol.Ready, slots, api.MaxCalls); err != nil {
		return err
	}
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

func appendAnswer(ctx context.Context, to []byte, call protocol.Frame) []byte {
	answer, err := invoke(ctx, call.Body)
	if err != nil {
		return protocol.Append(to, protocol.Error, call.A, bytes.ReplaceAll([]byte(err.Error()+"\n"), []byte{0}, []byte(`\0`)))
	}
	return protocol.Append(to, protocol.OK, call.A, answer)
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
