package agent

import (
	"bufio"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/spool"
)

// Each runner has a spool and a socket, named after it.
const (
	spoolSuffix  = ".spool"
	socketSuffix = ".socket"
)

func runnerIDs(dir string) []string {
	entries, _ := os.ReadDir(dir) // an agent that never ran has no folder
	var ids []string
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), spoolSuffix); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// start starts a runner. It gets its socket already listening, so nothing has to wait for it.
func (a *agent) start() (r *runner, err error) {
	r = &runner{id: rand.Text()[:16]}
	base := filepath.Join(a.dir, r.id)
	if r.spool, err = os.OpenFile(base+spoolSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	defer func(r *runner) {
		if err != nil {
			a.forget(r)
		}
	}(r)
	listener, err := home.Listen(base + socketSuffix)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	// A runner outlives the agent, so it must not hold on to the agent's terminal or pipes.
	log, err := os.OpenFile(filepath.Join(a.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := &exec.Cmd{
		Path: a.program, Args: []string{"skep", "runner", a.name}, Dir: "/",
		Env: append(spec.NodeEnvironment(), marker(r.id)), Stderr: log, ExtraFiles: []*os.File{socket, r.spool},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	conn, err := home.Dial(base + socketSuffix)
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		if err := command.Wait(); err != nil {
			slog.Warn("a runner died", "error", err, "log", log.Name())
		}
	}()
	r.pid = command.Process.Pid
	a.runners[r] = true
	a.connect(r, conn, bufio.NewReader(conn))
	return r, nil
}

// takeIdle returns a runner for a new share.
func (a *agent) takeIdle() (*runner, error) {
	if len(a.idle) == 0 {
		return a.start()
	}
	r := a.idle[len(a.idle)-1]
	a.unlistIdle(r)
	return r, nil
}

func (a *agent) unlistIdle(r *runner) {
	a.idle = slices.DeleteFunc(a.idle, func(other *runner) bool { return other == r })
}

func (a *agent) release(r *runner) {
	delete(a.byShare, r.holding.GetShare())
	a.endSupply(r)
	r.holding, r.idleSince = nil, time.Now()
	switch {
	case r.gone:
		a.forget(r)
	case !r.dead && !r.stopping:
		a.idle = append(a.idle, r)
	}
}

// idleLife is how long a runner waits for another share. One always waits, so that a job on a quiet
// node starts at once.
const idleLife = 30 * time.Second

func (a *agent) retireIdle() {
	for len(a.idle) > 1 && time.Since(a.idle[0].idleSince) > idleLife {
		a.idle[0].stop()
		a.idle = a.idle[1:]
	}
}

// forget removes the last traces of a runner.
func (a *agent) forget(r *runner) {
	delete(a.runners, r)
	if r.holding != nil {
		delete(a.byShare, r.holding.GetShare())
		a.endSupply(r)
	}
	base := filepath.Join(a.dir, r.id)
	_ = r.spool.Close() // it is about to be removed
	if err := errors.Join(home.Remove(base+socketSuffix), home.Remove(base+spoolSuffix)); err != nil {
		slog.Warn("cannot remove a runner's files", "error", err)
	}
}

// adopt takes over what earlier agents left, before anything is reported.
func (a *agent) adopt() error {
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return err
	}
	// Since the machine started, a share that has no spool here never began. After a reboot, spools may
	// be missing or cut short, so anything that was ordered may have.
	boot, err := process.Boot()
	if noted, _ := os.ReadFile(a.bootFile()); err != nil || string(noted) != boot {
		a.applied = math.MaxInt64
	}
	for _, id := range runnerIDs(a.dir) {
		r := &runner{id: id}
		if r.spool, err = os.Open(filepath.Join(a.dir, id+spoolSuffix)); err != nil {
			return err
		}
		a.runners[r] = true
		if !a.adoptLive(r) {
			r.holding = lastShare(r.spool)
			a.bury(r)
		}
		if r.holding != nil {
			a.byShare[r.holding.GetShare()] = r
		}
	}
	if len(a.idle) > 0 {
		return nil
	}
	r, err := a.start()
	a.idle = append(a.idle, r)
	return err
}

// adoptionPatience is how long a runner has to greet a new agent.
const adoptionPatience = 10 * time.Second

func (a *agent) adoptLive(r *runner) bool {
	conn, err := home.Dial(filepath.Join(a.dir, r.id+socketSuffix))
	if err != nil {
		return false
	}
	reader, status := bufio.NewReader(conn), &api.RunnerStatus{}
	err = errors.Join(conn.SetDeadline(time.Now().Add(adoptionPatience)), protodelim.UnmarshalFrom(reader, status), conn.SetDeadline(time.Time{}))
	if err != nil {
		_ = conn.Close()
		return false
	}
	r.holding = status.GetHolding()
	r.update(status)
	r.told, r.stored, r.sent = status.GetStored(), status.GetStored(), status.GetStored()
	a.connect(r, conn, reader)
	if r.holding == nil {
		r.stop() // it may be of an older version, and about to exit
	}
	return true
}

// lastShare reads from a dead runner's spool which share it had.
func lastShare(file *os.File) (holding *api.Holding) {
	for offset := int64(0); ; {
		events, next, _ := spool.Read(file, offset, math.MaxInt64, maxReportBytes) // what cannot be read counts as lost
		if len(events) == 0 {
			return holding
		}
		for _, event := range events {
			if opened := event.GetOpened(); opened != nil {
				// Which batches reached it is not known, so any may have.
				holding, opened.LastBatch = opened, math.MaxInt64
			}
		}
		offset = next
	}
}

func (a *agent) bootFile() string { return filepath.Join(a.dir, "boot") }

// noteBoot records that the server has been told of this start of the machine.
func (a *agent) noteBoot() error {
	boot, err := process.Boot()
	if err != nil {
		return nil //nolint:nilerr // every start of the agent then counts as a reboot, which is safe
	}
	return home.WriteFile(a.bootFile(), []byte(boot))
}
