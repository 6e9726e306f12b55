package sim

import (
	"cmp"
	"time"
)

// Summary is how some jobs fared. Times are in seconds.
type Summary struct {
	Jobs  int `json:"jobs"`
	Unrun int `json:"unrun"`
	// A job waits until the first of its tasks starts that then runs to its end.
	MeanWait    float64 `json:"mean_wait_seconds"`
	LongestWait float64 `json:"longest_wait_seconds"`
	// Slowdown is the mean of a job's time from submission to end over its longest task's, which counts as at least ten
	// seconds.
	Slowdown float64 `json:"slowdown"`
	CPUHours float64 `json:"cpu_hours"`
	GPUHours float64 `json:"gpu_hours"`
	// LostHours is CPU hours that were evicted. MeanCPUs is what was held on average while any of the jobs was unfinished.
	LostHours float64 `json:"lost_cpu_hours"`
	MeanCPUs  float64 `json:"mean_cpus"`

	// busy is the time in which some job was unfinished, up to busyUntil.
	busy, busyUntil int64
}

// Everyone is the key of the summary of all users.
const Everyone = ""

// Summarise returns a summary for each user, and one for Everyone.
func (o *Outcome) Summarise(w *Workload) map[string]*Summary {
	type span struct{ start, end, longest int64 }
	spans, summaries := map[*Job]span{}, map[string]*Summary{Everyone: {}}
	of := func(job *Job) [2]*Summary {
		summaries[job.User] = cmp.Or(summaries[job.User], &Summary{})
		return [2]*Summary{summaries[job.User], summaries[Everyone]}
	}
	for _, run := range o.Runs {
		hours, needs := time.Duration(run.End-run.Start).Hours()/float64(w.MilliPerCPU), run.Job.Spec.GetNeeds()
		for _, s := range of(run.Job) {
			if run.Evicted {
				s.LostHours += hours * float64(needs.GetMilliCpus())
			} else {
				s.CPUHours, s.GPUHours = s.CPUHours+hours*float64(needs.GetMilliCpus()), s.GPUHours+hours*float64(needs.GetMilliGpus())
			}
		}
		if so := spans[run.Job]; !run.Evicted {
			spans[run.Job] = span{min(cmp.Or(so.start, run.Start), run.Start), run.End, max(so.longest, run.End-run.Start)}
		}
	}
	for _, job := range w.Jobs {
		for _, s := range of(job) {
			if _, unrun := o.Unrun[job]; unrun {
				s.Unrun++
				continue
			}
			ran := spans[job]
			wait := time.Duration(ran.start - job.SubmittedAt).Seconds()
			s.Jobs, s.MeanWait, s.LongestWait = s.Jobs+1, s.MeanWait+wait, max(s.LongestWait, wait)
			s.Slowdown += max(1, float64(ran.end-job.SubmittedAt)/float64(max(ran.longest, int64(10*time.Second))))
			s.busy, s.busyUntil = s.busy+max(ran.end-max(job.SubmittedAt, s.busyUntil), 0), max(s.busyUntil, ran.end)
		}
	}
	for _, s := range summaries {
		if s.Jobs > 0 {
			s.MeanWait, s.Slowdown, s.MeanCPUs = s.MeanWait/float64(s.Jobs), s.Slowdown/float64(s.Jobs), s.CPUHours/time.Duration(max(s.busy, 1)).Hours()
		}
	}
	return summaries
}

// RecordedWaits returns the mean wait that each user really had, and Everyone, in seconds, where that is known.
func (w *Workload) RecordedWaits() map[string]*float64 {
	means, counts := map[string]*float64{}, map[string]float64{}
	for _, job := range w.Jobs {
		for _, user := range []string{job.User, Everyone} {
			if job.Waited >= 0 {
				means[user], counts[user] = cmp.Or(means[user], new(0.0)), counts[user]+1
				*means[user] += (time.Duration(job.Waited).Seconds() - *means[user]) / counts[user]
			}
		}
	}
	return means
}
