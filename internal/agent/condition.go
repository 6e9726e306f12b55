package agent

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
)

// condition is the state of the machine, for heartbeats.
type condition struct {
	load      float64
	available int64
	short     bool
	busyPorts []int32
}

// memory returns the machine's, or its container's if that is less.
func (h *host) memory() (total, available int64, err error) {
	machine, err := mem.VirtualMemory()
	if err != nil {
		return 0, 0, err
	}
	total, available = h.container.Memory(int64(machine.Total), int64(machine.Available))
	return total, available, nil
}

// measure returns whatever the machine will say of its state.
func (h *host) measure(last condition) (now condition) {
	if average, err := load.Avg(); err == nil {
		now.load = average.Load1
	}
	if total, available, err := h.memory(); err == nil {
		now.available, now.short = available, shortOfMemory(last.short, total, available)
	}
	now.busyPorts = slices.DeleteFunc(process.Listening(), func(port int32) bool {
		return !slices.ContainsFunc(h.machine.GetPorts(), func(r *api.PortRange) bool { return r.GetFirst() <= port && port <= r.GetLast() })
	})
	slices.Sort(now.busyPorts)
	now.busyPorts = slices.Compact(now.busyPorts)
	return now
}

// shortOfMemory begins below a fiftieth of the total, from 32 MiB to 1 GiB. It ends only at twice that, so
// that it does not flap with each task that starts.
func shortOfMemory(was bool, total, available int64) bool {
	mark := min(max(total/50, 32<<20), 1<<30, total/4)
	if was {
		mark *= 2
	}
	return available < mark
}

// every calls a function with pauses between, until ctx ends.
func every(ctx context.Context, pause time.Duration, call func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			call()
		}
	}
}

// watchCondition measures once, and from then on in the background.
func (a *agent) watchCondition(ctx context.Context) {
	last := a.measure(condition{})
	a.condition = last
	go every(ctx, time.Second, func() {
		now := a.measure(last)
		last = now
		a.post(func() {
			changed := now.short != a.condition.short
			if a.condition = now; changed {
				slog.Warn("the machine's memory has crossed its mark", "available", spec.FormatSize(now.available), "holding_starts", now.short)
				a.heartbeat()
			}
		})
	})
}
