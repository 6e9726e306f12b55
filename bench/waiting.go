package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/skep/skep/internal/sim"
)

// replayLog replays the KTH log with `skep sim`, beside first-come EASY backfilling.
func replayLog(note note) {
	path := filepath.Join(*traces, "KTH-SP2-1996-2.1-cln.swf")
	var out []byte
	note("-replay", milliseconds(func() { out = check(exec.Command(*program, "sim", "--json", "--swf", path).Output()) })/1000, "s")
	var printed struct{ All struct{ Today sim.Summary } }
	must(json.Unmarshal(out, &printed))
	workload := check(sim.ReadSWF(bytes.NewReader(check(os.ReadFile(path))), 0))
	for suffix, s := range map[string]*sim.Summary{"": &printed.All.Today, "-easy": easy(workload).Summarise(workload)[sim.Everyone]} {
		note(suffix+"-slowdown", s.Slowdown, "x")
		note(suffix+"-longest-wait", s.LongestWait, "s")
	}
	note("-wasted", 100*printed.All.Today.LostHours/printed.All.Today.CPUHours, "%")
}

// easy schedules a log as its textbook does. The oldest waiting job has a reservation, and a younger one starts only if
// the time limits show that it cannot delay that.
func easy(w *sim.Workload) *sim.Outcome {
	size := func(job *sim.Job) int64 { return job.Spec.GetNeeds().GetMilliCpus() }
	limit := func(job *sim.Job) int64 { return cmp.Or(job.Spec.GetTimeLimitNs(), job.RunTimes[0]) }
	outcome, free := &sim.Outcome{}, w.Nodes[0].GetMachine().GetCapacity().GetMilliCpus()
	var queue []*sim.Job
	var running []sim.Run
	for arrivals := w.Jobs; len(arrivals)+len(running) > 0; {
		var now int64
		if len(arrivals) > 0 {
			now = arrivals[0].SubmittedAt
		}
		for _, run := range running {
			now = min(cmp.Or(now, run.End), run.End)
		}
		running = slices.DeleteFunc(running, func(run sim.Run) bool {
			if run.End <= now {
				free, outcome.Runs = free+size(run.Job), append(outcome.Runs, run)
			}
			return run.End <= now
		})
		for ; len(arrivals) > 0 && arrivals[0].SubmittedAt <= now; arrivals = arrivals[1:] {
			queue = append(queue, arrivals[0])
		}
		var due, spare int64
		queue = slices.DeleteFunc(queue, func(job *sim.Job) bool {
			inTime := now+limit(job) <= due
			if size(job) <= free && (due == 0 || inTime || size(job) <= spare) {
				if free -= size(job); !inTime {
					spare -= size(job)
				}
				running = append(running, sim.Run{Job: job, Start: now, End: now + min(job.RunTimes[0], limit(job))})
				return true
			}
			if due == 0 {
				slices.SortFunc(running, func(a, b sim.Run) int { return cmp.Compare(a.Start+limit(a.Job), b.Start+limit(b.Job)) })
				spare = free - size(job)
				for _, run := range running {
					if end := run.Start + limit(run.Job); spare < 0 || end == due {
						due, spare = end, spare+size(run.Job)
					}
				}
			}
			return false
		})
	}
	return outcome
}
