package runner

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/process"
)

// confine takes on the cgroup and the login of the runner's first share, for good. A runner is started with
// its agent's rights, since the program's file may be closed to users, and does nothing for a share before this.
func (r *runner) confine(open *api.Open) (err error) {
	login := open.GetConfinement().GetLogin()
	switch {
	case login == nil:
		return errors.New(open.GetError())
	case r.confined:
		return nil
	}
	if r.cgroup, err = cgroup.Enter(open.GetConfinement().GetCgroup()); err != nil {
		return fmt.Errorf("node %s cannot put tasks in their cgroup: %w; its agent can do without, with --no-cgroups", r.node, err)
	}
	if int(login.GetUid()) != r.startedAs {
		if err := process.Become(login.GetUid(), login.GetGid(), login.GetGroups()); err != nil {
			return fmt.Errorf("node %s cannot run tasks as uid %d: %w", r.node, login.GetUid(), err)
		}
	}
	r.confined = true
	return nil
}

// expendable marks the tasks that Linux should kill first when memory runs out: those that asked for none.
// A child inherits the mark, so the runner bears it for the moment of a fork. A nil one does nothing.
type expendable struct {
	file *os.File
	// usual is the runner's own oom_score_adj.
	usual []byte
}

// openExpendable must come before the runner is shielded, which closes the file to it.
func openExpendable() *expendable {
	const path = "/proc/self/oom_score_adj"
	inherited, _ := os.ReadFile(path)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil
	}
	// If the agent was made exempt, a task that inherited that would hang at its limit.
	usual, _ := strconv.Atoi(strings.TrimSpace(string(inherited)))
	e := &expendable{file, strconv.AppendInt(nil, int64(max(usual, 0)), 10)}
	e.mark(false)
	return e
}

var killFirst = []byte("1000")

func (e *expendable) mark(on bool) {
	if e == nil {
		return
	}
	score := e.usual
	if on {
		score = killFirst
	}
	_, _ = e.file.Write(score) // failing that, the kernel chooses by size alone
}
