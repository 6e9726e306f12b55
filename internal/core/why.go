package core

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
	"github.com/skep/skep/internal/spec"
)

// checkPossible refuses a job that no known node could run, even if it were empty and up. A cluster
// with no nodes yet refuses nothing.
func (c *Core) checkPossible(job *api.JobSpec) error {
	shape := shapeOf(job, nil)
	var refusals [sched.Refusals]int
	var largest *sched.Node
	c.nodes.Scan(func(_ string, node *Node) bool {
		if node.Machine != nil {
			empty := node.empty()
			refusal := shape.Refuse(empty)
			refusals[refusal]++
			if (refusal == sched.TooFewCPUs || refusal == sched.TooLittleMemory) && (largest == nil || closer(shape.Needs, empty.Capacity, largest.Capacity)) {
				largest = empty
			}
		}
		return refusals[sched.Accepted] == 0
	})
	switch {
	case refusals[sched.Accepted] > 0 || refusals == [sched.Refusals]int{}:
		return nil
	case largest != nil:
		return refuse("no node could ever run a task that needs %s: the largest that it may use, %s, has %s",
			amount(shape.Needs), largest.Name, amount(largest.Capacity))
	case refusals[sched.OtherPlatform] > 0:
		return refuse("the program was built for %s, and no node that the job may use is of that platform", job.GetPlatform())
	case refusals[sched.LacksLabel] > 0:
		return refuse("no node that the job may use has the labels %s; `skep node list` shows them", strings.Join(spec.Labels(job.GetRequire()), " and "))
	}
	return refuse("no node is named %s; `skep node list` shows them", strings.Join(job.GetNodes(), " or "))
}

// closer says whether a has a larger fraction than b of whatever it lacks most of needs.
func closer(needs, a, b sched.Resources) bool {
	fraction := func(has sched.Resources) float64 {
		return min(float64(has.MilliCPUs)/float64(needs.MilliCPUs), float64(has.Memory)/float64(max(needs.Memory, 1)))
	}
	return fraction(a) > fraction(b)
}

func amount(r sched.Resources) string {
	text := spec.FormatCPUs(r.MilliCPUs) + " CPUs"
	if r.MilliCPUs == 1000 {
		text = "1 CPU"
	}
	if r.Memory > 0 {
		text += " and " + spec.FormatSize(r.Memory) + " of memory"
	}
	return text
}

func describe(refusals [sched.Refusals]int) string {
	var parts []string
	for refusal, count := range refusals {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%s %s", spec.Count(int64(count), "node"), sched.Refusal(refusal)))
		}
	}
	return strings.Join(parts, ", ")
}

// Why says in plain words what a job is waiting for.
func (c *Core) Why(job *Job) []string {
	job.tally()
	if !job.State().Live() {
		ending := "has " + job.State().Word()
		if job.State() == api.State_STATE_CANCELLED {
			ending = "was cancelled"
		} else if job.Halt == api.State_STATE_FAILED {
			reason, _, _ := strings.Cut(job.Reason, "\n")
			ending += ", because " + reason
		}
		return []string{"Nothing is waiting: the job " + ending + "."}
	}
	var reasons []string
	say := func(format string, args ...any) { reasons = append(reasons, fmt.Sprintf(format, args...)) }
	until := func(at int64) time.Duration { return time.Duration(at - c.now).Round(time.Second) }

	switch {
	case job.Waiting+job.Running == 0:
		say("It is open, and waiting for its client to add items.")
	case job.Waiting == 0:
		say("Nothing is waiting: %s running.", spec.Count(job.Running, "task"))
	case job.early:
		say("It starts in %s, as --at asks.", until(job.Spec.GetStartAt()))
	case job.workers != nil && job.workers.ready == 0 && job.shares.Len() > 0:
		say("Its worker is initialising. More are started once one is ready; `skep logs %d --stderr` shows what it prints.", job.ID)
	case job.ready() > 0 && int64(job.shares.Len()) >= job.maxShares():
		say("It is at its limit of --max-running %d.", job.Spec.GetMaxRunning())
	case job.ready() > 0 && job.workers != nil && c.workersWanted(job) <= 0:
		say("It has %s, of which %d ready. More start as those become ready, if the remaining items would pay for them.",
			spec.Count(int64(job.shares.Len()), "worker"), job.workers.ready)
	case job.ready() > 0:
		reasons = c.whyNoRoom(job)
	case job.delayedTasks == 0:
		say("All its waiting tasks are queued in its shares, and about to start.")
	}
	if job.delayedTasks > 0 {
		soonest := slices.MinFunc(job.waiting().delayed.Values(), func(a, b Waiting) int { return cmp.Compare(a.NotBefore, b.NotBefore) })
		say("Backing off before another attempt: %s, the first for %s more.", spec.Count(job.delayedTasks, "task"), until(soonest.NotBefore))
	}
	for _, node := range c.nodes.Values() {
		holds := slices.ContainsFunc(node.shares.Values(), func(s *Share) bool { return s.job == job })
		if holds && node.missed > 1 {
			left := time.Duration(int64(heartbeatsPerTimeout-node.missed+1) * c.heartbeat()).Round(time.Second)
			say("Node %s holds some of its tasks and has missed heartbeats. It will be given up in about %s.", node.Name, left)
		}
	}
	return reasons
}

func (c *Core) whyNoRoom(job *Job) []string {
	if c.nodes.Len() == 0 {
		return []string{"The cluster has no nodes. Add this machine with `skep agent`, or another with `skep node invite`."}
	}
	if err := c.checkPossible(job.Spec); err != nil {
		return []string{fmt.Sprintf("As things are, %v. `skep set %d` changes what it needs.", err, job.ID)}
	}
	var refusals [sched.Refusals]int
	var absent []string
	var holders []int64
	for _, node := range c.nodes.Values() {
		refusal := job.shape.Refuse(cmp.Or(node.shown, node.empty()))
		switch {
		case refusal == sched.NotNamed:
			continue
		case node.shown == nil && !refusal.Lasting():
			absent = append(absent, fmt.Sprintf("%s is %s", node.Name, strings.Replace(node.State.Word(), "up", "leaving", 1)))
			continue
		}
		refusals[refusal]++
		for _, share := range node.shares.Values() {
			if !refusal.Lasting() && share.job != job {
				holders = append(holders, share.JobID)
			}
		}
	}
	const few = 5
	if len(absent) > few {
		absent = []string{spec.Count(int64(len(absent)), "node") + " not up"}
	}
	nodes := strings.Trim(describe(refusals)+", "+strings.Join(absent, ", "), ", ")
	reasons := []string{fmt.Sprintf("Waiting for %s for each task: %s.", amount(job.shape.Needs), nodes)}
	if refusals[sched.Accepted] > 0 {
		reasons = append(reasons, "That room is being kept for a larger job that is ahead of it.")
	}
	if job.busy > 0 {
		reasons = append(reasons, fmt.Sprintf("It has %s running, and the next starts when there is room.", spec.Count(job.busy, "task")))
	}
	if slices.Sort(holders); len(holders) > 0 {
		holders = slices.Compact(holders)
		reasons = append(reasons, fmt.Sprintf("Other work on the nodes that it could use: %s.", jobList(holders[:min(few, len(holders))], len(holders))))
	}
	if count, first := c.view.Ahead(c.claim(job), few); count > 0 {
		reasons = append(reasons, fmt.Sprintf("Waiting ahead of it: %s. `skep set %d --priority N` moves it up.", jobList(first, count), job.ID))
	}
	return reasons
}

// jobList names some of count jobs.
func jobList(some []int64, count int) string {
	names := make([]string, len(some))
	for i, id := range some {
		names[i] = strconv.FormatInt(id, 10)
	}
	list := strings.Join(names, ", ")
	switch {
	case count == 1:
		return "job " + list
	case count > len(some):
		return fmt.Sprintf("jobs %s and %d more", list, count-len(some))
	}
	return "jobs " + list
}
