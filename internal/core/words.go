package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/skep/skep/internal/sched"
	"github.com/skep/skep/internal/spec"
)

// quantity writes so much of one resource, named as by Budget.Lacks.
func quantity(what string, n int64) string {
	switch what {
	case sched.CPUs, sched.GPUs:
		if n == 1000 {
			return "1" + strings.TrimSuffix(what, "s")
		}
		return spec.FormatCPUs(n) + what
	case sched.Memory, sched.Disk:
		return spec.FormatSize(n) + what
	}
	return fmt.Sprintf("%d of %s", n, what)
}

func describe(r sched.Resources) string {
	parts := []string{quantity(sched.CPUs, r.MilliCPUs)}
	add := func(what string, n int64) {
		if n > 0 {
			parts = append(parts, quantity(what, n))
		}
	}
	add(sched.Memory, r.Memory)
	add(sched.GPUs, r.MilliGPUs)
	add(sched.Disk, r.Disk)
	for _, name := range slices.Sorted(maps.Keys(r.Named)) {
		add(name, r.Named[name])
	}
	return series(parts)
}

// series joins words as "a, b and c".
func series(words []string) string {
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}

func tally(refusals [sched.Refusals]int) string {
	var parts []string
	for refusal, count := range refusals {
		if count > 0 && sched.Refusal(refusal) != sched.NotNamed {
			parts = append(parts, fmt.Sprintf("%s %s", spec.Count(int64(count), "node"), sched.Refusal(refusal)))
		}
	}
	return strings.Join(parts, ", ")
}
