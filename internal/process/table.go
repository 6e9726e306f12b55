// Package process finds and ends Unix processes. All that differs between Linux and macOS is here.
package process

import (
	"slices"
	"syscall"
	"time"
)

// Process is one entry of the process table.
type Process struct {
	PID, Parent, Session int
	// Start tells a process from a later one with the same id.
	Start uint64
	// Memory is its resident size, where the system tells it cheaply.
	Memory int64
	// A stopped process waits for SIGCONT. A dying one was killed, and runs no more of its own code.
	Stopped, Dying bool
}

// Table is the live processes at one moment, by parent.
type Table map[int][]Process

// Descendants returns all that is below a process.
func (t Table) Descendants(pid int) []Process {
	found := slices.Clone(t[pid])
	for i := 0; i < len(found); i++ {
		// The table is not read in one instant, so a reused id could close a loop.
		if found[i].PID != pid {
			found = append(found, t[found[i].PID]...)
		}
	}
	return found
}

// Families returns the processes for which root is true, and their descendants.
func (t Table) Families(root func(Process) bool) []Process {
	var found []Process
	for _, children := range t {
		for _, p := range children {
			if root(p) {
				found = append(append(found, p), t.Descendants(p.PID)...)
			}
		}
	}
	slices.SortFunc(found, func(a, b Process) int { return a.PID - b.PID })
	return slices.Compact(found)
}

// Is says whether two entries, from different moments, are the same process.
func (p Process) Is(other Process) bool { return p.PID == other.PID && p.Start == other.Start }

// RunsAs says whether a process has a real uid.
func (p Process) RunsAs(uid uint32) bool {
	owner, ok := p.UID()
	return ok && owner == uid
}

// Ending is the ending of some processes: SIGTERM for each as it is found, and SIGKILL after a grace period.
type Ending struct {
	KillAt time.Time
	asked  map[int]bool
}

// NewEnding starts the grace period.
func NewEnding(grace time.Duration) *Ending {
	return &Ending{KillAt: time.Now().Add(grace), asked: map[int]bool{}}
}

// unkillable is how long a process may survive SIGKILL before it is given up. It is then stuck in the
// kernel, or has become another user's.
const unkillable = 30 * time.Second

// Signal does what is due to the processes that remain. Call it until none do, or it returns false.
func (e *Ending) Signal(remaining []Process) (hopeful bool) {
	late := time.Since(e.KillAt)
	for _, p := range remaining {
		// An error means that it has gone, or cannot be ended. The next look shows which.
		if late >= 0 {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		} else if !e.asked[p.PID] {
			e.asked[p.PID] = true
			_ = syscall.Kill(p.PID, syscall.SIGTERM)
			_ = syscall.Kill(p.PID, syscall.SIGCONT) // a stopped process would never see the SIGTERM
		}
	}
	return late < unkillable
}
