package calls

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
)

// Result is how a call ended.
type Result struct {
	Position int64
	// Value is the answer, unless Err is set.
	Value string
	Err   error
}

// ErrCancelled is for a call that was cancelled by someone else.
var ErrCancelled = errors.New("cancelled")

// Failure is a call that was made and did not succeed.
type Failure struct {
	// Raised is set if the function itself failed, rather than its worker or node.
	Raised  bool
	Message string
	// Data is whatever the worker added for its SDK.
	Data string
}

func (f *Failure) Error() string { return f.Message }

// maxFetches bounds the large results that are on their way at once.
const maxFetches = 8

// Follow hands over a job's results after a sequence, which it keeps up to date, and returns the job once it
// has ended. deliver gets them by runs, and from several goroutines: a large one is fetched apart, so that it
// delays no other.
func Follow(ctx context.Context, c *client.Client, id int64, after *int64, deliver func(first, count int64, result func(position int64) Result), flush func()) (job *api.Job, err error) {
	if flush == nil {
		flush = func() {}
	}
	fetches, fetching := errgroup.WithContext(ctx)
	fetches.SetLimit(maxFetches)
	request := &api.ReadResultsRequest{Job: id, After: *after}
	err = client.Follow(fetching, c, c.ReadResults, request, func(message *api.ReadResultsResponse) error {
		for _, run := range message.GetResults() {
			attempt, first := run.GetAttempt(), run.GetFirst()
			one := func(stdout, stderr string) {
				deliver(first, 1, func(int64) Result { return conclude(run, stdout, stderr) })
			}
			switch {
			case run.GetState() == api.State_STATE_CANCELLED:
				deliver(first, run.GetCount(), func(int64) Result { return Result{Err: ErrCancelled} })
			case attempt == nil:
				deliver(first, run.GetCount(), func(position int64) Result { return Result{Value: run.GetValues()[position-first]} })
			case whole(attempt.GetStdout()) && whole(attempt.GetStderr()):
				one(string(attempt.GetStdout().GetTail()), string(attempt.GetStderr().GetTail()))
			default:
				fetches.Go(func() error {
					stdout, stderr, err := fetch(fetching, c, id, run)
					if err == nil {
						one(stdout, stderr)
						flush()
					}
					return err
				})
			}
			request.After, *after = run.GetSequence(), run.GetSequence()
		}
		job = message.GetJob()
		flush()
		return nil
	})
	return job, cmp.Or(fetches.Wait(), err)
}

func whole(output *api.Output) bool { return output.GetSize() == int64(len(output.GetTail())) }

func fetch(ctx context.Context, c *client.Client, job int64, run *api.Result) (stdout, stderr string, err error) {
	var outputs [3]strings.Builder
	outputs[api.Stream_STREAM_STDOUT].Grow(int(min(run.GetAttempt().GetStdout().GetSize(), 1<<30)))
	request := &api.ReadOutputRequest{Job: job, Index: new(run.GetFirst() + 1), Attempt: run.GetAttempt().GetNumber()}
	_, err = c.FollowOutput(ctx, request, func(pieces []*api.Piece) error {
		for _, piece := range pieces {
			_, _ = outputs[piece.GetStream()].Write(piece.GetData()) // a Builder takes every write
		}
		return nil
	})
	return outputs[api.Stream_STREAM_STDOUT].String(), outputs[api.Stream_STREAM_STDERR].String(), err
}

func conclude(run *api.Result, stdout, stderr string) Result {
	attempt := run.GetAttempt()
	switch {
	case run.GetState() == api.State_STATE_SUCCEEDED:
		return Result{Value: stdout}
	case attempt.GetOutcome() == api.Outcome_OUTCOME_RAISED && stderr != "":
		return Result{Err: &Failure{Raised: true, Message: stderr, Data: stdout}}
	}
	return Result{Err: &Failure{Message: strings.TrimSpace(attempt.GetError() + " (node " + attempt.GetNode() + ")\n" + stderr)}}
}

// InOrder hands over the results of a job's present calls by position, until yield returns false. Those that
// ended out of turn wait in memory.
func InOrder(ctx context.Context, c *client.Client, job *api.Job, yield func(Result) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan Result, 1024)
	var ended *api.Job
	var err error
	go func() {
		defer close(results)
		ended, err = Follow(ctx, c, job.GetId(), new(int64), func(first, count int64, result func(int64) Result) {
			for position := first; position < min(first+count, job.GetTotal()); position++ {
				next := result(position)
				next.Position = position
				select {
				case results <- next:
				case <-ctx.Done():
					return
				}
			}
		}, nil)
	}()
	early := map[int64]Result{}
	for position := range job.GetTotal() {
		result, known := early[position]
		for !known {
			next, more := <-results
			switch {
			case !more && err != nil:
				return err
			case !more:
				result, known = Result{Position: position, Err: cmp.Or(Ended(ended), ErrCancelled)}, true
			case next.Position == position:
				result, known = next, true
			case next.Position > position:
				// The first stands, as it did for the caller who cancelled a call that then succeeded.
				if _, repeated := early[next.Position]; !repeated {
					early[next.Position] = next
				}
			}
		}
		if delete(early, position); !yield(result) {
			break
		}
	}
	return nil
}
