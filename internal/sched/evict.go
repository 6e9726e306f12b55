package sched

import (
	"cmp"
	"slices"
)

// evictor finds the cheapest room for jobs that are owed some.
type evictor struct {
	*View
	evictions []Eviction
	// budget is how many more shares this review may look at. partial is set if a search has left nodes out.
	budget  int
	partial bool
}

// In a large cluster, each search for victims looks at the next few hundred shares, and a review at a few thousand, so
// that it never holds up the plans for long.
const (
	searchBudget = 512
	reviewBudget = 4096
)

// victim is a share that could be evicted, with what makes it a good choice.
type victim struct {
	*Share
	cause    Cause
	borrowed bool
	// standing is that of the side with which the claimant is compared.
	standing   float64
	investment int64
}

// compare puts the better victim first: one with nothing to lose, one of a lower priority, one that only borrows the
// node, one of whoever is furthest above their entitlement, and then the least investment.
func (a victim) compare(b victim) int {
	return cmp.Or(order(a.Begun, b.Begun), cmp.Compare(a.Job.Account.priority, b.Job.Account.priority), cmp.Compare(a.cause, b.cause),
		order(b.borrowed, a.borrowed), cmp.Compare(b.standing, a.standing), cmp.Compare(a.investment, b.investment), cmp.Compare(b.ID, a.ID))
}

// clearance is a way to make room for one share on a node.
type clearance struct {
	node    *Node
	slice   Slice
	victims []victim
	// worst is the victim that is the least fit to be one, with the investment of them all.
	worst victim
}

func (a *clearance) compare(b *clearance) int {
	if len(a.victims) == 0 || len(b.victims) == 0 {
		return cmp.Or(len(a.victims)-len(b.victims), cmp.Compare(a.node.Name, b.node.Name))
	}
	return a.worst.compare(b.worst)
}

// claim makes room for one share of a job, or for all of a gang. It says whether it did, and whether it could have but
// for patience.
func (e *evictor) claim(job *Job) (promised, could bool) {
	q := job.queue
	patient := q.owedSince == 0 || e.now-q.owedSince < e.Settings.Patience
	first, overdue := len(e.evictions), e.isOverdue(job)
	var promises []*Share
	for range job.members() {
		best := e.cheapest(job, promises, false)
		if best != nil {
			could = true
			q.owedSince = cmp.Or(q.owedSince, e.now)
			patient = patient && e.Settings.Patience > 0
		}
		if best != nil && patient && slices.ContainsFunc(best.victims, victim.needsPatience) {
			e.review.note(q.owedSince + e.Settings.Patience)
			best = e.cheapest(job, promises, true)
		}
		if best == nil {
			e.undo(first, promises)
			return false, could
		}
		for _, v := range best.victims {
			e.evict(v, job)
		}
		promises = append(promises, &Share{Job: job, Node: best.node, Slice: best.slice, Passage: Passage{Jumped: overdue && len(promises) == 0}})
		e.promise(promises[len(promises)-1])
	}
	return true, true
}

func (a victim) needsPatience() bool { return a.Begun && a.cause != BackfillDue }

func (e *evictor) evict(v victim, claimant *Job) {
	shares := []*Share{v.Share}
	if v.Job.Shape.Gang {
		shares = e.gang(v.Job)
	}
	for _, share := range shares {
		if !share.leaving {
			e.Leave(share, false)
			e.evictions = append(e.evictions, Eviction{share, claimant, v.cause})
		}
	}
}

// undo spares the victims of a gang for which there turned out to be no room.
func (e *evictor) undo(first int, promises []*Share) {
	stale := e.review.stale && len(promises) == 0
	for _, promise := range promises {
		e.unpromise(promise)
	}
	for _, eviction := range e.evictions[first:] {
		eviction.Share.leaving = false
		e.credit(eviction.Share, 1)
	}
	e.evictions, e.review.stale = e.evictions[:first], stale || first > 0
}

// gang returns a gang's shares.
func (v *View) gang(job *Job) (shares []*Share) {
	for n, count := range job.Shape.perNode {
		for _, share := range n.shares {
			if count > 0 && share.Job == job {
				shares = append(shares, share)
			}
		}
	}
	slices.SortFunc(shares, func(a, b *Share) int { return cmp.Compare(a.ID, b.ID) })
	return shares
}

// cheapest returns the best clearance for a job's next share, or nil. placed are the members of its gang so far.
func (e *evictor) cheapest(job *Job, placed []*Share, patient bool) (best *clearance) {
	if !e.anyAbove(job) || job.members() > e.Credits {
		return nil
	}
	nodes := e.nodes.list
	if len(job.Shape.Nodes) > 0 {
		nodes = e.nodes.named(job.Shape.Nodes)
	}
	for i, floor := 0, e.budget-searchBudget; i < len(nodes); i++ {
		if e.budget < floor {
			e.review.cursor, e.partial = e.review.cursor+i, true
			break
		}
		n := nodes[(i+e.review.cursor)%len(nodes)]
		if n.ShortOfMemory || job.Shape.RefuseEver(n) != Accepted {
			continue
		}
		e.budget -= 1 + len(n.shares)
		// A share that needs no victim is kept out by a reservation, unless it is part of a gang or has the room that
		// earlier victims are leaving.
		if c := e.clear(job, n, placed, patient); c != nil && (len(c.victims)+len(n.promises) > 0 || job.Shape.Gang) && (best == nil || c.compare(best) < 0) {
			best = c
		}
	}
	return best
}

// anyAbove says whether any other user holds anything at the job's priority or below.
func (e *evictor) anyAbove(job *Job) bool {
	var held float64
	for _, band := range e.bands {
		if band.priority <= job.Account.priority {
			held += band.held[0]
		}
	}
	return held > job.Account.held[0]
}

// clear finds victims on one node, the best first, until the job's share fits there and within its budgets.
func (e *evictor) clear(job *Job, n *Node, placed []*Share, patient bool) *clearance {
	c, r := &clearance{node: n}, n.room.clone()
	var candidates []victim
	var gone []*Share
	for _, share := range n.shares {
		if share.leaving {
			r.take(n, &share.Slice, -1)
			gone = append(gone, share)
		} else if v, ok := e.weigh(job, share, placed, nil); ok && (!patient || !v.needsPatience()) {
			candidates = append(candidates, v)
		}
	}
	for _, promise := range n.promises {
		r.take(n, &promise.Slice, 1)
	}
	fits := func() bool {
		return job.Shape.lack(n, &r, 0) == Accepted && shortOf(job.Budgets, new(job.Shape.cut(n, &r, -1).Needs), gone...) == nil
	}
	slices.SortFunc(candidates, victim.compare)
	for _, candidate := range candidates {
		if fits() {
			break
		}
		v, ok := candidate, true
		if !sameGang(c.victims, candidate) { // or else it leaves anyway
			v, ok = e.weigh(job, candidate.Share, placed, c.victims)
		}
		if ok && (!patient || !v.needsPatience()) {
			r.take(n, &v.Slice, -1)
			c.victims, gone = append(c.victims, v), append(gone, v.Share)
		}
	}
	if !fits() {
		return nil
	}
	// An early victim may have become needless, or never have held what was lacking.
	for i := len(c.victims) - 2; i >= 0; i-- {
		v := c.victims[i]
		r.take(n, &v.Slice, 1)
		if gone = slices.DeleteFunc(gone, func(share *Share) bool { return share == v.Share }); fits() {
			c.victims = slices.Delete(c.victims, i, i+1)
		} else {
			r.take(n, &v.Slice, -1)
			gone = append(gone, v.Share)
		}
	}
	c.slice = job.Shape.cut(n, &r, -1)
	if len(c.victims) > 0 {
		c.worst = slices.MaxFunc(c.victims, victim.compare)
		c.worst.investment = 0
		for i, v := range c.victims {
			if !sameGang(c.victims[:i], v) {
				c.worst.investment += v.investment
			}
		}
	}
	return c
}

func sameGang(chosen []victim, v victim) bool {
	return v.Job.Shape.Gang && slices.ContainsFunc(chosen, func(other victim) bool { return other.Job == v.Job })
}

// weigh says whether a share may be evicted for a job, besides the victims that are already chosen.
func (e *evictor) weigh(job *Job, share *Share, placed []*Share, chosen []victim) (victim, bool) {
	holder := share.Job
	if !e.yields(holder, job, 0) {
		return victim{}, false
	}
	if !share.Begun && share.Node.HeardAt-share.Since < Turn {
		e.review.note(e.now + Turn) // word of its start may be on its way
		return victim{}, false
	}
	v := victim{Share: share, borrowed: holder.Shape.borrows(share.Node), investment: share.Investment(e.now)}
	loss, longest := amountOf(&share.Needs), v.investment
	if holder.Shape.Gang {
		v.investment, loss = v.investment*holder.shares, amount{}.plus(loss, float64(holder.shares))
	}
	if holder.Account.priority < job.Account.priority {
		v.standing = e.standing(holder.Account, holder.Account.held, loss)
		return v, true
	}
	if longest > e.Settings.MaxUnsaved && !holder.overAllotment(share, chosen) {
		return v, false
	}
	if share.overtook == job {
		if v.cause = BackfillDue; e.now >= share.Deadline {
			return v, true
		}
		e.review.note(share.Deadline)
	}
	if share.Jumped || holder.Shape.Gang && holder.jumped > 0 {
		return v, false // it would only be overdue again
	}
	mine, theirs := sides(job.Account, holder.Account)
	left := theirs.held
	for _, other := range chosen {
		if _, side := sides(job.Account, other.Job.Account); side == theirs && other.cause != HigherPriority {
			left = left.plus(amountOf(&other.Needs), -1)
		}
	}
	ask := amountOf(&job.Shape.Needs)
	with := e.standingWith(mine, ask, job.members()-int64(len(placed)))
	// The claimant must end up no better off than the victim, or the two could take the room back and forth.
	v.cause, v.standing = FairShare, e.standing(theirs, theirs.held, loss)
	if !less(e.standing(theirs, left.plus(loss, -1), loss), with) {
		return v, true
	}
	v.cause = Defragment
	return v, !holder.Shape.Gang && less(e.standing(mine, mine.held, ask), v.standing) && e.movable(share, chosen)
}

// overAllotment says whether a share's user holds more than can be protected, apart from victims already chosen.
func (t *Terms) overAllotment(share *Share, chosen []victim) bool {
	if t.Allotment == nil {
		return false
	}
	all := Budget{Limit: t.Allotment.Limit, Held: t.Holdings.staying.Minus(share.Needs)}
	for _, other := range chosen {
		if other.Job.Holdings == t.Holdings {
			all.Held.add(&other.Needs, -1)
		}
	}
	what, _, _ := all.Lacks(share.Needs)
	return what != ""
}

// movable says whether a share's task could start again at once on another node, along with those of the victims
// that were chosen for the same reason.
func (e *evictor) movable(share *Share, chosen []victim) bool {
	moving := []*Share{share}
	for _, other := range chosen {
		if other.cause == Defragment {
			moving = append(moving, other.Share)
		}
	}
	for _, eviction := range e.evictions {
		if eviction.Cause == Defragment {
			moving = append(moving, eviction.Share)
		}
	}
	rooms := map[*Node]*room{}
	return !slices.ContainsFunc(moving, func(m *Share) bool {
		s := m.Job.Shape
		for n := range e.nodes.all(s, false) {
			if e.budget--; n == share.Node || len(n.promises) > 0 || !s.fits(n) {
				continue
			}
			if rooms[n] == nil {
				rooms[n] = new(n.room.clone())
			}
			if s.lack(n, rooms[n], 0) == Accepted {
				rooms[n].take(n, new(s.cut(n, rooms[n], -1)), 1)
				return false
			}
		}
		return true
	})
}
