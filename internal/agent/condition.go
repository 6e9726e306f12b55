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
	"github.com/skep/skep/internal/spool"
)

// condition is the state of the machine, for heartbeats.
type condition struct {
	load      float64
	available int64
	short     bool
	busyPorts []int32
	// away and fault are why it should be given no work, if it should not.
	away, fault string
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
	now.fault = h.fault(last.fault != "")
	slices.Sort(now.busyPorts)
	now.busyPorts = slices.Compact(now.busyPorts)
	return now
}

// fault says which of the disks that tasks need is full, if one is. Once it has been, it takes twice the room to be well again.
func (h *host) fault(was bool) string {
	for _, dir := range []string{h.home, h.scratch.Dir} {
		free, total := process.Disk(dir)
		mark := min(spool.Full, total/20)
		if free < mark || was && free < 2*mark {
			return "the disk of " + dir + " is full"
		}
	}
	return ""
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
	owner := &ownerWatch{host: a.host}
	last := a.measure(condition{})
	last.away = owner.look()
	a.condition = last
	go every(ctx, time.Second, func() {
		now := a.measure(last)
		now.away = owner.look()
		last = now
		a.post(func() {
			changed := now.short != a.condition.short || now.away != a.condition.away || now.fault != a.condition.fault
			if a.condition = now; changed {
				slog.Warn("the machine's condition has changed", "available", spec.FormatSize(now.available), "short_of_memory", now.short, "away", now.away, "fault", now.fault)
				a.heartbeat()
			}
		})
	})
}
