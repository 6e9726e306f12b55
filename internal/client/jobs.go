package client

import (
	"context"
	"io"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/archive"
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

// Download writes collected files or checkpoints into a folder, and counts them and their bytes.
func (c *Client) Download(ctx context.Context, request *api.ReadFilesRequest, dir string) (files, bytes int64, err error) {
	from, to := io.Pipe()
	defer from.Close()
	go func() {
		to.CloseWithError(Read(ctx, c, c.ReadFiles, request, func(part *api.Bytes) error {
			_, err := to.Write(part.GetData())
			return err
		}))
	}()
	return archive.Extract(from, dir, nil)
}
