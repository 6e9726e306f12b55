package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

// work is the group that limits a runner's tasks. The runner's memory is outside it, so it is never the one
// that is killed.
func work(g *api.Cgroup) *api.Cgroup {
	if g.GetUnified() {
		return Child(g, "work")
	}
	return g
}

// Create makes a runner's group, and sets the attributes with which the runner must be started. Call started
// afterwards, unless there is an error.
func Create(g *api.Cgroup, attributes *syscall.SysProcAttr) (started func(), err error) {
	if err := create(g); err != nil || !g.GetUnified() {
		return func() {}, err
	}
	runner := Child(g, "runner")
	if err := errors.Join(delegate(g), create(work(g)), create(runner)); err != nil {
		return nil, err
	}
	dir, err := os.Open(runner.GetMemory())
	if err != nil {
		return nil, err
	}
	process.StartIn(attributes, int(dir.Fd()))
	return func() { _ = dir.Close() }, nil
}

// Entrust lets a runner start tasks once it has a user's uid. Version 2 wants the right to write to the
// processes of both the target and the group above the two. A task has the same rights, and gains nothing:
// that group can hold no process, and the runner's is closed to it.
func Entrust(g *api.Cgroup, uid uint32) error {
	if !g.GetUnified() {
		return nil
	}
	give := func(g *api.Cgroup) error { return os.Chown(filepath.Join(g.GetMemory(), "cgroup.procs"), int(uid), -1) }
	return errors.Join(give(g), give(work(g)))
}

// Limits are those of one share. A new group has the zero value, which is none.
type Limits struct {
	Memory, MilliCPUs, Processes int64
}

// Limit writes those of a runner's limits that differ from the old.
func Limit(g *api.Cgroup, old, limits Limits) (err error) {
	if g == nil {
		return nil
	}
	if limits.Memory != old.Memory {
		err = limitMemory(work(g), limits.Memory)
	}
	if limits.MilliCPUs != old.MilliCPUs {
		err = errors.Join(err, weigh(g, limits.MilliCPUs), limitCPU(work(g), limits.MilliCPUs))
	}
	if processes := limits.Processes; processes != old.Processes && g.GetPids() != "" {
		if !g.GetUnified() {
			processes++ // the runner's thread
		}
		err = errors.Join(err, write(work(g).GetPids(), "pids.max", processes))
	}
	return err
}

// Roomy says whether a runner's group can take a share with this much memory. What earlier tasks left in the
// page cache or in /dev/shm is still counted against it, and pushing that out is slow or impossible.
func Roomy(g *api.Cgroup, memory int64) bool {
	return g == nil || memory == 0 || number(read(work(g).GetMemory(), namesIn(g).usage)) <= memory/2
}

// leastMemory lets the kernel get as far as starting a process, which can then be seen to run out.
const leastMemory = 1 << 20

// limitMemory also closes the way out through swap.
func limitMemory(g *api.Cgroup, memory int64) error {
	dir, names := g.GetMemory(), namesIn(g)
	var limit any = max(memory, leastMemory)
	if memory == 0 {
		limit = names.none
	}
	if g.GetUnified() {
		return errors.Join(write(dir, names.limit, limit), optional(write(dir, "memory.swap.max", 0)))
	}
	// The limit with swap may never be below the one without. A kernel that does not count swap lacks it.
	const withSwap = "memory.memsw.limit_in_bytes"
	return errors.Join(optional(write(dir, withSwap, names.none)), write(dir, names.limit, limit),
		optional(write(dir, withSwap, limit)), write(dir, "memory.swappiness", 0))
}

// weigh gives a group the default weight for each of its CPUs, within the kernel's bounds.
func weigh(g *api.Cgroup, milli int64) error {
	switch {
	case g.GetCpu() == "":
		return nil
	case g.GetUnified():
		return write(g.GetCpu(), "cpu.weight", min(max(milli/10, 1), 10000))
	}
	return write(g.GetCpu(), "cpu.shares", min(max(milli*1024/1000, 2), 1<<18))
}

func limitCPU(g *api.Cgroup, milli int64) error {
	// In microseconds of the default period, which is 100 ms. The kernel takes no less than 1 ms.
	quota := max(milli*100, 1000)
	switch {
	case g.GetCpu() == "":
		return nil
	case g.GetUnified():
		return optional(write(g.GetCpu(), "cpu.max", quota))
	}
	err := write(g.GetCpu(), "cpu.cfs_quota_us", quota)
	if errors.Is(err, syscall.EINVAL) {
		return write(g.GetCpu(), "cpu.cfs_quota_us", -1) // it exceeds the container's, which then holds instead
	}
	return optional(err)
}

// bottomUp visits a group's folders, each after those within it. A task that is root may have made some.
func bottomUp(g *api.Cgroup, visit func(dir string)) {
	var walk func(dir string)
	walk = func(dir string) {
		for _, name := range subgroups(dir) {
			walk(filepath.Join(dir, name))
		}
		visit(dir)
	}
	for _, dir := range dirs(g) {
		walk(dir)
	}
}

// Members returns the ids of the processes in a runner's group.
func Members(g *api.Cgroup) map[int]bool {
	pids := map[int]bool{}
	bottomUp(g, func(dir string) {
		for _, pid := range members(dir) {
			pids[pid] = true
		}
	})
	return pids
}

// Remove removes a runner's group, whose processes must have been killed. They may take a moment to leave it.
func Remove(g *api.Cgroup) (err error) {
	for pause := time.Millisecond; ; pause *= 2 {
		err = nil
		bottomUp(g, func(dir string) { err = errors.Join(err, optional(os.Remove(dir))) })
		if err == nil || pause > time.Second {
			return err
		}
		time.Sleep(pause)
	}
}
