package cli

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/spec"
)

// jobJSON is a job as scripts see it.
type jobJSON struct {
	ID     int64  `json:"id"`
	Name   string `json:"name"`
	User   string `json:"user"`
	State  string `json:"state"`
	Counts struct {
		Waiting   int64 `json:"waiting"`
		Running   int64 `json:"running"`
		Paused    int64 `json:"paused"`
		Succeeded int64 `json:"succeeded"`
		Failed    int64 `json:"failed"`
		Cancelled int64 `json:"cancelled"`
	} `json:"counts"`
	Total       int64    `json:"total"`
	Open        bool     `json:"open"`
	Reason      *string  `json:"reason"`
	Command     string   `json:"command"`
	Cwd         string   `json:"cwd"`
	Project     string   `json:"project"`
	Class       string   `json:"class"`
	Pools       []string `json:"pools"`
	Readers     []string `json:"readers"`
	Controllers []string `json:"controllers"`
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
}

func newJobJSON(job *api.Job) jobJSON {
	s, counts := job.GetSpec(), job.GetCounts()
	j := jobJSON{
		ID: job.GetId(), Name: s.GetName(), User: job.GetUser(), State: job.GetState().Word(), Total: job.GetTotal(),
		Open: job.GetOpen(), Reason: orNull(job.GetReason()), Command: spec.Line(s), Cwd: s.GetCwd(),
		Project: s.GetProject(), Class: s.GetClass(), Pools: orEmpty(s.GetPools()), Readers: orEmpty(s.GetReaders()), Controllers: orEmpty(s.GetControllers()),
		Evictions: job.GetEvictions(), LostSeconds: seconds(job.GetLostTimeNs()), Stored: job.GetStored(),
		resourcesJSON: newResourcesJSON(s.GetNeeds()), Priority: s.GetPriority(),
		TimeSeconds: orNull(seconds(s.GetTimeLimitNs())), Retries: s.GetRetries(),
		MaxRunning: orNull(s.GetMaxRunning()), MaxFailures: orNull(s.GetMaxFailures()),
		SubmittedAt: jsonTime(job.GetSubmittedAt()), StartedAt: jsonTime(job.GetStartedAt()), EndedAt: jsonTime(job.GetEndedAt()),
		RunSeconds: seconds(job.GetRunTimeNs()), CPUSeconds: seconds(job.GetCpuTimeNs()), PeakMemory: job.GetPeakMemory(),
	}
	j.Counts.Waiting, j.Counts.Running, j.Counts.Paused = counts.GetWaiting(), counts.GetRunning(), counts.GetPaused()
	j.Counts.Succeeded, j.Counts.Failed, j.Counts.Cancelled = counts.GetSucceeded(), counts.GetFailed(), counts.GetCancelled()
	return j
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
	addJSONFlag(command, &asJSON)
	return command
}

func listJobs(ctx context.Context, c *client.Client, request *api.ListJobsRequest, asJSON bool) error {
	out := bufio.NewWriter(os.Stdout)
	list, rows := newJSONList(out), newTable(out, "JOB", "NAME", "USER", "STATE", "SUCCEEDED", "RUNNING", "FAILED", "SUBMITTED", "TIME")
	if err := client.Read(ctx, c, c.ListJobs, request, func(page *api.ListJobsResponse) error {
		for _, job := range page.GetJobs() {
			if asJSON {
				if err := list.add(newJobJSON(job)); err != nil {
					return err
				}
				continue
			}
			counts := job.GetCounts()
			rows.add(strconv.FormatInt(job.GetId(), 10), fit(printable(job.GetSpec().GetName()), 40), printable(job.GetUser()), job.GetState().Word(),
				humanize.Comma(counts.GetSucceeded())+"/"+humanize.Comma(job.GetTotal()), humanize.Comma(counts.GetRunning()), humanize.Comma(counts.GetFailed()),
				showTime(job.GetSubmittedAt()), showDuration(since(job.GetStartedAt(), job.GetEndedAt())))
		}
		return nil
	}); err != nil {
		return err
	}
	if asJSON {
		list.end()
		return out.Flush()
	}
	return rows.flush()
}

func statusCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "status JOB[.INDEX]",
		Short:   "Show a job, or a task with all its attempts",
		Example: "  skep status 7\n  skep status 7.3\n  skep status 7 --json | jq .counts",
		Args:    arguments(1, 1),
		RunE: withRefs(true, func(ctx context.Context, c *client.Client, refs []ref) error {
			job, err := client.Call(ctx, c, c.GetJob, &api.GetJobRequest{Job: refs[0].job})
			switch {
			case err != nil:
				return err
			case refs[0].index != nil:
				return showTask(ctx, c, job, *refs[0].index, asJSON)
			case asJSON:
				return printJSON(newJobJSON(job))
			}
			return showJob(ctx, c, job)
		}),
	}
	addJSONFlag(command, &asJSON)
	return command
}

func showJob(ctx context.Context, c *client.Client, job *api.Job) error {
	s := job.GetSpec()
	rows := newTable(bufio.NewWriter(os.Stdout))
	row := func(label, value string) {
		if value != "" && value != none {
			rows.add(label, value)
		}
	}
	row("Job", fmt.Sprintf("%d, %s, by %s", job.GetId(), printable(s.GetName()), printable(job.GetUser())))
	row("Project", fmt.Sprintf("%s, in class %s", s.GetProject(), s.GetClass()))
	row("State", job.GetState().Word())
	row("Tasks", describeCounts(job))
	if job.GetCounts().GetWaiting() > 0 {
		why, err := client.Call(ctx, c, c.Why, &api.GetJobRequest{Job: job.GetId()})
		if err != nil {
			return err
		}
		row("Why", why.GetReasons()[0])
	}
	if s.GetWorker() && job.GetEndedAt() == 0 {
		held, err := client.Call(ctx, c, c.ListShares, &api.GetJobRequest{Job: job.GetId()})
		if err != nil {
			return err
		}
		row("Workers", describeWorkers(held.GetShares()))
	}
	row("Shipped", printable(spec.Join(s.GetShip())))
	if !s.GetOpen() { // an SDK's way of starting its worker tells a user nothing
		row("Command", printable(spec.Line(s)))
	}
	row("Set-up", printable(s.GetSetup()))
	row("Folder", printable(s.GetCwd()))
	row("Options", printable(describeOptions(s)))
	row("Submitted", showTime(job.GetSubmittedAt()))
	row("Started", showTime(job.GetStartedAt()))
	row("Ended", showTime(job.GetEndedAt()))
	row("Run time", showDuration(job.GetRunTimeNs()))
	row("CPU time", showDuration(job.GetCpuTimeNs()))
	row("Peak memory", showSize(job.GetPeakMemory()))
	if evictions := job.GetEvictions(); evictions > 0 {
		row("Evicted", fmt.Sprintf("%s, losing %s; the last time because %s", spec.Count(evictions, "time"), showDuration(job.GetLostTimeNs()), printable(job.GetEvictedFor())))
	}
	if err := rows.flush(); err != nil || job.GetCounts().GetFailed() == 0 && job.GetState() != api.State_STATE_FAILED {
		return err
	}
	fmt.Println("\nFailed:")
	return printFailures(ctx, c, job, os.Stdout)
}

func describeWorkers(shares []*api.Share) string {
	var ready, initTime, inFlight int64
	for _, share := range shares {
		if inFlight += share.GetInFlightNs(); share.GetCalls() > 0 {
			ready, initTime = ready+1, initTime+share.GetInitNs()
		}
	}
	text := fmt.Sprintf("%d ready, %d initialising", ready, int64(len(shares))-ready)
	if ready > 0 {
		text += fmt.Sprintf("; %s to initialise; work in flight: %s", showDuration(initTime/ready), showDuration(inFlight))
	}
	return text
}

// describeOptions writes how a job is to run, as flags.
func describeOptions(s *api.JobSpec) string {
	flags := []string{"--cpus " + spec.FormatCPUs(s.GetNeeds().GetMilliCpus())}
	add := func(set bool, name string, value any) {
		if set {
			flags = append(flags, strings.TrimSpace(fmt.Sprint("--", name, " ", value)))
		}
	}
	size := func(name string, bytes int64) { add(bytes > 0, name, spec.WriteSize(bytes)) }
	each := func(name string, values ...string) {
		for _, value := range values {
			add(value != "", name, spec.Join([]string{value}))
		}
	}
	needs := s.GetNeeds()
	size("mem", needs.GetMemory())
	size("max-mem", s.GetMaxMemory())
	size("disk", needs.GetDisk())
	add(needs.GetMilliGpus() > 0, "gpus", spec.FormatCPUs(needs.GetMilliGpus()))
	each("gpu-model", s.GetGpuModel())
	size("gpu-mem", s.GetGpuMemory())
	for _, name := range slices.Sorted(maps.Keys(needs.GetNamed())) {
		add(true, "resource", fmt.Sprint(name, "=", needs.GetNamed()[name]))
	}
	for _, port := range s.GetPorts() {
		add(true, "port", strings.TrimSuffix(fmt.Sprint(port.GetName(), "=", port.GetNumber()), "=0"))
	}
	add(s.GetTimeLimitNs() > 0, "time", spec.WriteDuration(time.Duration(s.GetTimeLimitNs())))
	add(s.GetRetries() > 0, "retries", s.GetRetries())
	add(s.GetWorker(), "worker", "")
	add(s.GetNoRerun(), "no-rerun", "")
	add(s.GetMaxRunning() > 0, "max-running", s.GetMaxRunning())
	add(s.GetMaxFailures() > 0, "max-failures", s.GetMaxFailures())
	add(s.GetPriority() != 0, "priority", s.GetPriority())
	add(s.GetStartAt() != 0, "at", strings.Replace(showTime(s.GetStartAt()), " ", "T", 1))
	add(s.GetGang(), "gang", "")
	add(s.GetHold(), "hold", "")
	add(s.GetMaxPerNode() > 0, "max-per-node", s.GetMaxPerNode())
	each("spread", s.GetSpread())
	each("pool", s.GetPools()...)
	each("node", s.GetNodes()...)
	each("require", spec.Labels(s.GetRequire())...)
	each("allow", spec.Labels(s.GetAllow())...)
	each("role", s.GetRole())
	each("reader", s.GetReaders()...)
	each("controller", s.GetControllers()...)
	return strings.Join(flags, " ")
}

func whyCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "why JOB",
		Short:   "Say what a job is waiting for",
		Example: "  skep why 7",
		Args:    arguments(1, 1),
		RunE: withRefs(false, func(ctx context.Context, c *client.Client, refs []ref) error {
			why, err := client.Call(ctx, c, c.Why, &api.GetJobRequest{Job: refs[0].job})
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(map[string]any{"id": refs[0].job, "state": why.GetState().Word(), "reasons": why.GetReasons(), "expected_at": jsonTime(why.GetExpectedAt())})
			}
			_, err = fmt.Println(strings.Join(why.GetReasons(), "\n"))
			return err
		}),
	}
	addJSONFlag(command, &asJSON)
	return command
}
