package runner

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
)

// A command is asked for a checkpoint by a signal, and has written it when it has exited. That holds for a periodic one
// too, after which it is started again in place: only then is the folder known to be whole.

// asking is a checkpoint that a task has been asked for.
type asking struct {
	// periodic is set if nothing else has called for the task's end. It then has as long as it takes.
	periodic bool
	// cutOff are the files in the folder that were being written by processes which the signal ends on the spot.
	cutOff listing
}

var crashes = []syscall.Signal{syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGABRT, syscall.SIGILL, syscall.SIGFPE, syscall.SIGKILL}

func (s *share) checkpointDir() string { return filepath.Join(s.desk, checkpointPart) }

// tendCheckpoint asks for a checkpoint when the task must end, or a periodic one is due.
func (c *child) tendCheckpoint(agenda *agenda) {
	a, job := c.attempt, c.attempt.share.spec
	grace, ending := time.Duration(job.GetGraceNs()), a.cause != api.Outcome_OUTCOME_UNSPECIFIED
	switch every := time.Duration(job.GetCheckpointEveryNs()); {
	case c.asking != nil && c.asking.periodic && (ending || !c.exitedAt.IsZero()):
		if at := agenda.now.Add(grace); at.Before(c.ending.KillAt) {
			c.ending.KillAt = at
		}
	case c.ending != nil || !c.exitedAt.IsZero() || a.discarded || a.cause == api.Outcome_OUTCOME_OUT_OF_MEMORY:
	case ending:
		c.ask(grace, false)
	case every > 0 && !a.fruitless && agenda.due(c.startedAt.Add(every)):
		c.ask(spec.MaxDuration, true)
	}
}

func (c *child) ask(grace time.Duration, periodic bool) {
	s := c.attempt.share
	signal, dir := spec.Signal(s.spec.GetCheckpointSignal()), s.checkpointDir()
	c.asking, c.ending = &asking{periodic: periodic, cutOff: listing{}}, process.NewEnding(grace)
	c.ending.With = signal
	// They are stopped until they have the signal, so that what they are writing then is what is seen here.
	process.Freeze(c.members)
	present := list(dir, ".")
	for _, p := range c.members() {
		for _, file := range p.Interrupts(signal) {
			if name, within := strings.CutPrefix(file, dir+"/"); within {
				c.asking.cutOff[name] = present[name]
			}
		}
	}
	c.signal(time.Now())
}

// saveCheckpoint sends the folder of a task that has been asked and has gone, unless it may be half written. It says
// whether the folder has changed.
func (c *child) saveCheckpoint() (changed bool, err error) {
	a := c.attempt
	dir := a.share.checkpointDir()
	present := list(dir, ".")
	if c.ending.Killed || c.outOfMemory() {
		return true, errors.New("it was killed before it had exited")
	}
	// A shell passes the signal that killed its child on in its status.
	if killer := syscall.Signal(c.result.GetExitCode() - 128); slices.Contains(crashes, killer) {
		return true, errors.New("it was killed by " + unix.SignalName(killer) + " before it had exited")
	}
	for name, was := range c.asking.cutOff {
		if now, there := present[name]; there && now == was {
			return true, fmt.Errorf("the signal cut off the writing of %.200s", name)
		}
	}
	if len(present) == 0 {
		return false, nil
	}
	// One that writes the same again has saved nothing new.
	if changed = !maps.Equal(present, c.checkpointWas); changed && c.asking.periodic {
		sum := checksum(dir, present.names())
		changed, a.savedSum = sum != a.savedSum, sum
	}
	if changed {
		c.announce()
		a.doubtful = c.result.GetExitCode() != 0
		err = a.send(true, dir, present.names())
	}
	return changed, err
}

var checksumSeed = maphash.MakeSeed()

func checksum(dir string, names []string) uint64 {
	var sum maphash.Hash
	sum.SetSeed(checksumSeed)
	for _, name := range names {
		_, _ = sum.WriteString(name) // it cannot fail
		if file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0); err == nil {
			_, _ = io.Copy(&sum, file) // a folder has no contents
			_ = file.Close()
		}
	}
	return sum.Sum64()
}

// keep sends what the task leaves, now that its processes have gone. It says whether it should start again in place.
func (c *child) keep() (again bool) {
	a, s := c.attempt, c.attempt.share
	if a.discarded || !s.spec.Keeps() {
		return false
	}
	var unsaved error
	if c.asking != nil {
		changed, err := c.saveCheckpoint()
		if err != nil {
			unsaved = fmt.Errorf("its checkpoint was not kept: %w", err)
		}
		// One that saves nothing would otherwise start from the same place for ever.
		a.fruitless = !changed
		if again = c.asking.periodic && !c.outOfMemory(); again && err != nil {
			a.interrupt(api.Outcome_OUTCOME_LOST, unsaved.Error()) // so that it goes on from its last good one
		}
	}
	files, err := a.collection.collect(&a.saver, s.dir, c.announce)
	a.collected, a.unsaved = a.collected+files, cmp.Or(errors.Join(unsaved, err), a.unsaved)
	return again && a.cause == api.Outcome_OUTCOME_UNSPECIFIED
}
