package client

import (
	"context"

	"github.com/skep/skep/api"
)

// Await returns a job once it has ended.
func (c *Client) Await(ctx context.Context, id int64) (job *api.Job, err error) {
	err = Follow(ctx, c, c.WatchJob, &api.GetJobRequest{Job: id}, func(latest *api.Job) error {
		job = latest
		return nil
	})
	return job, err
}

// FollowOutput hands over the pieces of output that a request yields, through lost connections, and returns
// the job as it then is.
func (c *Client) FollowOutput(ctx context.Context, request *api.ReadOutputRequest, receive func([]*api.Piece) error) (job *api.Job, err error) {
	err = Follow(ctx, c, c.ReadOutput, request, func(message *api.ReadOutputResponse) error {
		request.Cursor, job = message.GetCursor(), message.GetJob()
		return receive(message.GetPieces())
	})
	return job, err
}
