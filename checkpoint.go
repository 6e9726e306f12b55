package skep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/protocol"
	"github.com/skep/skep/internal/spec"
)

// ErrInterrupted says that a task must leave its node. Return it: the task is resumed from what it last saved.
var ErrInterrupted = errors.New("the task was interrupted, and resumes from its checkpoint")

// Checkpoint lets a job's calls or tasks be moved without losing what they have given to [Save].
func Checkpoint() Option { return With("checkpoint", "true") }

// interruption ends, with ErrInterrupted, when this process is asked for a checkpoint.
var interruption = sync.OnceValue(func() context.Context {
	if os.Getenv(protocol.CheckpointVariable) == "" {
		return context.Background()
	}
	ctx, interrupt := context.WithCancelCause(context.Background())
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, spec.Signal(os.Getenv(protocol.SignalVariable)))
	go func() {
		<-asked
		interrupt(ErrInterrupted)
	}()
	return ctx
})

// running is the call that a context belongs to. A command's has none.
type running struct {
	context.Context
	id       int64
	reported atomic.Bool
}

type runningKey struct{}

func (r *running) Value(key any) any {
	if key == (runningKey{}) {
		return r
	}
	return r.Context.Value(key)
}

func (r *running) progressFile() string {
	return fmt.Sprint(os.Getenv(protocol.ProgressVariable), ".", r.id)
}

// stateFile is "" where nothing is kept.
func stateFile(ctx context.Context) string {
	dir := os.Getenv(protocol.CheckpointVariable)
	if dir == "" {
		return ""
	}
	interruption()
	if call, ok := ctx.Value(runningKey{}).(*running); ok {
		dir = filepath.Join(dir, strconv.FormatInt(call.id, 10))
	}
	return filepath.Join(dir, "state.cbor")
}

// Restore returns what the call of ctx, or this command, last gave to [Save]. If there is nothing, it returns fresh.
func Restore[State any](ctx context.Context, fresh State) (State, error) {
	data, err := os.ReadFile(stateFile(ctx))
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, nil
	} else if err != nil {
		return fresh, err
	}
	return decode[State](data)
}

// Save replaces the checkpoint of the call of ctx, or of this command. If the task must leave its node, it then returns
// [ErrInterrupted]. Without the [Checkpoint] option it does nothing, so the same code runs anywhere.
func Save(ctx context.Context, state any) error {
	file := stateFile(ctx)
	if file == "" {
		return nil
	}
	data, err := encode(state)
	if err == nil {
		err = home.WriteFile(file, data)
	}
	if err != nil {
		return fmt.Errorf("saving a checkpoint: %w", err)
	}
	return context.Cause(interruption())
}

// Stopping says whether the task must leave its node, for one that saves only then. A call's context also ends.
func Stopping() bool { return interruption().Err() != nil }

// Progress has `skep status` show how much of the call of ctx, or of this command, is done, from 0 to 1.
func Progress(ctx context.Context, done float64, message string) {
	file := os.Getenv(protocol.ProgressVariable)
	if file == "" {
		return
	}
	if call, ok := ctx.Value(runningKey{}).(*running); ok {
		file = call.progressFile()
		call.reported.Store(true)
	}
	line := fmt.Appendf(nil, "%.2f%% %s\n", 100*min(max(done, 0), 1), strings.Join(strings.Fields(message), " "))
	_ = os.WriteFile(file, line, 0o600) // the work matters more than the news of it
}
