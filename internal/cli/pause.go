package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/spec"
)

func pauseCommand() *cobra.Command {
	var finish bool
	command := &cobra.Command{
		Use:   "pause JOB[.INDEX]...",
		Short: "Hold jobs or tasks, without losing their work",
		Long: `Hold jobs or tasks. A running task with --checkpoint saves its work and gives up its share. Any other is frozen
in place: it keeps its share, and can still be evicted, which would lose its work.`,
		Example: "  skep pause 7\n  skep pause 7 --finish\n  skep pause 7.3",
		Args:    arguments(1, -1),
		RunE: withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error {
			if finish {
				return pause(ctx, c, refs, api.Pause_PAUSE_FINISH)
			}
			return pause(ctx, c, refs, api.Pause_PAUSE_NOW)
		}),
	}
	command.Flags().BoolVar(&finish, "finish", false, "let running tasks finish, and start no more")
	return command
}

func resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "resume JOB[.INDEX]...",
		Short:   "Let paused jobs or tasks go on",
		Example: "  skep resume 7",
		Args:    arguments(1, -1),
		RunE: withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error {
			return pause(ctx, c, refs, api.Pause_PAUSE_NONE)
		}),
	}
}

func pause(ctx context.Context, c *client.Client, refs []ref, how api.Pause) error {
	return forEach(ctx, c, refs, func(r ref) error {
		job, err := client.Call(ctx, c, c.Pause, &api.PauseRequest{Job: r.job, Index: r.index, Pause: how})
		if err != nil {
			return err
		}
		if how == api.Pause_PAUSE_NONE && job.GetEndedAt() != 0 {
			say("job %d has ended; `skep retry %[1]d` runs what did not succeed", r.job)
		}
		if how != api.Pause_PAUSE_NOW {
			return nil
		}
		held, err := client.Call(ctx, c, c.ListShares, &api.GetJobRequest{Job: r.job})
		if err != nil {
			return err
		}
		var frozen int64
		for _, share := range held.GetShares() {
			if share.GetFrozen() {
				frozen += share.GetRunning()
			}
		}
		if frozen > 0 {
			say("job %d has %s frozen in place; such a task keeps its share, and can still be evicted, which loses its work", r.job, spec.Count(frozen, "task"))
		}
		if saving := job.GetCounts().GetRunning(); saving > 0 && r.index == nil {
			have := "have"
			if saving == 1 {
				have = "has"
			}
			say("job %d is paused once %s %s checkpointed", r.job, spec.Count(saving, "task"), have)
		}
		return nil
	})
}
