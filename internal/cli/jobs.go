package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/show"
	"github.com/skep/skep/internal/spec"
)

// jobJSON is a job as scripts see it.
type jobJSON struct {
	ID          int64      `json:"id"`
	Name        string     `json:"name"`
	User        string     `json:"user"`
	State       string     `json:"state"`
	Counts      countsJSON `json:"counts"`
	Total       int64      `json:"total"`
	Open        bool       `json:"open"`
	Reason      *string    `json:"reason"`
	Command     string     `json:"command"`
	Cwd         string     `json:"cwd"`
	Project     string     `json:"project"`
	Class       string     `json:"class"`
	Pools       []string   `json:"pools"`
	Readers     []string   `json:"readers"`
	Controllers []string   `json:"controllers"`
	resourcesJSON
	Priority    int32      `json:"priority"`
	TimeSeconds *float64   `json:"time_limit_seconds"`
	Retries     int32      `json:"retries"`
	MaxRunning  *int64     `json:"max_running"`
	MaxFailures *int64     `json:"max_failures"`
	SubmittedAt *time.Time `json:"submitted_at"`
	StartedAt   *time.Time `json:"started_at"`
	EndedAt     *time.Time `json:"ended_at"`
	RunSeconds  float64    `json:"run_seconds"`
	CPUSeconds  float64    `json:"cpu_seconds"`
	PeakMemory  int64      `json:"peak_memory"`
	Evictions   int64      `json:"evictions"`
	LostSeconds float64    `json:"lost_seconds"`
	Stored      int64      `json:"stored"`
	Parent      *int64     `json:"parent"`
	Step        *string    `json:"step"`
	Skipped     bool       `json:"skipped"`
	Advice      *string    `json:"advice"`
	// These are there only when one job is shown.
	Steps    []jobJSON      `json:"steps,omitzero"`
	Progress []progressJSON `json:"progress,omitzero"`
	Folders  []folderJSON   `json:"kept_folders,omitzero"`
}

type countsJSON struct {
	Waiting   int64 `json:"waiting"`
	Running   int64 `json:"running"`
	Paused    int64 `json:"paused"`
	Succeeded int64 `json:"succeeded"`
	Failed    int64 `json:"failed"`
	Cancelled int64 `json:"cancelled"`
}

func newCountsJSON(c *api.Counts) countsJSON {
	return countsJSON{c.GetWaiting(), c.GetRunning(), c.GetPaused(), c.GetSucceeded(), c.GetFailed(), c.GetCancelled()}
}

func newJobJSON(job *api.Job) jobJSON {
	s := job.GetSpec()
	return jobJSON{
		Counts: newCountsJSON(job.GetCounts()), Parent: orNull(job.GetParent()), Step: orNull(s.GetStep()), Skipped: job.GetSkipped(),
		ID: job.GetId(), Name: s.GetName(), User: job.GetUser(), State: job.GetState().Word(), Total: job.GetTotal(),
		Open: job.GetOpen(), Reason: orNull(job.GetReason()), Command: spec.Line(s), Cwd: s.GetCwd(),
		Project: s.GetProject(), Class: s.GetClass(), Pools: orEmpty(s.GetPools()), Readers: orEmpty(s.GetReaders()), Controllers: orEmpty(s.GetControllers()),
		Evictions: job.GetEvictions(), LostSeconds: seconds(job.GetLostTimeNs()), Stored: job.GetStored(), Advice: orNull(show.Advice(job)),
		resourcesJSON: newResourcesJSON(s.GetNeeds()), Priority: s.GetPriority(),
		TimeSeconds: orNull(seconds(s.GetTimeLimitNs())), Retries: s.GetRetries(),
		MaxRunning: orNull(s.GetMaxRunning()), MaxFailures: orNull(s.GetMaxFailures()),
		SubmittedAt: jsonTime(job.GetSubmittedAt()), StartedAt: jsonTime(job.GetStartedAt()), EndedAt: jsonTime(job.GetEndedAt()),
		RunSeconds: seconds(job.GetRunTimeNs()), CPUSeconds: seconds(job.GetCpuTimeNs()), PeakMemory: job.GetPeakMemory(),
	}
}

func jobsCommand() *cobra.Command {
	var asJSON bool
	request := &api.ListJobsRequest{}
	command := &cobra.Command{
		Use:     "jobs",
		Short:   "List the unfinished and recent jobs that you may see",
		Example: "  skep jobs\n  skep jobs --all --json",
		Args:    arguments(0, 0),
		RunE:    withClient(func(ctx context.Context, c *client.Client) error { return listJobs(ctx, c, request, asJSON) }),
	}
	command.Flags().BoolVarP(&request.All, "all", "a", false, "list every job that has not been removed")
	command.Flags().StringVarP(&request.User, "user", "u", "", "only this `USER`'s")
	const found = 100
	command.Flags().Func("search", "the newest 100 with this `TEXT` in their name, user or project", func(text string) error {
		request.Search, request.Limit = text, found
		return nil
	})
	command.Flags().Func("state", "the newest 100 in this `STATE`", func(text string) error {
		state := api.State(api.State_value["STATE_"+strings.ToUpper(text)])
		if request.States, request.Limit = append(request.States, state), found; state == api.State_STATE_UNSPECIFIED {
			return errors.New("want waiting, running, paused, succeeded, failed or cancelled")
		}
		return nil
	})
	command.Flags().Int64Var(&request.Within, "within", 0, "list the steps of this `JOB` instead")
	addJSONFlag(command, &asJSON)
	return command
}

func listJobs(ctx context.Context, c *client.Client, request *api.ListJobsRequest, asJSON bool) error {
	return jobListing.print(asJSON, func(page func([]*api.Job) error) error {
		return client.Read(ctx, c, c.ListJobs, request, func(r *api.ListJobsResponse) error { return page(r.GetJobs()) })
	})
}

var jobListing = listing[*api.Job]{
	headings: []string{"JOB", "NAME", "USER", "STATE", "SUCCEEDED", "RUNNING", "FAILED", "SUBMITTED", "TIME"},
	row: func(job *api.Job) []string {
		counts := job.GetCounts()
		return []string{
			strconv.FormatInt(job.GetId(), 10), show.Fit(show.Printable(cmp.Or(job.GetSpec().GetStep(), job.GetSpec().GetName())), 40), show.Printable(job.GetUser()), job.GetState().Word(),
			humanize.Comma(counts.GetSucceeded()) + "/" + humanize.Comma(job.GetTotal()), humanize.Comma(counts.GetRunning()), humanize.Comma(counts.GetFailed()),
			show.Time(job.GetSubmittedAt()), show.Duration(show.Since(job.GetStartedAt(), job.GetEndedAt())),
		}
	},
	json: func(job *api.Job) any { return newJobJSON(job) },
}
