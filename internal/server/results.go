package server

import (
	"cmp"
	"context"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/store"
)

// ReadResults pushes a worker job's results as they are committed. Whatever it has missed it reads from the
// store, so it can be resumed, and a slow reader holds nothing in memory.
func (s *Server) ReadResults(ctx context.Context, request *api.ReadResultsRequest, stream *connect.ServerStream[api.ReadResultsResponse]) error {
	changed, remove := s.watch.add(request.GetJob(), true)
	defer remove()
	job, err := s.job(ctx, request.GetJob())
	if err != nil {
		return err
	}
	for after, more := request.GetAfter(), true; ; {
		var results []store.Result
		var ended *core.Job
		var err error
		if !more {
			results = changed.nextResults(ctx, after)
		}
		if results == nil {
			if results, more, ended, err = s.store.Results(ctx, request.GetJob(), after); err != nil || ctx.Err() != nil {
				return cmp.Or(ctx.Err(), jobError(request.GetJob(), err))
			}
		}
		if job.User != caller(ctx).Name { // it may no longer be shared
			if _, err := s.job(ctx, job.ID); err != nil {
				return err
			}
		}
		message := &api.ReadResultsResponse{}
		for _, stored := range results {
			result := &api.Result{Sequence: stored.Sequence, First: stored.First, Count: stored.Count, State: stored.State}
			if stored.Answers == nil {
				result.Attempt = stored.Attempt
			} else if result.Values, err = s.answers(stored.Run); err != nil {
				return err
			}
			message.Results, after = append(message.Results, result), stored.Sequence
		}
		if ended != nil {
			message.Job = ended.Status()
		}
		if len(results) > 0 || ended != nil {
			if err := stream.Send(message); err != nil || ended != nil {
				return err
			}
		}
	}
}
