package core_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
)

func (s *script) printAttempt(attempt core.Attempt) {
	if attempt.GetOutcome() == api.Outcome_OUTCOME_EVICTED {
		s.evictions++
	} else if s.quiet {
		return
	}
	how := fmt.Sprint("exit ", attempt.GetExitCode())
	if attempt.GetError() != "" {
		how = attempt.GetError()
	}
	fmt.Fprintf(s.out, "task %d.%d, attempt %d on %s, ran %v: %s -> %s\n",
		attempt.Job, attempt.Position+1, attempt.GetNumber(), attempt.GetNode(), time.Duration(attempt.GetRunTimeNs()), how, attempt.State.Word())
}

// printMail prints one line for each message that says anything.
func (s *script) printMail(mail core.Mail) {
	var parts []string
	if mail.Orders.GetRegister() {
		parts = append(parts, "register")
	}
	if terms := mail.Orders.GetTerms(); terms != nil {
		parts = append(parts, fmt.Sprint("heartbeat every ", time.Duration(terms.GetHeartbeatNs())))
	}
	if mail.Orders.GetShutdownAt() != 0 {
		parts = append(parts, "power off")
	}
	opens := 0
	for i, order := range mail.Orders.GetOrders() {
		if order.GetOpen() != nil {
			opens++
		}
		parts = append(parts, describeOrder(order, mail.Jobs[i].ID))
	}
	if opens > 4 || len(mail.Jobs) > 6 {
		summary := fmt.Sprintf("%d orders that open no share", len(mail.Jobs))
		if opens > 0 {
			summary = fmt.Sprintf("open %d shares, in %d orders", opens, len(mail.Jobs))
		}
		parts = append(parts[:len(parts)-len(mail.Jobs)], summary)
	}
	if len(parts) > 0 && !s.quiet {
		fmt.Fprintf(s.out, "to %s: %s\n", mail.Node, strings.Join(parts, "; "))
	}
}

func describeOrder(order *api.Order, job int64) string {
	share := fmt.Sprint("s", order.GetShare())
	ending := "stop"
	if order.GetDiscard() {
		ending = "abort"
	}
	indexes := func(tasks *api.Slice) string {
		if tasks.GetCount() == 1 {
			return fmt.Sprint(tasks.GetFirst() + 1)
		}
		return fmt.Sprintf("%d-%d", tasks.GetFirst()+1, tasks.GetFirst()+tasks.GetCount())
	}
	switch kind := order.GetKind().(type) {
	case *api.Order_Open:
		for i, granted := range [][]int32{kind.Open.GetGpus(), kind.Open.GetPorts()} {
			if len(granted) > 0 {
				share += fmt.Sprint([]string{" on GPUs ", " with ports "}[i], granted)
			}
		}
		return strings.Join(append([]string{"open", share}, kind.Open.GetVariables()...), " ")
	case *api.Order_Batch:
		text := fmt.Sprintf("run %d.%s in %s", job, indexes(kind.Batch.GetTasks()), share)
		if kind.Batch.GetOpen() != nil {
			text += " as heir"
		}
		if attempt := kind.Batch.GetAttempt(); attempt > 1 {
			text += fmt.Sprint(" as attempt ", attempt)
		}
		return text
	case *api.Order_Abort:
		return fmt.Sprintf("%s task %s in %s", ending, indexes(kind.Abort), share)
	case *api.Order_Recall:
		return "recall " + share
	case *api.Order_Freeze:
		if kind.Freeze {
			return "freeze " + share
		}
		return "thaw " + share
	case *api.Order_TimeLimitNs:
		return fmt.Sprintf("limit %s to %v", share, time.Duration(kind.TimeLimitNs))
	case *api.Order_Release:
		return "release " + share
	}
	return ending + " " + share
}

// printJobs prints the jobs whose counts have changed.
func (s *script) printJobs() {
	for _, id := range slices.Sorted(maps.Keys(s.jobs)) {
		job := s.jobs[id]
		var counts []string
		for i, n := range []int64{job.Running, job.Waiting, job.Paused, job.Succeeded, job.Failed, job.Cancelled()} {
			if n > 0 {
				counts = append(counts, fmt.Sprint(n, " ", []string{"running", "waiting", "paused", "succeeded", "failed", "cancelled"}[i]))
			}
		}
		line := fmt.Sprintf("job %d %s: %s", id, job.State().Word(), strings.Join(counts, ", "))
		if step := job.Spec.GetStep(); step != "" {
			line += "; step " + step
		}
		if job.Spec.GetWorker() {
			line += fmt.Sprintf("; %d shares", len(s.core.Shares(job)))
		}
		if job.EndedAt != 0 {
			line += "; ended"
		}
		if s.shown[id] != line && !s.quiet {
			fmt.Fprintln(s.out, line)
		}
		s.shown[id] = line
	}
}
