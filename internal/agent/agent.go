// Package agent is a node's side of the stream: it carries the server's orders to runners, and their
// events back. It decides nothing about work, and keeps no state that a restart would miss, since the
// runners hold their shares and the spools hold their events.
//
// One goroutine owns all state. The others do I/O, and post what they learn to it.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/ship"
)

// Config says how to run an agent. All but Home have defaults.
type Config struct {
	Home home.Home
	// Join is an invitation. Without one the agent is the node that it was before, or else joins the
	// home's own server.
	Join string
	Name string
	// MilliCPUs and Memory are what the node offers. By default it is all that the machine has.
	MilliCPUs, Memory int64
	Labels            map[string]string
	// CacheBytes bounds the node's copies of shipped files.
	CacheBytes int64
	// Leave, when closed, has the agent end its tasks, give them back and exit. When the context ends
	// instead, they run on for a while, for the next agent to adopt.
	Leave <-chan struct{}
}

type agent struct {
	name     string
	instance string
	machine  *api.Machine
	client   *client.Client
	// dir holds the runners' files, and program starts one.
	dir, program string
	cache        *ship.Cache
	// shipped holds a folder for each share that has shipped files.
	shipped string

	inbox chan func()
	// done is closed when the inbox is no longer read.
	done <-chan struct{}
	// ready is called once, when the server has first answered.
	ready func()
	// failure ends the agent.
	failure error

	stream *stream
	terms  *api.Terms
	epoch  int64
	// applied is the sequence of the last orders.
	applied int64
	beat    *time.Ticker
	leaving bool

	runners map[*runner]bool
	byShare map[int64]*runner
	// idle runners have no share. The last is the one that had one most recently.
	idle     []*runner
	sampling bool
}

// Run runs an agent until ctx ends, or it has left. It calls ready once it is attached.
func Run(ctx context.Context, config Config, ready func()) error {
	dir, err := Dir(config.Home, config.Name)
	if err != nil {
		return err
	}
	machine, err := describeMachine(config)
	if err != nil {
		return err
	}
	lock, err := home.Lock(dir, time.Second)
	if errors.Is(err, home.ErrLocked) {
		return fmt.Errorf("agent %s is %w; a second on this machine needs another --name", filepath.Base(dir), err)
	} else if err != nil {
		return err
	}
	defer lock.Close()
	self, err := establish(ctx, config, dir)
	if err != nil {
		if !home.Exists(identityFile(dir)) {
			_ = os.RemoveAll(dir) // so that the home does not seem to have joined anything
		}
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := &agent{
		name: self.Name, instance: rand.Text(), machine: machine, client: client.New(self.target(config.Home), true),
		dir: runnersDir(dir), inbox: make(chan func(), 256), done: ctx.Done(), ready: ready,
		beat: time.NewTicker(time.Second), runners: map[*runner]bool{}, byShare: map[int64]*runner{},
	}
	defer a.close()
	if a.program, err = process.Self(dir); err != nil {
		return err
	}
	// Files come over connections of their own, so that no order waits behind them.
	a.shipped = filepath.Join(dir, "shipped")
	if a.cache, err = ship.OpenCache(filepath.Join(dir, "cache"), cmp.Or(config.CacheBytes, ship.DefaultCacheBytes), client.New(a.client.Target, false)); err != nil {
		return err
	}
	if err := a.adopt(); err != nil {
		return err
	}
	a.sweepShipped()
	go a.stayAttached(ctx)
	return a.run(config.Leave)
}

func (a *agent) run(leave <-chan struct{}) error {
	upkeep := time.NewTicker(time.Second)
	defer upkeep.Stop()
	for a.failure == nil && (!a.leaving || !a.mayExit()) {
		select {
		case <-a.done:
			return nil
		case <-leave:
			leave = nil
			a.leave()
		case act := <-a.inbox:
			act()
		case <-a.beat.C:
			a.heartbeat()
		case <-upkeep.C:
			a.sample()
			a.retireIdle()
		}
		// Whatever else has come in is taken first, so that it shares a report.
		for range len(a.inbox) {
			(<-a.inbox)()
		}
		a.report()
	}
	return a.failure
}

// post has the owning goroutine run act.
func (a *agent) post(act func()) {
	select {
	case a.inbox <- act:
	case <-a.done:
	}
}

func (a *agent) leave() {
	slog.Info("leaving: ending tasks, which will run again elsewhere or later")
	a.leaving = true
	a.heartbeat()
	for r := range a.runners {
		r.stop()
	}
}

// mayExit says whether all runners have ended and, if there is a server to tell, it has been told.
func (a *agent) mayExit() bool {
	for r := range a.runners {
		if !r.gone || a.stream != nil {
			return false
		}
	}
	return a.stream == nil || a.stream.unanswered == 0
}

// close lets go of the runners, and leaves them running.
func (a *agent) close() {
	a.beat.Stop()
	for r := range a.runners {
		r.disconnect()
	}
}
