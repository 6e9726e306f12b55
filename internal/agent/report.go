package agent

import (
	"log/slog"
	"slices"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spool"
)

const (
	// maxUnstored is how many reports may be on their way. Events wait in the spools meanwhile, and so
	// reports grow as the server gets busier.
	maxUnstored = 3
	// A report may take twice as many bytes after each that was stored promptly, and half after each that
	// was not. The server hears nothing else from the node while one is on its way.
	maxReportBytes = 4 << 20
	promptly       = time.Second
)

// receipt says how far one report went in each spool.
type receipt struct {
	number int64
	marks  []mark
	sentAt time.Time
}

type mark struct {
	runner *handle
	offset int64
	// ended is set if the report said that the runner's share has ended.
	ended bool
}

// report sends what the spools hold, as far as the server keeps up.
func (a *agent) report() {
	for a.stream != nil && a.stream.heard && len(a.stream.unstored) < maxUnstored {
		var events []*api.Event
		var marks []mark
		var size int64
		// A map is walked from a random place, so no spool is always left for last.
		for r := range a.runners {
			from, hold := r.sent, a.stream.full && !r.discarded
			if r.heldBack = r.heldBack && hold; r.heldBack {
				continue
			}
			if some := r.unsent(a.stream.reportBytes - size); hold && slices.ContainsFunc(some, func(e *api.Event) bool { return e.Bulk() != nil }) {
				r.sent, r.endSent, r.heldBack = from, false, true // so that other shares' results still arrive
			} else if len(some) > 0 {
				events, marks = append(events, some...), append(marks, mark{r, r.sent, r.endSent})
			}
			if size += r.sent - from; size >= a.stream.reportBytes {
				break
			}
		}
		if len(events) == 0 {
			return
		}
		s := a.stream
		s.number++
		s.unstored = append(s.unstored, receipt{s.number, marks, time.Now()})
		a.send(&api.Report{Events: events, Number: s.number})
	}
}

// unsent returns the runner's next events, and counts them as sent.
func (r *handle) unsent(limit int64) (events []*api.Event) {
	if r.sent < r.written {
		var err error
		if events, r.sent, err = spool.Read(r.spool, r.sent, r.written, limit); len(events) == 0 {
			// Only a dead runner leaves a torn event. If a live one's cannot be read, it is of no more use.
			if !r.dead {
				slog.Error("cannot read a spool", "runner", r.id, "error", err)
				r.disconnect()
			}
			r.written = r.sent
		}
	}
	for i, event := range events {
		if !r.credible(event) {
			events[i] = &api.Event{} // which means nothing, and lets the spool be acknowledged all the same
			continue
		}
		if result := event.GetResult(); result != nil && r.sampled.Contains(event.GetTasks().GetBatch(), event.GetTasks().GetFirst()) &&
			result.GetOutcome() != api.Outcome_OUTCOME_OUT_OF_MEMORY {
			result.PeakMemory = max(result.PeakMemory, r.peak)
		}
	}
	if r.gone && r.sent == r.written && !r.endSent {
		r.endSent = true
		events = append(append(events, r.refused...), &api.Event{Share: r.holding.GetShare(), Kind: &api.Event_Ended{Ended: "its runner exited"}})
	}
	return events
}

// credible says whether an event may be passed on. A runner has its user's rights, so it speaks only for the
// share that it has now: the server has forgotten those before. One that says what no runner would is given up.
func (r *handle) credible(event *api.Event) bool {
	if r.holding == nil || event.GetShare() != r.holding.GetShare() {
		return false
	}
	if _, ended := event.GetKind().(*api.Event_Ended); ended || event.Oversized() {
		slog.Error("a runner has spooled an event that cannot be true", "runner", r.id)
		r.disconnect()
		return false
	}
	return true
}

// acknowledge notes that the server has stored the reports up to a number.
func (a *agent) acknowledge(number int64) {
	s := a.stream
	for ; len(s.unstored) > 0 && s.unstored[0].number <= number; s.unstored = s.unstored[1:] {
		if time.Since(s.unstored[0].sentAt) < promptly {
			s.reportBytes = min(2*s.reportBytes, maxReportBytes)
		} else {
			s.reportBytes = max(s.reportBytes/2, spool.MinRead)
		}
		for _, m := range s.unstored[0].marks {
			m.runner.stored = m.offset
			if m.ended {
				a.forget(m.runner)
			}
		}
	}
}
