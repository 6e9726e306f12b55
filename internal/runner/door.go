package runner

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/tunnel"
)

// caller is a tunnel at the runner's door. Only the agent can reach that, and the server lets in only a job's owner.
type caller struct {
	*tunnel.Conn
	task  *api.Summons
	knock *api.Knock
}

func (r *runner) keepDoor(door net.Listener) {
	for {
		conn, err := door.Accept()
		if err != nil {
			return
		}
		go func() {
			c := &caller{tunnel.NewConn(conn, nil), &api.Summons{}, &api.Knock{}}
			_ = c.SetReadDeadline(time.Now().Add(time.Minute)) // it fails only if the read will
			if errors.Join(c.Receive(c.task), c.Receive(c.knock), c.SetReadDeadline(time.Time{})) != nil {
				_ = c.Close()
				return
			}
			r.line.post(func() { r.callers = append(r.callers, c) })
		}()
	}
}

func (c *caller) refuse(err error) {
	welcome := &api.Welcome{Refusal: clip(err.Error()), Anew: errors.Is(err, errAnew), Ended: errors.Is(err, errEnded)}
	if _, ok := errors.AsType[*startError](err); ok {
		welcome.ExitCode = ExitCode(err)
	}
	go func() { _, _ = c.Send(welcome), c.Close() }()
}

var (
	errEnded = errors.New("the task has ended")
	errAnew  = errors.New("what it was attached to has ended, or another client has taken its place")
)

// admit answers the callers that need wait no longer.
func (r *runner) admit() { r.callers = slices.DeleteFunc(r.callers, r.answer) }

// answer returns false if a caller must go on waiting, since a tunnel can overtake the orders for its task.
func (r *runner) answer(c *caller) bool {
	switch known := r.consoles[c.knock.GetLink()]; {
	case c.gone():
		_ = c.Close()
	case known != nil:
		known.attach(c)
	case r.runsTask(c.task) && c.knock.GetResume():
		c.refuse(errAnew)
	case r.runsTask(c.task) && r.current.console != nil && c.wantsConsole():
		r.current.console.attach(c)
	case r.hasProcess(c.task):
		if err := r.serveCaller(c); err != nil {
			c.refuse(err)
		}
	case r.mayYetStart(c.task):
		return false
	default:
		c.refuse(errEnded)
	}
	return true
}

// holdsShare is false if the runner could not be confined, since it may then still have its agent's rights.
func (r *runner) holdsShare(task *api.Summons) bool {
	return r.share != nil && r.share.unfit == nil && r.share.id() == task.GetShare() && r.share.holding.GetJob() == task.GetJob()
}

// runsTask says whether a task's attempt is the current one, which may have no process yet.
func (r *runner) runsTask(task *api.Summons) bool {
	a := r.current
	return r.holdsShare(task) && a != nil && a.share == r.share && a.task.GetCount() > 0 && a.task.GetFirst() == task.GetPosition()
}

// hasProcess says whether a task's command, or its share's worker, has been started. A set-up line is neither.
func (r *runner) hasProcess(task *api.Summons) bool {
	if r.family == nil || r.family.setup {
		return false
	}
	return r.runsTask(task) || r.holdsShare(task) && r.worker != nil && r.worker.share == r.share
}

// mayYetStart says whether a task that has no process here can still come to have one.
func (r *runner) mayYetStart(task *api.Summons) bool {
	switch {
	case r.leaving:
		return false
	case !r.holdsShare(task):
		return task.GetShare() > r.lastShare || slices.ContainsFunc(r.queue, func(b *batch) bool { return b.GetOpen().GetJob() == task.GetJob() })
	case r.runsTask(task), r.share.holding.GetLastBatch() == 0, r.share.spec.GetWorker():
		return true
	}
	return slices.ContainsFunc(r.queue, func(b *batch) bool { return b.GetTasks().Contains(b.GetTasks().GetBatch(), task.GetPosition()) })
}

// gone says whether a caller has given up waiting. One that waits sends nothing.
func (c *caller) gone() bool {
	conn, ok := c.Conn.Conn.(syscall.Conn)
	return ok && readable(conn)
}

func (c *caller) wantsConsole() bool {
	return c.knock.GetPort() == "" && len(c.knock.GetCommand()) == 0
}

func (r *runner) serveCaller(c *caller) error {
	switch f := r.family; {
	case c.knock.GetResume():
		return errAnew
	case !f.exitedAt.IsZero() || f.ending != nil:
		return errEnded
	case c.knock.GetPort() != "":
		return r.share.forward(c)
	case !f.frozenAt.IsZero():
		return errors.New("the task is paused")
	case c.wantsConsole():
		return errors.New("the task has no terminal; `skep exec` starts a shell beside it")
	}
	return r.family.startGuest(r.share, c)
}

// forward joins a tunnel to one of the share's own ports, on this machine.
func (s *share) forward(c *caller) error {
	var names []string
	for i, port := range s.spec.GetPorts() {
		number := strconv.Itoa(int(s.holding.GetPorts()[i]))
		if strings.EqualFold(port.GetName(), c.knock.GetPort()) || number == c.knock.GetPort() {
			go c.joinPort(port.GetName(), number)
			return nil
		}
		names = append(names, port.GetName())
	}
	if len(names) == 0 {
		return errors.New("the job has no ports; submit it with --port NAME, and listen on $SKEP_PORT_NAME")
	}
	return fmt.Errorf("the job has no port %.100q, only %s", c.knock.GetPort(), strings.Join(names, ", "))
}

func (c *caller) joinPort(name, number string) {
	if c.knock.GetProbe() {
		_, _ = c.Send(&api.Welcome{}), c.Close()
		return
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort("localhost", number), 5*time.Second)
	if err != nil {
		c.refuse(fmt.Errorf("nothing listens on its port %s, which is %s", name, number))
		return
	}
	_ = c.Send(&api.Welcome{}) // a failure shows in the splice
	tunnel.Splice(c.Conn, conn)
}
