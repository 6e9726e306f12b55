package local

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
)

// BackgroundFlag tells a server or agent that it was started from here, and must answer through a Starter.
const BackgroundFlag = "background"

// readyWord is the answer of a daemon that is ready. Any other is why it is not.
const readyWord = "ready"

// Starter is the command that is waiting for this process to be ready. A nil one takes no answers.
type Starter struct {
	pipe *os.File
}

// NewStarter is for a process that was given BackgroundFlag.
func NewStarter() *Starter {
	const fd = 3
	syscall.CloseOnExec(fd)
	return &Starter{os.NewFile(fd, "starter")}
}

// Answer says that the process is ready or, if err is set, why it will not be. Only the first counts.
func (s *Starter) Answer(err error) {
	if s == nil {
		return
	}
	answer := readyWord
	if err != nil {
		answer = err.Error()
	}
	// The starter may have given up, or have had its answer.
	_, _ = s.pipe.WriteString(answer)
	_ = s.pipe.Close()
}

// daemon is a server or an agent in the background.
type daemon struct {
	home       home.Home
	command    string
	dir        string
	flags      Flags
	invitation string
}

// ensure starts the daemon unless it is running as it should. old is the flags that it last had, unless it
// is not managed, but was started by hand.
func (d daemon) ensure(old Flags, managed bool) (started bool, err error) {
	_, running := home.Holder(d.dir)
	switch {
	case !running:
	case d.invitation == "" && maps.EqualFunc(d.flags, old, slices.Equal):
		return false, nil
	case !managed:
		return false, fmt.Errorf("the %s is already running, and was not started by `skep up`; stop it first to change its options", d.command)
	default:
		if err := stop(d.dir, syscall.SIGTERM); err != nil {
			return false, err
		}
	}
	if err = d.start(); err != nil && running {
		// A mistake in the new flags must not take the cluster down.
		if d.flags, d.invitation = old, ""; d.start() == nil {
			err = fmt.Errorf("%w; the %s goes on as it was", err, d.command)
		}
	}
	return err == nil, err
}

// readyPatience is long enough to load a large store, or to join across a slow network.
const readyPatience = 30 * time.Second

func (d daemon) start() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(d.home.HostDir(), d.command+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	answers, answer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answers.Close()
	command := exec.Command(program, append([]string{d.command, "--" + BackgroundFlag}, d.flags.arguments()...)...)
	command.Dir, command.Stderr, command.ExtraFiles = "/", log, []*os.File{answer}
	command.Env = append(spec.NodeEnvironment(), "SKEP_HOME="+d.home.Dir)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if d.invitation != "" {
		// Anyone can read a command line.
		command.Args, command.Stdin = append(command.Args, "--join=-"), strings.NewReader(d.invitation)
	}
	process.KeepDescriptors() // a daemon that held on to a pipe would keep its reader waiting forever
	if err := errors.Join(command.Start(), answer.Close(), answers.SetReadDeadline(time.Now().Add(readyPatience))); err != nil {
		return err
	}
	go command.Wait() //nolint:errcheck // it is only reaped here

	said, err := io.ReadAll(answers)
	switch {
	case string(said) == readyWord:
		return nil
	case len(said) > 0:
		return errors.New(string(said))
	case err != nil:
		return fmt.Errorf("the %s has started, but is not ready and is still trying; see %s", d.command, log.Name())
	}
	return fmt.Errorf("the %s ended before it was ready; see %s", d.command, log.Name())
}

// stopPatience is how long a daemon may take to stop before it is killed.
const stopPatience = time.Minute

// stop signals the process that holds a folder, and waits until none does.
func stop(dir string, signal syscall.Signal) error {
	first, running := home.Holder(dir)
	if !running {
		return nil
	}
	if first <= 0 {
		return fmt.Errorf("%s is held by a process in another container; stop it there", dir)
	}
	for deadline := time.Now().Add(stopPatience); ; signal = 0 {
		if pid, running := home.Holder(dir); !running || pid != first {
			return nil
		}
		if time.Now().After(deadline) {
			signal = syscall.SIGKILL
		}
		if err := syscall.Kill(first, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("stopping process %d: %w", first, err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
