package api

import (
	"slices"
	strings "strings"
	"time"
)

// IsOf says whether an event is of one of some types, or of their families. All are of none.
func (h *Happening) IsOf(types []string) bool {
	family, _, _ := strings.Cut(h.GetType(), ".")
	return len(types) == 0 || slices.Contains(types, family) || slices.Contains(types, h.GetType())
}

// EventTypes lists them all.
var EventTypes = strings.Fields(`job.submitted job.started job.succeeded job.failed job.cancelled job.retried
	service.rolled_out service.failed service.instance_failed service.crashing service.degraded service.healthy schedule.skipped schedule.refused
	node.up node.stopped node.lost node.removed node.cordoned node.draining node.quarantined node.downtime node.away cluster.alarm`)

// Plain returns an event as `skep events --json` prints it, and webhooks are sent it.
func (h *Happening) Plain() any {
	return struct {
		Sequence int64     `json:"sequence"`
		Time     time.Time `json:"time"`
		Type     string    `json:"type"`
		Name     string    `json:"name"`
		Job      int64     `json:"job,omitzero"`
		User     string    `json:"user,omitzero"`
		Message  string    `json:"message"`
	}{h.GetSequence(), time.Unix(0, h.GetAt()).UTC(), h.GetType(), h.GetName(), h.GetJob(), h.GetUser(), h.GetMessage()}
}
