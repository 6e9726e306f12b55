// Package sched is scheduling policy: who is granted which shares, where, and who must give way. It knows nothing
// of tasks, batches or storage, reads no clock, and lets map order decide nothing.
//
// A View is the ledger of nodes, jobs and shares, with the indexes that make a decision cost in proportion to what
// changed. Its owner reports changes through its methods, and asks Plan, Review and Keeps for decisions, which the
// view enters in the ledger as it makes them.
package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"
	"unique"
)

// Turn is how long a job may keep a share while an equal has less. It is also the pace of reviews.
const Turn = int64(time.Second)

// Settings are the cluster's, as api.Settings describes them.
type Settings struct {
	Patience, MaxUnsaved, MaxWait, Ageing, HalfLife int64
	StartsPerNode                                   int64
}

// View is all that the policy sees.
type View struct {
	Settings Settings
	// Credits is how many shares the next plan may grant.
	Credits int64
	now     int64

	nodes nodeIndex
	// total is the capacity of the nodes that are up.
	total amount
	// opened nodes have gained room since the last plan. kept ones had room that it held back.
	opened, kept []*Node
	// promised nodes have promises.
	promised []*Node

	shapes map[string]*Shape
	// waiting are the shapes that have queues.
	waiting []*Shape
	demand  gpuDemand

	// bands are the roots of the accounts, from the highest priority down.
	bands []*Account
	// unsorted is set when the accounts' ranks are out of date.
	unsorted bool
	meters   map[MeterKey]*Meter
	overdue  overdue

	// passes numbers plans and other looks at the queue, so that marks need no clearing.
	passes int64
	review reviewState
	// absent is a share between two tasks, while it is weighed as if it had left its node.
	absent *Share
}

// NewView returns an empty view.
func NewView(now int64) *View {
	return &View{now: now, Credits: Unlimited, shapes: map[string]*Shape{}, meters: map[MeterKey]*Meter{}}
}

// Advance tells the view the time.
func (v *View) Advance(now int64) { v.now = now }

// Nodes counts those that are up.
func (v *View) Nodes() int { return len(v.nodes.list) }

// SetNode describes a node anew. Its shares stay, even if it no longer has room for them.
func (v *View) SetNode(n *Node, offer Offer, up bool) {
	if n.Up {
		v.nodes.remove(n)
		v.total = v.total.plus(amountOf(&n.Capacity), -1)
	}
	for _, share := range n.shares {
		share.countShape(-1)
	}
	n.Offer, n.Up, n.labelSet = offer, up, unique.Make(fmt.Sprintf("%q %q", offer.Labels, offer.Reserved))
	n.room, n.empty, n.now = n.emptyRoom(), n.emptyRoom(), &v.now
	n.empty.ideal = true
	for _, share := range n.shares {
		n.room.take(n, &share.Slice, 1)
		share.countShape(1)
	}
	if up {
		v.nodes.add(n)
		v.total = v.total.plus(amountOf(&n.Capacity), 1)
	}
	v.unsorted = true
	v.open(n)
}

// SetCondition notes what a node has said of its state, and says whether that is news.
func (v *View) SetCondition(n *Node, condition Condition) bool {
	// A port that a share listens on is not the outside's, and must be free as soon as the share has gone.
	condition.BusyPorts = slices.DeleteFunc(condition.BusyPorts, func(port int32) bool { return n.room.ports[port] > 0 })
	if condition.ShortOfMemory == n.ShortOfMemory && slices.Equal(condition.BusyGPUs, n.BusyGPUs) && slices.Equal(condition.BusyPorts, n.BusyPorts) {
		return false
	}
	n.Condition = condition
	v.open(n)
	return true
}

func (v *View) open(n *Node) {
	v.review.stale = true
	if !n.opened {
		n.opened, v.opened = true, append(v.opened, n)
	}
}

// keep notes that room on a node was held back, so that it is offered again.
func (v *View) keep(n *Node) {
	if !n.kept {
		n.kept, v.kept = true, append(v.kept, n)
	}
}

func (v *View) openKept() {
	stale := v.review.stale
	for _, n := range v.kept {
		n.kept = false
		v.open(n)
	}
	v.kept, v.review.stale = v.kept[:0], stale
}

// Share is a slice of a node.
type Share struct {
	// ID and Work are the owner's to set.
	ID int64
	Work
	Slice
	Passage
	// Job is nil for a share that the node holds and the ledger does not know. That counts as leaving.
	Job  *Job
	Node *Node

	// place is its index among the node's shares.
	place int
	// leaving shares have been told to end. They take up room, but no longer count for their job.
	leaving bool
	// waitedSince is the turn that its job had, which it gets back if the share is evicted.
	waitedSince int64
	// overtook is the job that Overtook numbers.
	overtook *Job
}

// Passage is how a share came by its room. The JSON names are stored.
type Passage struct {
	// Won is set if others were waiting too, and Jumped if its job was overdue.
	Won    bool `json:"won,omitzero"`
	Jumped bool `json:"jumped,omitzero"`
	// An Heir has none yet, and is not in the ledger. It is lined up for that of the share with its ID.
	Heir bool `json:"heir,omitzero"`
	// A share that was backfilled ahead of a job must be gone by its deadline.
	Overtook int64 `json:"overtook,omitzero"`
	Deadline int64 `json:"deadline,omitzero"`
}

// Overtake is for a share that was stored with a passage, and says which job that names.
func (s *Share) Overtake(job *Job) { s.overtook = job }

// Work is what a share is doing.
type Work struct {
	// Since is when it last moved on to another task, or was granted.
	Since int64
	// Begun is set once anything has started in it.
	Begun bool
	// Sunk is what its initialisation took, and Running how many things have been under way since Since.
	Sunk, Running int64
	// FrozenAt is since when it has done nothing, and will not until it is told, or 0.
	FrozenAt int64
	// SavedAt is up to when its work is in a checkpoint, or 0.
	SavedAt int64
}

// Investment is the work that evicting the share would throw away.
func (w *Work) Investment(now int64) int64 {
	return w.Sunk + w.Running*max(cmp.Or(w.FrozenAt, now)-max(w.Since, w.SavedAt), 0)
}

func (s *Share) countShape(sign int64) {
	if s.Job != nil && s.Job.Shape != nil {
		s.Job.Shape.count(s.Node, sign)
	}
}

// Hold enters a share in the ledger.
func (v *View) Hold(share *Share) {
	n := share.Node
	share.leaving = share.leaving || share.Job == nil
	share.place, n.shares = len(n.shares), append(n.shares, share)
	v.nodes.update(n, &share.Slice, 1)
	v.charge(share, 1)
}

// Release takes a share out of the ledger.
func (v *View) Release(share *Share) {
	if job := share.Job; job != nil && !share.leaving {
		job.nextTurn = v.now
	}
	v.unhold(share)
	v.open(share.Node)
}

func (v *View) unhold(share *Share) {
	n, last := share.Node, len(share.Node.shares)-1
	n.shares[share.place], n.shares[last].place = n.shares[last], share.place
	n.shares[last], n.shares = nil, n.shares[:last]
	v.nodes.update(n, &share.Slice, -1)
	v.charge(share, -1)
}

// Leave notes that a share has been told to end. If it is evicted, its job keeps its place in the queue.
func (v *View) Leave(share *Share, evicted bool) {
	if job := share.Job; evicted && share.waitedSince != 0 {
		job.nextTurn, job.owed = min(job.nextTurn, share.waitedSince), true
	}
	if !share.leaving {
		v.credit(share, -1)
		share.leaving = true
	}
}

// charge counts a share against its job's budgets and account or, with a sign of -1, no longer.
func (v *View) charge(share *Share, sign int64) {
	if share.Job == nil {
		return
	}
	share.countShape(sign)
	for _, budget := range share.Job.Budgets {
		budget.Held.add(&share.Needs, sign)
		if share.Job.Shape.Endless {
			budget.endless.add(&share.Needs, sign)
		}
	}
	if !share.leaving {
		v.credit(share, sign)
	}
}

func (v *View) credit(share *Share, sign int64) {
	job := share.Job
	job.shares += sign
	if share.Jumped {
		job.jumped, job.Account.jumped = job.jumped+sign, job.Account.jumped+sign
	}
	job.Holdings.staying.add(&share.Needs, sign)
	for a := job.Account; a != nil; a = a.parent {
		a.held = a.held.plus(amountOf(&share.Needs), float64(sign))
		if a.parent != nil {
			a.meter.add(v, amountOf(&share.Needs), float64(sign))
		}
	}
	v.requeue(job)
}
