package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

// Handle is a runner's hold on its group, which lasts after it has given up root. A nil one has no group.
type Handle struct {
	// dir is where tasks are born in version 2. peak is nil before Linux 5.19.
	dir, events, peak *os.File
	kills             int64
	buffer            [512]byte
}

// Enter arranges for the calling thread's children to be in a group. In version 1 the thread itself joins,
// so it must be locked, and not the process's first: memory is counted wherever that one is.
func Enter(g *api.Cgroup) (h *Handle, err error) {
	if g == nil {
		return nil, nil
	}
	h = &Handle{}
	dir, names := work(g).GetMemory(), namesIn(g)
	if g.GetUnified() {
		h.dir, err = os.Open(dir)
	} else {
		for _, dir := range dirs(g) {
			const caller = 0
			err = errors.Join(err, write(dir, "tasks", caller))
		}
	}
	if err != nil {
		return nil, err
	}
	h.peak, _ = os.Open(filepath.Join(dir, names.peak))
	h.events, err = os.Open(filepath.Join(dir, names.events))
	return h, err
}

// Place completes the attributes of a task's process.
func (h *Handle) Place(attributes *syscall.SysProcAttr) {
	if h != nil && h.dir != nil {
		process.StartIn(attributes, int(h.dir.Fd()))
	}
}

func (h *Handle) read(file *os.File) string {
	if file == nil {
		return ""
	}
	n, _ := syscall.Pread(int(file.Fd()), h.buffer[:], 0) // it fails only if the group has gone
	return string(h.buffer[:max(n, 0)])
}

// Killed says whether the kernel has killed a process of the group for memory, since this was last asked. It
// costs one system call.
func (h *Handle) Killed() bool {
	if h == nil {
		return false
	}
	before := h.kills
	h.kills = keyed(h.read(h.events), "oom_kill")
	return h.kills > before
}

// Peak returns the most that the group has used, up to its limit. Without a record of it, that is the limit.
func (h *Handle) Peak(limit int64) int64 { return min(number(h.read(h.peak)), limit) }
