package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/account"
	"github.com/skep/skep/internal/gpu"
	"github.com/skep/skep/internal/process"
)

// offerGPUs returns the devices with some indexes or, if that is nil, all that the agent may use.
func offerGPUs(ctx context.Context, indexes []int32) (offered []*api.GPU, err error) {
	if indexes != nil && len(indexes) == 0 {
		return nil, nil
	}
	devices, err := gpu.Query(ctx)
	if list, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		devices = gpu.Visible(devices, list)
	}
	if indexes != nil && err == nil {
		devices, err = gpu.Choose(devices, indexes)
	}
	switch {
	case err != nil && indexes != nil:
		return nil, fmt.Errorf("cannot offer --gpus: %w", err)
	case err != nil && !errors.Is(err, exec.ErrNotFound):
		slog.Warn("offering no GPUs until the agent is started again", "reason", err)
	}
	for _, d := range devices {
		offered = append(offered, &api.GPU{Index: d.Index, Model: d.Model, Memory: d.Memory})
	}
	return offered, nil
}

// device is what the agent has seen of an offered GPU.
type device struct {
	// use is replaced and never changed, since a report that is being sent may have it.
	use *api.GPUUse
	// idleSince is zero unless it is held and does no work.
	idleSince time.Time
	// heldAt is when a share was last known to hold it.
	heldAt time.Time
}

// sighting is one look at the GPUs and at who uses them.
type sighting struct {
	began   time.Time
	devices []gpu.Device
	table   process.Table
	// accounts has an entry for each of the devices' processes that is in the table.
	accounts map[int]string
}

func sight(ctx context.Context) (s sighting, err error) {
	s = sighting{began: time.Now(), accounts: map[int]string{}}
	s.devices, err = gpu.Query(ctx)
	for _, d := range s.devices {
		for _, pid := range d.PIDs {
			if s.table == nil {
				s.table = process.Scan()
			}
			if p, ok := process.Find(pid); ok && !p.Dying {
				if uid, ok := p.UID(); ok {
					s.accounts[pid] = account.Name(uid)
				}
			}
		}
	}
	return s, err
}

const sightEvery = 2 * time.Second

// watchGPUs looks once, so that the first heartbeat names outsiders, and from then on in the background.
// While nvidia-smi fails, the last look stands.
func (a *agent) watchGPUs(ctx context.Context) {
	if len(a.machine.GetGpus()) == 0 {
		return
	}
	for _, offered := range a.machine.GetGpus() {
		a.devices[offered.GetIndex()] = &device{use: &api.GPUUse{Index: offered.GetIndex()}}
	}
	failing := false
	look := func(deliver func(func())) {
		s, err := sight(ctx)
		if err == nil {
			deliver(func() { a.noteGPUs(s) })
		} else if !failing && ctx.Err() == nil {
			slog.Warn("cannot see who uses the GPUs", "reason", err)
		}
		failing = err != nil
	}
	look(func(act func()) { act() })
	go every(ctx, sightEvery, func() { look(a.post) })
}

// noteHeld must be called for a share that ends, since its processes may be in a look that is under way.
func (a *agent) noteHeld(holding *api.Holding) {
	for _, index := range holding.GetGpus() {
		if d := a.devices[index]; d != nil {
			d.heldAt = time.Now()
		}
	}
}

func (a *agent) noteGPUs(s sighting) {
	ours, changed := map[int]bool{}, false
	for r := range a.runners {
		a.noteHeld(r.holding)
		processes := r.processes
		if !r.dead {
			processes = s.table.Descendants(r.pid())
		}
		for _, p := range processes {
			ours[p.PID] = true
		}
	}
	for _, seen := range s.devices {
		d := a.devices[seen.Index]
		if d == nil {
			continue
		}
		held := !d.heldAt.Before(s.began)
		use := &api.GPUUse{Index: seen.Index, PercentBusy: max(seen.PercentBusy, 0), MemoryUsed: seen.MemoryUsed, Outsider: s.outsider(seen, ours, held)}
		switch {
		case !held || seen.PercentBusy != 0:
			d.idleSince = time.Time{}
		case d.idleSince.IsZero():
			d.idleSince = time.Now()
		default:
			use.IdleNs = int64(time.Since(d.idleSince))
		}
		changed, d.use = changed || use.GetOutsider() != d.use.GetOutsider(), use
	}
	if changed {
		a.heartbeat()
	}
}

// outsider names a process outside skep that uses a device. One that cannot be found is in another pid
// namespace, where a share's own processes are too if the agent is in a container.
func (s sighting) outsider(d gpu.Device, ours map[int]bool, held bool) string {
	for _, pid := range d.PIDs {
		switch name, found := s.accounts[pid]; {
		case ours[pid]:
		case found:
			return fmt.Sprintf("%s (pid %d)", name, pid)
		case held:
		case pid == gpu.Unknown:
			return "an unknown process"
		default:
			return fmt.Sprintf("an unknown account (pid %d)", pid)
		}
	}
	return ""
}
