package runner

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

// attempt is the execution of one task.
type attempt struct {
	runner *runner
	share  *share
	task   *api.Slice
	// announced is whether the server is told that it has started.
	announced bool
	// cause, once set, is the outcome that it gets whatever its process then does.
	cause api.Outcome
	why   string
}

// launch is a process to start.
type launch struct {
	program     string
	arguments   []string
	environment []string
	// extra becomes descriptor 3.
	extra *os.File
	// setup is set for the set-up line, of whose output only the end is kept.
	setup bool
}

// interrupt has an attempt ended, if there is one. The first cause stands.
func (a *attempt) interrupt(cause api.Outcome, why string) {
	if a != nil && a.cause == api.Outcome_OUTCOME_UNSPECIFIED {
		a.cause, a.why = cause, why
	}
}

// event addresses an event to this attempt.
func (a *attempt) event(event *api.Event) *api.Event {
	event.Share, event.Tasks = a.share.id(), a.task
	return event
}

// run returns when the last of the task's processes is gone. values begins with its listed values.
func (a *attempt) run(number int32, values []string) *api.Attempt {
	s := a.share
	if !s.ready {
		if failed := a.prepare(); failed != nil {
			return failed
		}
	}
	item := s.command.Item(a.task.GetFirst(), values)
	arguments, variables, err := s.command.Fill(item)
	program := s.program
	if err == nil && program == "" {
		program, err = s.find(arguments[0], a.runner.node)
	}
	if err != nil {
		return a.failToStart(api.Outcome_OUTCOME_NOT_STARTED, err)
	}
	return a.execute(launch{program: program, arguments: arguments, environment: slices.Concat(s.environment, variables, []string{
		"SKEP_TASK=" + strconv.FormatInt(item.Index, 10),
		"SKEP_ITEM=" + item.Text,
		"SKEP_ATTEMPT=" + strconv.Itoa(int(number)),
	})})
}

func (a *attempt) failToStart(outcome api.Outcome, err error) *api.Attempt {
	message := err.Error() // it may quote an item
	return &api.Attempt{Outcome: outcome, ExitCode: ExitCode(err), Error: message[:min(len(message), api.MaxError)], StartedAt: time.Now().UnixNano()}
}

// execute starts a process and supervises it to its end.
func (a *attempt) execute(l launch) *api.Attempt {
	c := &child{attempt: a, exit: -1, startedAt: time.Now()}
	defer c.close()
	files := []uintptr{uintptr(a.runner.nothing)}
	for i, stream := range api.Streams {
		pipe, err := process.Pipe()
		if err != nil {
			return a.failToStart(api.Outcome_OUTCOME_NOT_STARTED, err)
		}
		c.outputs[i] = &capture{child: c, stream: stream, pipe: pipe, onlyEnd: l.setup}
		files = append(files, uintptr(pipe[1]))
	}
	if l.extra != nil {
		files = append(files, l.extra.Fd())
	}
	attributes := &syscall.ProcAttr{Dir: a.share.dir, Env: l.environment, Files: files, Sys: process.Attributes(&c.exit)}
	var err error
	if c.pid, err = syscall.ForkExec(l.program, l.arguments, attributes); errors.Is(err, syscall.ENOEXEC) {
		// As in a shell, a script without a #! line is taken to be for sh.
		c.pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", l.program}, l.arguments[1:]...), attributes)
	}
	if err != nil {
		c.exit = -1
		a.share.ready = false // its folder or program may have gone
		failure := &startError{exitCannotRun, fmt.Sprintf("cannot run %q: %v", l.arguments[0], err)}
		if errors.Is(err, syscall.ENOENT) {
			failure.exitCode, failure.message = exitNotFound, failure.message+"; if it is a script, check its #! line and its line ends"
		}
		return a.failToStart(api.Outcome_OUTCOME_NOT_STARTED, failure)
	}
	return c.supervise()
}
