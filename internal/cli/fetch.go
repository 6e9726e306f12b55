package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/spec"
)

func fetchCommand() *cobra.Command {
	request := &api.ReadFilesRequest{}
	command := &cobra.Command{
		Use:   "fetch JOB[.INDEX] [DIR]",
		Short: "Download the files that --collect brought back",
		Long: `Download the files that --collect brought back, into DIR or else job-JOB, over any of the same name. Each step gets
a folder by its name and, in a job with items, each task one by its index.`,
		Example: "  skep fetch 7 results\n  skep fetch 7.3 .\n  skep fetch 7 --checkpoints",
		Args:    arguments(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			dir := append(args, "job-"+args[0])[1]
			return withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error {
				request.Job, request.Index = refs[0].job, refs[0].index
				return fetch(ctx, c, request, dir)
			})(command, args[:1])
		},
	}
	command.Flags().BoolVar(&request.Checkpoints, "checkpoints", false, "download the checkpoints of tasks that have not succeeded instead")
	return command
}

func fetch(ctx context.Context, c *client.Client, request *api.ReadFilesRequest, dir string) error {
	job, err := client.Call(ctx, c, c.GetJob, &api.GetJobRequest{Job: request.GetJob()})
	if err != nil {
		return err
	}
	files, bytes, err := c.Download(ctx, request, dir)
	switch {
	case err != nil:
		return err
	case files > 0:
		say("fetched %s, %s, into %s", spec.Count(files, "file"), spec.FormatSize(bytes), dir)
	case request.GetCheckpoints():
		return &exit{exitFailed, fmt.Errorf("job %d has no checkpoint", job.GetId())}
	case job.GetLast() == 0 && len(job.GetSpec().GetCollect()) == 0:
		return fmt.Errorf("job %d has no --collect; `skep status %[1]d` shows any folder that was kept for it", job.GetId())
	default:
		return &exit{exitFailed, fmt.Errorf("job %d has brought back no files; --collect takes those that match and that a task has written, when it ends", job.GetId())}
	}
	if job.GetEndedAt() == 0 && request.Index == nil {
		say("job %d has not ended, so more may come", job.GetId())
	}
	return nil
}
