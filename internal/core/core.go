// Package core is the cluster's state machine. It does no I/O, starts no goroutine and reads no clock,
// and map order decides nothing in it, so the same events always have the same effects.
//
// Its driver calls Advance with the time, then any number of the event methods, then Settle. It must
// store the Changes that Settle returns before it answers anyone or sends any order.
package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/sched"
)

// Config holds what an operator can set.
type Config struct {
	// NodeTimeout is how long a node may be silent before it is lost.
	NodeTimeout time.Duration
}

// Core holds live work only: nodes, their shares, and jobs that have not ended.
type Core struct {
	config Config
	epoch  int64
	now    int64
	// sequence is the last number given to a share or batch. It starts from the epoch, so no number is
	// reused, although it is never stored.
	sequence int64
	lastJob  int64

	jobs      map[int64]*Job
	shares    map[int64]*Share
	nodes     btree.Map[string, *Node]
	users     map[string]*User
	providers []*provider
	// rooted counts the nodes whose agent is root.
	rooted int

	policy  *policy.Policy
	derived derived
	view    *sched.View
	// unplanned is set if the last plan left off before it was done.
	unplanned bool
	// idle holds the shares of workers that have no tasks, whether or not they have initialised.
	idle btree.Map[int64, *Share]
	// origins indexes the waiting tasks that a lost node can have back.
	origins *btree.BTreeG[originKey]
	// choosy holds the jobs that have unfit nodes.
	choosy btree.Set[int64]

	brakes *api.Brakes
	guard  guard
	// succeededAt is when a task last did.
	succeededAt int64
	// reviseNodesAt is when time alone next changes a node's closure, or 0.
	reviseNodesAt int64
	// followers has, by a live job's number, those that wait for it.
	followers map[int64][]*Job

	standing       map[policy.Key]*Standing
	standingTimers *btree.BTreeG[standingTimer]
	// everyNode has the names of the services that are on it. dependants has, by a service's, the jobs that need it.
	everyNode  btree.Set[string]
	dependants map[string]*jobSet
	lastEvent  int64

	// unbooked are the tabs that are next to be, at bookAt. heldBookedAt is when all were last queued. While holders
	// is set, none are booked.
	tabs                 map[TabKey]*tab
	unbooked             []*tab
	bookAt, heldBookedAt int64
	holders              int
	// These count from the core's start.
	succeeded, failed, evictions int64

	timers    *btree.BTreeG[timer]
	nextSweep int64
	// savedAt is when past usage was last stored.
	savedAt int64

	pending pending
}

// sequenceBits leaves each epoch far more numbers than its four seconds could use.
const sequenceBits = 32

// NextEpoch returns an epoch above the last. It also keeps up with the clock, one every four seconds, so that a
// store that was put back from a copy does not use its share and batch numbers a second time.
func NextEpoch(last int64, now time.Time) int64 {
	ticks := int64(now.Sub(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)) / (4 * time.Second))
	return max(last+1, min(ticks, 1<<(62-sequenceBits)))
}

// Snapshot is the state that a store keeps for the core.
type Snapshot struct {
	// Epoch must be higher than that of any core that used the store before.
	Epoch              int64
	BookedAt           int64
	LastJob, LastEvent int64
	Standing           []*Standing
	Policy             *policy.Policy
	Brakes             *api.Brakes
	Users              []*User
	Meters             []*sched.Meter
	Nodes              []*Node
	Jobs               []*Job
	Shares             []*Share
	Waiting            []WaitingChange
}

// New returns a core that goes on from what was stored. No node is attached to it yet, and each has
// the whole timeout to come back.
func New(config Config, stored Snapshot, now int64) *Core {
	c := &Core{
		config:         config,
		epoch:          stored.Epoch,
		now:            now,
		sequence:       stored.Epoch << sequenceBits,
		lastJob:        stored.LastJob,
		jobs:           make(map[int64]*Job, len(stored.Jobs)),
		shares:         make(map[int64]*Share, len(stored.Shares)),
		users:          map[string]*User{},
		policy:         stored.Policy,
		brakes:         cmp.Or(stored.Brakes, &api.Brakes{}),
		followers:      map[int64][]*Job{},
		standing:       map[policy.Key]*Standing{},
		origins:        btree.NewBTreeGOptions(originKey.less, btree.Options{NoLocks: true}),
		standingTimers: btree.NewBTreeGOptions(standingTimer.less, btree.Options{NoLocks: true}),
		dependants:     map[string]*jobSet{},
		tabs:           map[TabKey]*tab{},
		heldBookedAt:   now,
		lastEvent:      stored.LastEvent,
		view:           sched.NewView(now),
		savedAt:        now,
		timers: btree.NewBTreeGOptions(func(a, b timer) bool {
			return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.job, b.job), cmp.Compare(a.first, b.first)) < 0
		}, btree.Options{NoLocks: true}),
	}
	c.nextSweep = now + c.heartbeat()
	for _, user := range stored.Users {
		c.users[user.Name] = user
	}
	c.derive()
	for _, meter := range stored.Meters {
		*c.view.Meter(meter.MeterKey) = *meter
	}
	for _, node := range stored.Nodes {
		node.told = node.State.Word()
		if node.present() {
			node.State, node.told = api.NodeState_NODE_STATE_SILENT, toldBefore
		}
		c.nodes.Set(node.Name, node)
		c.offer(node)
	}
	for _, s := range stored.Standing {
		c.enterStanding(s)
	}
	for _, job := range stored.Jobs {
		c.admit(job)
	}
	for _, change := range stored.Waiting {
		c.file(c.jobs[change.Job], *change.Waiting)
	}
	slices.SortStableFunc(stored.Shares, func(a, b *Share) int { return cmp.Compare(a.heirAt(), b.heirAt()) })
	for _, share := range stored.Shares {
		c.restore(share)
		if stored.BookedAt != 0 {
			share.node.unbooked = max(now-stored.BookedAt, 0)
		}
	}
	for _, job := range stored.Jobs {
		c.follow(job)
	}
	for _, node := range stored.Nodes {
		c.describe(node) // a downtime or a deadline may have come meanwhile
	}
	c.tendStanding()
	c.refreshView()
	return c
}

// Job returns a live job, or nil. The caller must not change it.
func (c *Core) Job(id int64) *Job { return c.jobs[id] }

// Share returns a share, or nil. The caller must not change it.
func (c *Core) Share(id int64) *Share { return c.shares[id] }

func (c *Core) nextNumber() int64 {
	c.sequence++
	return c.sequence
}
