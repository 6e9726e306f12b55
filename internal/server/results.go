package server

import (
	"context"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
)

// ReadResults pushes a worker job's results as they are committed. It reads them from the store, so it can
// be resumed, and a slow reader holds nothing in memory.
func (s *Server) ReadResults(ctx context.Context, request *api.ReadResultsRequest, stream *connect.ServerStream[api.ReadResultsResponse]) error {
	changed, remove := s.watch.add(request.GetJob())
	defer remove()
	for after := request.GetAfter(); ; {
		results, more, ended, err := s.store.Results(ctx, request.GetJob(), after)
		if err != nil {
			return jobError(request.GetJob(), err)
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
		if !more {
			if err := changed.next(ctx); err != nil {
				return err
			}
		}
	}
}
