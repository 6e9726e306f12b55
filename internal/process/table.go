// Package process is what skep asks of the operating system: processes, mainly, and their limits, disks and terminals.
// All that differs between Linux and macOS is here.
package process

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Process is one entry of the process table.
type Process struct {
	PID, Parent, Session int
	// Start tells a process from a later one with the same id.
	Start uint64
	// Memory is its resident size, where the system tells it cheaply.
	Memory int64
	// CPU is what it and the children that it has reaped have used, where the system tells it cheaply.
	CPU time.Duration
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
	// With, if set, takes the place of SIGTERM, and goes only to those that are found first. What they start is their own.
	With syscall.Signal
	// Killed is set once any had to be.
	Killed bool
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
	late, asking := time.Since(e.KillAt), e.With == 0 || len(e.asked) == 0
	for _, p := range remaining {
		// An error means that it has gone, or cannot be ended. The next look shows which.
		if late >= 0 {
			_, e.Killed = syscall.Kill(p.PID, syscall.SIGKILL), true
		} else if asking && !e.asked[p.PID] {
			e.asked[p.PID] = true
			_ = syscall.Kill(p.PID, cmp.Or(e.With, syscall.SIGTERM))
			_ = syscall.Kill(p.PID, syscall.SIGCONT) // a stopped process would never see the SIGTERM
		}
	}
	return late < unkillable
}

// Freeze stops the processes that find returns, and any that they start meanwhile. It returns those that were running.
func Freeze(find func() []Process) (stopped []Process) {
	// One that waits for a disk or a child's exec stops when that is over, which is not waited for.
	for range 50 {
		running := slices.DeleteFunc(find(), func(p Process) bool { return p.Stopped })
		for _, p := range running {
			if _ = syscall.Kill(p.PID, syscall.SIGSTOP); !slices.ContainsFunc(stopped, p.Is) {
				stopped = append(stopped, p)
			}
		}
		if len(running) == 0 {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return stopped
}

// Thaw undoes Freeze.
func Thaw(stopped []Process) {
	for _, p := range stopped {
		if now, ok := Find(p.PID); ok && now.Is(p) {
			_ = syscall.Kill(p.PID, syscall.SIGCONT) // it may have been killed
		}
	}
}

// Disk returns the bytes that users may still write on the disk of a folder, and its size.
func Disk(dir string) (free, total int64) {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return 0, 0
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), int64(stat.Blocks * uint64(stat.Bsize))
}
