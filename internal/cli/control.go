package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/ship"
	"github.com/skep/skep/internal/spec"
)

func cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel JOB[.INDEX]...",
		Short: "End jobs or tasks early, and discard their unfinished work",
		Long: `End jobs or tasks early. Their processes get SIGTERM, and SIGKILL after the job's grace period. Their checkpoints
are deleted, and nothing is collected. Tasks that have already ended keep their results.`,
		Example: "  skep cancel 7 8\n  skep cancel 7.3",
		Args:    arguments(1, -1),
		RunE:    withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error { return cancel(ctx, c, refs, false) }),
	}
}

func stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop JOB[.INDEX]...",
		Short: "End jobs or tasks early, and keep what they have so far",
		Long: `End jobs or tasks early, as cancel does. But running tasks save their checkpoints and have their files collected,
so ` + "`skep fetch` has the partial results and `skep retry` goes on from there.",
		Example: "  skep stop 7 && skep wait 7; skep fetch 7",
		Args:    arguments(1, -1),
		RunE:    withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error { return cancel(ctx, c, refs, true) }),
	}
}

func cancel(ctx context.Context, c *client.Client, refs []ref, keep bool) error {
	var jobs []*api.Job
	err := forEach(ctx, c, refs, func(r ref) error {
		job, err := client.Call(ctx, c, c.Cancel, &api.CancelRequest{Job: r.job, Index: r.index, Keep: keep})
		if err != nil {
			return err
		}
		if state := job.GetState(); r.index == nil && state != api.State_STATE_CANCELLED {
			say("job %d had already %s", r.job, state.Word())
		}
		jobs = append(jobs, job)
		return nil
	})
	deadline := time.Now().Add(cancelPatience)
	for _, job := range jobs {
		awaitEnd(ctx, c, job, deadline)
	}
	return err
}

// cancelPatience is how long a command stays for the processes of what it cancelled to go.
const cancelPatience = 2 * time.Second

// awaitEnd waits a little for a cancelled job's last process, so that the next command finds none.
func awaitEnd(ctx context.Context, c *client.Client, job *api.Job, deadline time.Time) {
	if job.GetEndedAt() != 0 || job.GetState().Live() {
		return
	}
	ctx, stop := context.WithDeadline(ctx, deadline)
	defer stop()
	if _, err := c.Await(ctx, job.GetId()); err != nil {
		say("job %d's processes are still ending, and are killed after their grace period; `skep wait %[1]d` waits for that", job.GetId())
	}
}

func retryCommand() *cobra.Command {
	var reship, earlier, running bool
	draft := spec.NewDraft()
	command := &cobra.Command{
		Use:     "retry JOB[.INDEX]...",
		Short:   "Run the tasks that failed or were cancelled again",
		Long:    "Run the tasks that failed or were cancelled again, in the same job, with the steps that depend on them.\nFlags change the job as `skep set` does.",
		Example: "  skep retry 7 && skep wait 7\n  skep retry 7 --mem 16G --time 4h\n  skep retry 7 --reship\n  skep retry 7.3",
		Args:    arguments(1, -1),
		RunE: withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error {
			return forEach(ctx, c, refs, func(r ref) error {
				response, err := retry(ctx, c, &api.RetryRequest{Job: r.job, Index: r.index, Edit: draft.Edit(), Key: client.NewKey(), EarlierCheckpoint: earlier, Running: running}, reship)
				switch {
				case err != nil:
				case response.GetTasks() == 0 && running:
					say("nothing of job %d is running", r.job)
				case response.GetTasks() == 0:
					say("nothing to retry in job %d: only tasks that failed or were cancelled run again, and only if what they follow allows", r.job)
				default:
					say("%s of job %d will run again; `skep wait %d` waits for that", spec.Count(response.GetTasks(), "task"), r.job, r.job)
				}
				return err
			})
		}),
	}
	command.Flags().SortFlags = false
	command.Flags().BoolVar(&reship, "reship", false, "ship the job's files again, as they are now")
	command.Flags().BoolVar(&running, "running", false, "end the tasks that are running, and start those again instead")
	command.Flags().BoolVar(&earlier, "earlier-checkpoint", false, "resume from the checkpoint before the last, where that was kept")
	draft.AddFlags(command.Flags(), true)
	return command
}

func retry(ctx context.Context, c *client.Client, request *api.RetryRequest, reship bool) (response *api.RetryResponse, err error) {
	send := func() error {
		response, err = client.Call(ctx, c, c.Retry, request)
		return err
	}
	if !reship {
		err = send()
		return response, err
	}
	job, err := client.Call(ctx, c, c.GetJob, &api.GetJobRequest{Job: request.GetJob()})
	if err != nil {
		return nil, err
	}
	if len(job.GetSpec().GetShip()) == 0 || job.GetSpec().GetOpen() {
		return nil, fmt.Errorf("job %d was not submitted with --ship, so there is nothing to ship again", job.GetId())
	}
	parcels, err := ship.Gather(job.GetSpec())
	if err != nil {
		return nil, err
	}
	request.Edit.Fields, parcels[0].For = append(request.Edit.Fields, spec.ManifestField), []*api.JobSpec{request.GetEdit().GetSpec()}
	err = parcels[0].Send(ctx, c, func(message string) { say("%s", message) }, send)
	return response, err
}

func setCommand() *cobra.Command {
	draft := spec.NewDraft()
	command := &cobra.Command{
		Use:   "set JOB FLAG...",
		Short: "Change a job that has not ended",
		Long: `Change a job that has not ended. A new time limit applies to running tasks too; other needs apply to those
that start later. 0 lifts --time, --max-running or --max-failures, and '' lifts a flag that repeats.
Who it is shared with can be changed even after it has ended.`,
		Example: "  skep set 7 --max-running 20\n  skep set 7 --time 48h --priority 10\n  skep set 7 --at now",
		Args:    arguments(1, 1),
		RunE: withRefs(false, func(ctx context.Context, c *client.Client, refs []ref) error {
			edit := draft.Edit()
			if len(edit.GetFields()) == 0 {
				return fmt.Errorf("say what to change, as in `skep set %d --max-running 4`", refs[0].job)
			}
			_, err := client.Call(ctx, c, c.Set, &api.SetRequest{Job: refs[0].job, Edit: edit})
			return err
		}),
	}
	command.Flags().SortFlags = false
	draft.AddFlags(command.Flags(), true)
	return command
}

func removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm JOB...",
		Short:   "Delete jobs with their output",
		Long:    "Delete jobs with their steps, items, output and files, for good. One that has not ended is cancelled first.",
		Example: "  skep rm 7 8",
		Args:    arguments(1, -1),
		RunE: withRefs(false, func(ctx context.Context, c *client.Client, refs []ref) error {
			return forEach(ctx, c, refs, func(r ref) error {
				_, err := client.Call(ctx, c, c.Remove, &api.GetJobRequest{Job: r.job})
				return err
			})
		}),
	}
}
