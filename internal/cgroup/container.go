package cgroup

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/skep/skep/api"
)

// Container is the group in which this process was started, with those above it.
type Container struct {
	own *api.Cgroup
	// memory and cpu list the folders from its own up to the highest that can be seen.
	memory, cpu []string
}

// FindContainer never fails: without cgroups, it returns one that has no limits.
func FindContainer() Container {
	return findContainer(read("/proc/self", "cgroup"), read("/proc/self", "mountinfo"))
}

func findContainer(membership, mounts string) Container {
	find := func(controller string) []string { return lineage(membership, mounts, controller) }
	first := func(dirs []string) string { return append(slices.Clip(dirs), "")[0] }
	if memory := find("memory"); memory != nil {
		cpu := find("cpu")
		return Container{&api.Cgroup{Memory: memory[0], Cpu: first(cpu), Pids: first(find("pids"))}, memory, cpu}
	}
	all := find("")
	if len(all) > 1 && filepath.Base(all[0]) == restGroup {
		all = all[1:] // an earlier agent has moved what started this one
	}
	if all == nil {
		return Container{}
	}
	return Container{&api.Cgroup{Unified: true, Memory: all[0], Cpu: all[0], Pids: all[0]}, all, all}
}

// lineage finds this process's folder for a controller of version 1, or with "" for version 2, and those
// above it. The formats are in cgroups(7) and proc_pid_mountinfo(5).
func lineage(membership, mounts, controller string) []string {
	has := func(list string) bool { return slices.Contains(strings.Split(list, ","), controller) }
	var path string
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 && has(fields[1]) {
			path = fields[2]
		}
	}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 || (system[0] != "cgroup2" || controller != "") && (system[0] != "cgroup" || !has(system[2])) {
			continue
		}
		// In a container, a mount may show only part of the tree.
		within, err := filepath.Rel(mount[3], path)
		if err != nil || !filepath.IsLocal(within) || strings.HasPrefix(path, "/..") {
			continue
		}
		var found []string
		for ; within != "."; within = filepath.Dir(within) {
			found = append(found, filepath.Join(mount[4], within))
		}
		return append(found, mount[4])
	}
	return nil
}

// Memory lowers a machine's total and available memory to what the container allows.
func (c Container) Memory(total, available int64) (int64, int64) {
	names, machine := namesIn(c.own), total
	for _, dir := range c.memory {
		if limit := number(read(dir, names.limit)); limit < machine {
			// Cached files are given up on demand.
			stat := read(dir, "memory.stat")
			used := number(read(dir, names.usage)) - keyed(stat, names.total+"active_file") - keyed(stat, names.total+"inactive_file")
			total, available = min(total, limit), min(available, max(limit-max(used, 0), 0))
		}
	}
	return total, available
}

// MilliCPUs lowers a machine's CPUs to the container's quota.
func (c Container) MilliCPUs(milli int64) int64 {
	for _, dir := range c.cpu {
		quota, period, unified := strings.Cut(read(dir, "cpu.max"), " ")
		if !unified {
			quota, period = read(dir, "cpu.cfs_quota_us"), read(dir, "cpu.cfs_period_us")
		}
		if number(quota) != unlimited {
			milli = min(milli, number(quota)*1000/max(number(period), 1))
		}
	}
	return milli
}
