package runner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/container"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
)

// share is what a runner knows of the job that it serves.
type share struct {
	holding     *api.Holding
	confinement *api.Confinement
	spec        *api.JobSpec
	command     *spec.Command
	// invalid is why the spec cannot be run, which the server should have refused.
	invalid error
	// unfit is why nothing of it may be run on this node.
	unfit error

	dir   string
	umask int
	// environment is each task's, without the variables that differ between tasks.
	environment []string
	// setUp is set once the set-up line has run, and ready while the folder and program are known to be there.
	setUp, ready bool
	// program is the path of the job's program, unless that depends on the item.
	program string
	// shipped is the folder of its shipped files.
	shipped string
	// private is set if tasks work in a folder of the share's own.
	private bool
	// scratch is set if its user has no account here.
	scratch bool
	desk    string
	// plan is that of its container, which is nil until it has started.
	plan      container.Plan
	container *container.Container
	// laid is set once the desk is.
	laid bool

	// failures counts the workers in a row that did not initialise, and restartAt is when the next may start.
	failures  int
	restartAt time.Time
	// printed is how much its workers have.
	printed int64
	saidCut bool
}

func (s *share) timeLimit() time.Duration { return time.Duration(s.holding.GetTimeLimitNs()) }

func (s *share) id() int64 { return s.holding.GetShare() }

// defaultUmask is for a job that brings none.
const defaultUmask = 0o022

// HoldingOf returns a share as it is when it opens.
func HoldingOf(id int64, open *api.Open) *api.Holding {
	job := open.GetSpec()
	return &api.Holding{Share: id, Job: open.GetJob(), Needs: job.GetNeeds(), TimeLimitNs: job.GetTimeLimitNs(), Gpus: open.GetGpus(), Ports: open.GetPorts()}
}

func openShare(id int64, open *api.Open, node string, unfit error) *share {
	job, given := open.GetSpec(), open.GetEnvironment()
	s := &share{holding: HoldingOf(id, open), confinement: open.GetConfinement(), spec: job, unfit: unfit, dir: workingFolder(open), shipped: open.GetShipped(), umask: defaultUmask}
	s.command, s.invalid = spec.NewCommand(job)
	if unfit != nil {
		return s
	}
	if s.shipped != "" && (!job.GetPreferCwd() || open.GetConfinement().GetScratch() != "" || s.checkDir(node) != nil) {
		s.dir = s.shipped
	}
	s.desk, s.private = open.GetConfinement().GetDesk(), s.dir == s.shipped || s.dir == open.GetConfinement().GetScratch()
	s.scratch = open.GetConfinement().GetScratch() != ""
	if given != nil && given.Umask != nil {
		s.umask = int(given.GetUmask())
	}
	s.setEnvironment(environmentOf(open, node, s.dir))
	if job.GetImage() != "" {
		s.plan = planContainer(open, s)
	}
	return s
}

// pass returns the share as another job has it.
func (s *share) pass(open *api.Open, node string) *share {
	open.Confinement = s.confinement
	heir := openShare(s.id(), open, node, s.unfit)
	heir.holding, s.holding.Job = s.holding, open.GetJob()
	return heir
}

// The statuses that shells give for a program that cannot be run, and for one that does not exist.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// startError is why a task's process could not be started.
type startError struct {
	exitCode int32
	message  string
}

func (e *startError) Error() string { return e.message }

// checkDir fails if the working folder cannot be entered.
func (s *share) checkDir(node string) error {
	if _, err := os.Stat(s.dir + "/."); err != nil {
		return &startError{exitCannotRun, fmt.Sprintf("the working folder %s cannot be entered on node %s (%v); send what tasks need with --ship, or give another --cwd",
			s.dir, node, errors.Unwrap(err))}
	}
	return nil
}

// find looks a program up with the tasks' PATH and from their folder.
func (s *share) find(name, node string) (string, error) {
	if inside, ok := strings.CutPrefix(name, "$"+spec.ShippedVariable+"/"); ok && s.shipped != "" {
		name = s.shipped + "/" + inside
	}
	if s.container != nil {
		return name, nil // it is looked up there
	} else if name == spec.OwnProgram {
		return process.Program(), nil
	}
	path, err := FindProgram(name, s.getenv("PATH"), s.dir)
	if failure, ok := errors.AsType[*startError](err); ok {
		failure.message += " on node " + node
	}
	return path, err
}

// FindProgram looks a program up as a shell in dir would.
func FindProgram(name, searchPath, dir string) (string, error) {
	folders := filepath.SplitList(cmp.Or(searchPath, "/usr/local/bin:/usr/bin:/bin"))
	if strings.Contains(name, "/") {
		folders = []string{""}
	}
	failure := &startError{exitNotFound, fmt.Sprintf("there is no program %q", name)}
	for _, folder := range folders {
		// Paths are not cleaned, since ".." after a symbolic link is for the kernel to resolve.
		path := name
		if folder != "" {
			path = folder + "/" + name
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		if info, err := os.Stat(path); err == nil {
			const execute = 1
			if !info.IsDir() && syscall.Access(path, execute) == nil {
				return path, nil
			}
			failure = &startError{exitCannotRun, fmt.Sprintf("%q is not executable", name)}
		}
	}
	return "", failure
}

// ExitCode is the status that a shell would give for an error in starting a program.
func ExitCode(err error) int32 {
	if failure, ok := errors.AsType[*startError](err); ok {
		return failure.exitCode
	}
	return exitCannotRun
}
