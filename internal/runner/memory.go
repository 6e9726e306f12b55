package runner

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/protocol"
	"github.com/skep/skep/internal/spec"
)

// heedWatchdog takes the agent's finding, if it is about the family that is running now.
func (r *runner) heedWatchdog(overrun *api.Overrun) {
	if f := r.family; f != nil && slices.Contains(overrun.GetPids(), int32(f.pid)) {
		f.overrun = overrun.GetMemory()
	}
}

// outOfMemory says whether any of the family's processes was killed for memory, or must be. Once true it
// stays so: whatever the others then do cannot be trusted.
func (f *family) outOfMemory() bool {
	f.starved = f.starved || f.overrun > 0 || f.runner.cgroup.Killed()
	return f.starved
}

// checkMemory must come between reading a worker's answers and believing them. A worker that outlives a child
// which was killed may answer as if all were well. One that was itself killed gave its answers before that.
func (w *worker) checkMemory() {
	if w.starved || !w.outOfMemory() {
		return
	}
	if p, alive := process.Find(w.pid); alive && !p.Dying && w.overrun == 0 {
		w.parser = protocol.Parser{}
	}
	w.dismiss(api.Outcome_OUTCOME_OUT_OF_MEMORY, "")
}

// blameMemory makes a result say that the family ran out of memory.
func (f *family) blameMemory(result *api.Attempt, s *share) {
	granted, peak := s.spec.GetNeeds().GetMemory(), cmp.Or(f.overrun, result.GetPeakMemory())
	if granted > 0 && f.overrun == 0 {
		peak = f.runner.cgroup.Peak(granted)
	}
	result.Outcome, result.PeakMemory = api.Outcome_OUTCOME_OUT_OF_MEMORY, peak
	result.ExitCode = cmp.Or(result.GetExitCode(), 128+int32(syscall.SIGKILL))
	result.Error = fmt.Sprintf("it ran out of memory: it was granted %s, and reached %s", spec.FormatSize(granted), spec.FormatSize(peak))
	if granted == 0 {
		result.Error = fmt.Sprintf("it ran out of memory: it had no --mem, and reached %s when node %s had none left", spec.FormatSize(peak), f.runner.node)
	}
}
