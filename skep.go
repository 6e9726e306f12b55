// Package skep runs Go functions and commands on a skep cluster.
//
// A program registers its functions, and calls [Serve] first thing in main. An [Executor] ships the program
// itself to the nodes, where it runs as a warm worker:
//
//	var square = skep.Register("square", func(_ context.Context, x int) (int, error) { return x * x, nil })
//
//	func main() {
//		skep.Serve()
//		ctx := context.Background()
//		pool, err := skep.NewExecutor(ctx)
//		...
//		defer pool.Close()
//		squares, err := square.Map(ctx, pool, []int{1, 2, 3})
//	}
//
// The cluster is the one that the skep command would use. If that is this machine's and is not running, the
// skep program starts it.
package skep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/skep/skep/internal/calls"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/spec"
)

// ErrCancelled is the error of work that was cancelled, other than by a context.
var ErrCancelled = calls.ErrCancelled

// ErrClosed is the error of a call that was submitted to an executor after Close.
var ErrClosed = calls.ErrClosed

// An Option says something about a job. None is needed.
type Option func(*spec.Draft) error

// With gives any job option, by its flag's name and as it would be typed: With("mem", "4G").
func With(name, value string) Option {
	return func(draft *spec.Draft) error { return draft.Set(name, value) }
}

// Name names the job. By default it is named after the program.
func Name(name string) Option { return With("name", name) }

// CPUs is how many each worker or task gets. The default is 1.
func CPUs(cpus float64) Option { return With("cpus", strconv.FormatFloat(cpus, 'f', -1, 64)) }

// Retries is how often a call or task that fails is tried again. The default is never.
func Retries(retries int) Option { return With("retries", strconv.Itoa(retries)) }

// TimeLimit bounds each attempt of a call or task.
func TimeLimit(limit time.Duration) Option { return With("time", limit.String()) }

// Concurrency is how many calls each worker runs at a time. The default is 1.
func Concurrency(calls int) Option { return With("env", concurrencyVariable+"="+strconv.Itoa(calls)) }

func newDraft(options []Option) (*spec.Draft, error) {
	draft := spec.NewDraft()
	for _, option := range options {
		if err := option(draft); err != nil {
			return nil, err
		}
	}
	return draft, nil
}

// connect finds the cluster. Starting one is left to the skep program, so that this package links no server.
func connect(ctx context.Context, start bool) (*client.Client, error) {
	target, err := client.Find(func(h home.Home) error {
		_, serving := home.Holder(h.ServerDir())
		program, err := exec.LookPath(cmp.Or(os.Getenv("SKEP_PROGRAM"), "skep"))
		if !start || serving && err != nil {
			return nil //nolint:nilerr // a running cluster needs no program
		} else if err != nil {
			return fmt.Errorf("no cluster is running, and the skep program, which starts one, was not found: %w", err)
		}
		said, err := exec.CommandContext(ctx, program, "ensure").CombinedOutput()
		if err != nil {
			return errors.New(cmp.Or(strings.TrimPrefix(strings.TrimSpace(string(said)), "skep: "), err.Error()))
		}
		_, _ = os.Stderr.Write(said) // it says so if it started one
		return nil
	})
	if err != nil {
		return nil, err
	}
	c := client.New(target, false)
	c.Notify = func(message string) { fmt.Fprintln(os.Stderr, "skep:", message) }
	return c, nil
}

// plain takes the API's codes out of an error's text.
func plain(err error) error {
	if err != nil && client.Answered(err) {
		return errors.New(client.Message(err))
	}
	return err
}
