// Package cgroup holds tasks to their memory, CPUs and number of processes, with version 1 or 2 of Linux's
// control groups. Its groups lie beneath the agent's own, so that the limits of the agent's container hold:
//
//	OWN/skep-NODE/             all tasks, capped at the memory that the node offers
//	OWN/skep-NODE/ID/          the tasks of one runner; in version 2 it has only these two:
//	OWN/skep-NODE/ID/runner/   the runner
//	OWN/skep-NODE/ID/work/     its tasks
//	OWN/skep-rest/             in version 2, the processes that were in OWN
//
// A nil *api.Cgroup is a node without them, and what is done to one succeeds and does nothing.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/skep/skep/api"
)

// unlimited is what a limit reads as if there is none.
const unlimited = math.MaxInt64

// The names of files differ between the versions.
type names struct {
	limit, usage, peak, events string
	// none is how to write that there is no limit. total begins the keys in memory.stat that include subgroups.
	none, total string
}

func namesIn(g *api.Cgroup) names {
	if g.GetUnified() {
		return names{"memory.max", "memory.current", "memory.peak", "memory.events", "max", ""}
	}
	return names{"memory.limit_in_bytes", "memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control", "-1", "total_"}
}

func read(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file)) // a missing file says nothing
	return string(text)
}

// number is unlimited for anything but a number from 0, such as "max" and "-1".
func number(text string) int64 {
	if n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil && n >= 0 {
		return n
	}
	return unlimited
}

// keyed returns the number after a key, or 0, in text with a pair on each line.
func keyed(text, key string) int64 {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return number(value)
		}
	}
	return 0
}

func write(dir, name string, value any) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}

// optional forgives the lack of a file that not every kernel has.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// dirs returns a group's distinct folders.
func dirs(g *api.Cgroup) []string {
	all := slices.DeleteFunc([]string{g.GetMemory(), g.GetCpu(), g.GetPids()}, func(dir string) bool { return dir == "" })
	slices.Sort(all)
	return slices.Compact(all)
}

// Child names a group within another, or with ".." the one above it.
func Child(g *api.Cgroup, name string) *api.Cgroup {
	if g == nil {
		return nil
	}
	in := func(dir string) string {
		if dir == "" {
			return ""
		}
		return filepath.Join(dir, name)
	}
	return &api.Cgroup{Unified: g.GetUnified(), Memory: in(g.GetMemory()), Cpu: in(g.GetCpu()), Pids: in(g.GetPids())}
}

func create(g *api.Cgroup) error {
	for _, dir := range dirs(g) {
		// Tasks may read their limits, as Go and Java do to size themselves.
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) { //nolint:gosec // as above
			return err
		}
	}
	return nil
}

func members(dir string) (pids []int) {
	for word := range strings.FieldsSeq(read(dir, "cgroup.procs")) {
		if pid, err := strconv.Atoi(word); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
