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
	"sync"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/scratch"
	"github.com/skep/skep/internal/ship"
)

// Config says how to run an agent. All but Home have defaults.
type Config struct {
	Home home.Home
	// Join is an invitation. Without one the agent is the node that it was before, or else joins the
	// home's own server.
	Join string
	Name string
	// MilliCPUs, Memory and Disk are what the node offers. By default that is all that the machine has, less
	// KeepMemory.
	MilliCPUs, Memory, Disk int64
	KeepMemory              *int64
	// GPUs holds the indexes of those to offer. Nil is all, and empty is none.
	GPUs   []int32
	Named  map[string]int64
	Ports  []*api.PortRange
	Labels map[string]string
	// Scratch is where shares get their folders.
	Scratch string
	// MaxProcesses bounds the processes and threads of each share.
	MaxProcesses int64
	NoCgroups    bool
	// AnyUser has an agent without root take everyone's jobs, and run them under its own account.
	AnyUser bool
	// CacheBytes bounds the node's copies of shipped files.
	CacheBytes int64
	// KeepFolders is how long a private folder in which tasks left files outlasts its share.
	KeepFolders *time.Duration
	// PowerOff is the line of shell that a shutdown runs, if any.
	PowerOff string
	// YieldAbove, if set, is the CPUs that others may use, in thousandths, before the node gives its tasks up.
	YieldAbove int64
	// Temporary has it leave when it has long had neither tasks nor a server, so that it does not hold an allocation for ever.
	Temporary bool
	// Leave, when closed, has the agent end its tasks, give them back and exit. When the context ends
	// instead, they run on for a while, for the next agent to adopt.
	Leave <-chan struct{}
}

type agent struct {
	*host
	name     string
	instance string
	// boot tells this start of the machine from others.
	boot string
	// bulk carries downloads and tunnels, so that no order on client waits behind them.
	client, bulk *client.Client
	// dir holds the runners' files, and program starts one.
	dir, program string
	cache        *ship.Cache

	inbox chan func()
	// done is closed when the inbox is no longer read.
	done <-chan struct{}
	// ready is called once, when the server has first answered.
	ready func()
	// failure ends the agent. If the node was revoked, it ends the tasks too.
	failure error
	revoked bool

	stream *stream
	terms  *api.Terms
	epoch  int64
	// applied is the sequence of the last orders.
	applied int64
	beat    *time.Ticker
	leaving bool

	runners map[*handle]bool
	byShare map[int64]*handle
	// idle runners have no share. The last is the one that had one most recently.
	idle     []*handle
	sampling bool
	// capped is set once the tasks' cgroup has this agent's limits.
	capped bool

	condition condition
	// kept is the folders that outlast their shares. keptTold is whether the server has heard of them all.
	kept     []scratch.Kept
	keptTold bool
	// reviewing is held while they are listed, so that lists arrive in order.
	reviewing sync.Mutex
	// startedAt is this agent's start, and shutdownAt the last shutdown that it has acted on.
	startedAt  time.Time
	shutdownAt int64
	devices    map[int32]*device
}

// Run runs an agent until ctx ends, or it has left. It calls ready once it is attached.
func Run(ctx context.Context, config Config, ready func()) error {
	dir, err := Dir(config.Home, config.Name)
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
	// A mistake in the flags must not use up an invitation.
	var self *identity
	found, err := inspect(ctx, config, dir)
	if err == nil {
		self, err = establish(ctx, config, dir)
	}
	if err != nil {
		if !home.Exists(identityFile(dir)) {
			_ = os.RemoveAll(dir) // so that the home does not seem to have joined anything
		}
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := &agent{
		host: found, startedAt: time.Now(), name: self.Name, instance: rand.Text(), client: client.New(self.target(config.Home), true),
		dir: runnersDir(dir), inbox: make(chan func(), 256), done: ctx.Done(), ready: ready,
		beat: time.NewTicker(time.Second), runners: map[*handle]bool{}, byShare: map[int64]*handle{}, devices: map[int32]*device{},
	}
	a.enforce(config, dir)
	defer a.close(ctx, dir)
	if a.program, err = process.Self(dir); err != nil {
		return err
	}
	a.bulk = client.New(a.client.Target, false)
	if a.cache, err = ship.OpenCache(filepath.Join(dir, "cache"), cmp.Or(config.CacheBytes, ship.DefaultCacheBytes), a.bulk); err != nil {
		return err
	}
	if err := a.adopt(); err != nil {
		return err
	}
	a.sweep()
	if err := a.upkeep(); err != nil {
		return fmt.Errorf("cannot start a runner: %w", err)
	}
	a.watchCondition(ctx)
	a.watchGPUs(ctx)
	go every(ctx, min(max(a.keepFolders/10, time.Second), time.Minute), a.reviewKept)
	go a.stayAttached(ctx)
	return a.run(config.Leave, config.Temporary)
}

const orphanLife = 10 * time.Minute

func (a *agent) run(leave <-chan struct{}, temporary bool) error {
	neededAt := time.Now()
	upkeep := time.NewTicker(time.Second)
	defer upkeep.Stop()
	sampling := time.NewTicker(time.Second)
	defer sampling.Stop()
	if a.machine.GetEnforcement() == byWatchdog {
		sampling.Reset(watchEvery)
	}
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
		case <-sampling.C:
			a.sample()
		case <-upkeep.C:
			_ = a.upkeep() // a share that then finds no runner tries again, and says why it cannot
			if !temporary || a.stream != nil && a.stream.heard || a.runsTask() {
				neededAt = time.Now()
			} else if !a.leaving && time.Since(neededAt) > orphanLife {
				a.leave()
			}
		}
		// Whatever else has come in is taken first, so that it shares a report.
		for range len(a.inbox) {
			(<-a.inbox)()
		}
		a.report()
	}
	return a.failure
}

func (a *agent) runsTask() bool {
	for _, r := range a.byShare {
		if r.holding.GetRunning() != nil {
			return true
		}
	}
	return false
}

func (a *agent) upkeep() error {
	a.capTasks()
	return a.tendIdle()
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

// close lets go of the runners. It leaves them running for the next agent, unless the node has left or was revoked.
func (a *agent) close(ctx context.Context, dir string) {
	a.beat.Stop()
	for r := range a.runners {
		r.disconnect()
	}
	if a.revoked || a.leaving && ctx.Err() == nil {
		endRunners(dir, 0)
		for _, folder := range a.scratch.List() {
			removeFolder(folder)
		}
	}
	cgroup.Prune(a.tree)
}
