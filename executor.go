package skep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/skep/skep/internal/calls"
	"github.com/skep/skep/internal/spec"
)

// An Executor is one open job, whose workers are copies of this program. It is safe for concurrent use.
type Executor struct {
	session *calls.Session
	job     *Job
}

// NewExecutor ships this program and opens a job for it. Only nodes of the same platform are used. When ctx
// ends, so does all the executor's work.
func NewExecutor(ctx context.Context, options ...Option) (*Executor, error) {
	if !served.Load() {
		return nil, errors.New("skep: call skep.Serve at the start of main, or each worker would run main instead of calls")
	}
	draft, err := newDraft(options)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	job, name := draft.Spec(), ".skep/"+filepath.Base(program)
	job.Platform, job.Name = runtime.GOOS+"/"+runtime.GOARCH, cmp.Or(job.GetName(), filepath.Base(program))
	request, parcel, err := calls.Prepare(draft, []string{"$" + spec.ShippedVariable + "/" + name})
	if err != nil {
		return nil, err
	}
	if runtime.GOOS == "linux" {
		program = "/proc/self/exe" // the file may have been rebuilt since
	}
	if err := parcel.Add(program, name); err != nil {
		return nil, fmt.Errorf("shipping this program: %w", err)
	}
	c, err := connect(ctx, true)
	if err != nil {
		return nil, err
	}
	session, err := calls.Open(ctx, c, request, parcel, nil)
	if err != nil {
		return nil, plain(err)
	}
	return &Executor{session: session, job: &Job{ID: session.Job, client: c}}, nil
}

// Job returns the executor's job.
func (e *Executor) Job() *Job { return e.job }

// Close takes no more calls, and waits for those that it has. Its error is about the job as a whole, which
// was then ended early; each call has its own. The job stays on the cluster until it is removed.
func (e *Executor) Close() error {
	e.session.Close()
	defer e.job.client.Close()
	return plain(e.session.Wait())
}
