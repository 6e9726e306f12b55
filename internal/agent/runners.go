package agent

import (
	"bufio"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
)

// Each runner has a spool, a socket for its agent and one for tunnels, and a record, named after it.
const (
	spoolSuffix  = ".spool"
	socketSuffix = ".socket"
	doorSuffix   = ".door"
	recordSuffix = ".record"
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

// start starts a runner that is nobody's yet.
func (a *agent) start() (*handle, error) {
	r := &handle{id: rand.Text()[:16]}
	r.record = &api.RunnerRecord{Boot: a.boot, Uid: a.accounts.Own.GetUid(), Cgroup: cgroup.Child(a.tree, r.id)}
	if err := a.launch(r); err != nil {
		a.forget(r)
		return nil, errors.Join(err, cgroup.Remove(r.record.GetCgroup()))
	}
	a.runners[r] = true
	return r, nil
}

// launch gives a runner its sockets already listening, so nothing has to wait for it.
func (a *agent) launch(r *handle) (err error) {
	base := filepath.Join(a.dir, r.id)
	if r.spool, err = os.OpenFile(base+spoolSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	if r.recordFile, err = os.OpenFile(base+recordSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	if err := r.writeRecord(); err != nil {
		return err
	}
	var sockets [2]*os.File
	for i, suffix := range [...]string{socketSuffix, doorSuffix} {
		listener, err := home.Listen(base + suffix)
		if err != nil {
			return err
		}
		defer listener.Close()
		if sockets[i], err = listener.File(); err != nil {
			return err
		}
		defer sockets[i].Close()
	}
	// A runner outlives the agent, so it must not hold on to the agent's terminal or pipes.
	log, err := os.OpenFile(filepath.Join(a.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// It may come to be any user's, so it has none of the agent's environment but the race detector's options.
	command := &exec.Cmd{
		Path: a.program, Args: []string{"skep", "runner", a.name}, Dir: "/",
		Env: []string{marker(r.id), "GORACE=" + os.Getenv("GORACE")}, Stderr: log, ExtraFiles: []*os.File{sockets[0], r.spool, sockets[1]},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	started, err := cgroup.Create(r.record.GetCgroup(), command.SysProcAttr)
	if err != nil {
		return err
	}
	defer started()
	conn, err := home.Dial(base + socketSuffix)
	if err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return errors.Join(err, conn.Close())
	}
	self, _ := process.Find(command.Process.Pid) // if it has died already, its connection says so
	r.record.Pid, r.record.Start = int32(command.Process.Pid), self.Start
	go func() {
		if err := command.Wait(); err != nil {
			slog.Warn("a runner died", "error", err, "log", log.Name())
		}
	}()
	// Without this, a successor would know it only by its marker. Its first share writes the record again.
	_ = r.writeRecord()
	a.connect(r, conn, bufio.NewReader(conn))
	return nil
}

// takeIdle returns a runner for a new share: the one that served the same user most recently, or else one
// that has served nobody.
func (a *agent) takeIdle(open *api.Open) (*handle, error) {
	login := a.accounts.Known(open.GetAccount())
	var found *handle
	for _, r := range slices.Backward(a.idle) {
		if r.login == nil {
			found = r
		} else if r.user == open.GetAccount().GetUser() && proto.Equal(r.login, login) &&
			cgroup.Roomy(r.record.GetCgroup(), open.GetSpec().GetNeeds().GetMemory()) {
			found = r
			break
		}
	}
	if found == nil {
		return a.start()
	}
	a.unlistIdle(found)
	return found, nil
}

func (a *agent) unlistIdle(r *handle) {
	a.idle = slices.DeleteFunc(a.idle, func(other *handle) bool { return other == r })
}

// vacate lets go of what a runner's share had.
func (a *agent) vacate(r *handle) {
	delete(a.byShare, r.holding.GetShare())
	a.noteHeld(r.holding)
	a.endSupply(r)
}

func (a *agent) release(r *handle) {
	a.vacate(r)
	r.holding, r.idleSince = nil, time.Now()
	switch {
	case r.gone:
		a.forget(r)
	case r.dead || r.stopping:
	case r.spent:
		r.stop()
	default:
		a.idle = append(a.idle, r)
	}
}

// idleLife is how long a runner waits for another share.
const idleLife = 30 * time.Second

// tendIdle retires the runners that have waited long enough. One that has served nobody always waits, so
// that anyone's job on a quiet node starts at once.
func (a *agent) tendIdle() error {
	spare := a.leaving
	a.idle = slices.DeleteFunc(a.idle, func(r *handle) bool {
		if r.login == nil && !spare {
			spare = true
		} else if time.Since(r.idleSince) > idleLife {
			r.stop()
		}
		return r.stopping
	})
	if spare {
		return nil
	}
	r, err := a.start()
	if err == nil {
		a.idle = append(a.idle, r)
	}
	return err
}

// forget removes the last traces of a runner.
func (a *agent) forget(r *handle) {
	delete(a.runners, r)
	if r.holding != nil {
		a.vacate(r)
	}
	go a.dispose(r.record.GetFolder()) // no worker is left to wait for
	go removeFolder(r.record.GetDesk())
	base := filepath.Join(a.dir, r.id)
	_, _ = r.spool.Close(), r.recordFile.Close() // they are about to be removed
	if err := errors.Join(home.Remove(base+socketSuffix), home.Remove(base+doorSuffix), home.Remove(base+recordSuffix), home.Remove(base+spoolSuffix)); err != nil {
		slog.Warn("cannot remove a runner's files", "error", err)
	}
}
