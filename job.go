package skep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/calls"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/ship"
)

// A Job is a job on the cluster.
type Job struct {
	ID     int64
	client *client.Client
}

// Submit submits a command job, as `skep submit` would, and returns once it is on disk. The job is then the
// cluster's, and outlives ctx and this program. command may be empty if an option gives a shell line.
func Submit(ctx context.Context, command []string, options ...Option) (*Job, error) {
	draft, err := newDraft(options)
	if err != nil {
		return nil, err
	}
	draft.SetCommand(command)
	request, _, err := draft.Request(os.Stdin)
	if err != nil {
		return nil, err
	}
	parcels, err := ship.Gather(request.GetSpec())
	if err != nil {
		return nil, err
	}
	c, err := connect(ctx, true)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	id, err := ship.Submit(ctx, c, request, parcels, nil)
	if err != nil {
		return nil, plain(err)
	}
	return &Job{ID: id, client: c}, nil
}

// Run submits a command job, writes its standard output to out, and waits for it. If ctx ends first, the job
// is cancelled.
func Run(ctx context.Context, out io.Writer, command []string, options ...Option) error {
	job, err := Submit(ctx, command, options...)
	if err != nil {
		return err
	}
	defer job.client.Close()
	if err := job.Output(ctx, out); err != nil {
		return errors.Join(err, job.Cancel(context.WithoutCancel(ctx)))
	}
	return job.Wait(ctx)
}

// Attach returns the job with a number, which any program may have submitted.
func Attach(ctx context.Context, id int64) (*Job, error) {
	c, err := connect(ctx, false)
	if err != nil {
		return nil, err
	}
	job := &Job{ID: id, client: c}
	if _, err := job.Status(ctx); err != nil {
		return nil, err
	}
	return job, nil
}

// Status returns the job as it is now.
func (j *Job) Status(ctx context.Context) (*api.Job, error) {
	job, err := client.Call(ctx, j.client, j.client.GetJob, &api.GetJobRequest{Job: j.ID})
	return job, plain(err)
}

// Wait returns when the job has ended, with an error unless every task succeeded.
func (j *Job) Wait(ctx context.Context) error {
	job, err := j.client.Await(ctx, j.ID)
	if err != nil || job.GetState() == api.State_STATE_SUCCEEDED {
		return plain(err)
	}
	if err := calls.Ended(job); err != nil {
		return err
	}
	if failed := job.GetCounts().GetFailed(); failed > 0 {
		return fmt.Errorf("job %d failed in %d of %d tasks; `skep status %[1]d` shows why", j.ID, failed, job.GetTotal())
	}
	return fmt.Errorf("some tasks of job %d were %w", j.ID, ErrCancelled)
}

// Output writes the standard output of each task's final attempt, in task order, as the tasks end. Output that
// was cut is an error.
func (j *Job) Output(ctx context.Context, out io.Writer) error {
	var cut error
	request := &api.ReadOutputRequest{Job: j.ID, Stream: api.Stream_STREAM_STDOUT, Follow: true}
	_, err := j.client.FollowOutput(ctx, request, func(pieces []*api.Piece) error {
		for _, piece := range pieces {
			if piece.GetCut() > 0 {
				cut = fmt.Errorf("the output of task %d.%d was cut at max-output", j.ID, piece.GetIndex())
			}
			if _, err := out.Write(piece.GetData()); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(plain(err), cut)
}

// Cancel ends the job early. Tasks that had ended keep their results.
func (j *Job) Cancel(ctx context.Context) error {
	_, err := client.Call(ctx, j.client, j.client.Cancel, &api.CancelRequest{Job: j.ID})
	return plain(err)
}

// Stop is Cancel, but keeps the job's checkpoints and the files of its running tasks.
func (j *Job) Stop(ctx context.Context) error {
	_, err := client.Call(ctx, j.client, j.client.Cancel, &api.CancelRequest{Job: j.ID, Keep: true})
	return plain(err)
}

// Pause holds the job. Running tasks checkpoint if they can, and are otherwise frozen in place.
func (j *Job) Pause(ctx context.Context) error { return j.pause(ctx, api.Pause_PAUSE_NOW) }

// Resume undoes Pause.
func (j *Job) Resume(ctx context.Context) error { return j.pause(ctx, api.Pause_PAUSE_NONE) }

func (j *Job) pause(ctx context.Context, how api.Pause) error {
	_, err := client.Call(ctx, j.client, j.client.Pause, &api.PauseRequest{Job: j.ID, Pause: how})
	return plain(err)
}

// Fetch downloads into a folder the files that the option "collect" brought back.
func (j *Job) Fetch(ctx context.Context, dir string) error {
	_, _, err := j.client.Download(ctx, &api.ReadFilesRequest{Job: j.ID}, dir)
	return plain(err)
}

// Remove cancels the job if need be, and deletes it with its results.
func (j *Job) Remove(ctx context.Context) error {
	_, err := client.Call(ctx, j.client, j.client.Remove, &api.GetJobRequest{Job: j.ID})
	return plain(err)
}

// Results yields the result or error of each call of an executor's job, in the order of submission, waiting for
// those that have not ended. It is how another run of a program picks up where one died. It ends after the calls
// that the job had when it began, and all must be of functions with the same type of result.
func Results[Out any](ctx context.Context, job *Job) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		status, err := job.Status(ctx)
		if err == nil && !status.GetSpec().GetOpen() {
			err = fmt.Errorf("job %d is not an executor's; Output has its results", job.ID)
		}
		if err == nil {
			err = plain(calls.InOrder(ctx, job.client, status, func(result calls.Result) bool { return yield(outcome[Out](job.ID, result)) }))
		}
		if err != nil {
			yield(*new(Out), err)
		}
	}
}
