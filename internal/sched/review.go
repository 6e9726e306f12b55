package sched

import (
	"cmp"
	"slices"
)

// reviewState says when time alone, or what has changed, calls for another review.
type reviewState struct {
	// stale is set if anything has changed since the last, which was at last.
	stale bool
	// hurried is set if that was cut short in the midst of evictions.
	hurried  bool
	last, at int64
	// cursor is where the next search for victims begins, in a cluster too large for one.
	cursor int
}

func (r *reviewState) note(at int64) { r.at = min(cmp.Or(r.at, at), at) }

// NextReview is when Review should next be called, or 0.
func (v *View) NextReview() int64 {
	r := v.review
	if len(v.waiting) == 0 {
		return 0
	}
	if r.hurried {
		return min(r.last, v.now) + Turn/50
	}
	if r.stale {
		r.note(r.last + Turn)
	}
	if v.overdue.at > r.last {
		r.note(v.overdue.at)
	}
	if r.at == 0 {
		return 0
	}
	// A clock that was set back must not put it off.
	return max(r.at, min(r.last, v.now)+Turn)
}

// Eviction is a share that must end, and for whom.
type Eviction struct {
	Share *Share
	For   *Job
	Cause Cause
}

// Cause is the ground for an eviction.
type Cause int

// The causes, from the strongest to the weakest.
const (
	HigherPriority Cause = iota
	BackfillDue
	FairShare
	Defragment
)

// maxClaims is how many waiting jobs one review looks for victims for.
const maxClaims = 32

// Review does what depends on time and is too costly for each plan: it sorts the queue afresh, and decides on
// evictions. Their room is promised to those for whom they are made. A plan must go before it, and follow.
func (v *View) Review() []Eviction {
	v.review = reviewState{last: v.now, cursor: v.review.cursor}
	v.sortAll()
	v.findOverdue()
	for _, n := range v.kept {
		for _, share := range n.shares {
			if at, _ := v.end(share); at > v.now {
				v.review.note(at) // if it outlasts that, the reservation is for another time
			}
		}
	}
	v.openKept()
	e := &evictor{View: v, budget: reviewBudget}
	// One share is claimed at a time, by whoever is then first, so that nobody takes what must be taken from them next.
	spent, tried := map[*queue]bool{}, map[*Account]int{}
	var owed, asked []*Account
	for len(spent) < maxClaims && e.budget > 0 {
		var next *Job
		for job := range v.inOrder() {
			if !spent[job.queue] && tried[job.Account] < maxClaimants {
				next = job
				break
			}
		}
		if next == nil {
			break
		}
		a, q := next.Account, next.queue
		promised, could := e.claim(next)
		if !promised {
			spent[q], tried[a], asked = true, tried[a]+1, append(asked, a)
		}
		if could && !slices.Contains(owed, a) {
			owed = append(owed, a)
		}
	}
	for _, a := range asked {
		if !slices.Contains(owed, a) && !e.partial {
			a.owedSince = 0
		}
	}
	v.review.stale = v.review.stale || e.partial || e.budget <= 0
	v.review.hurried = e.budget <= 0 && len(e.evictions) > 0
	return e.evictions
}

// promise sets room aside on a node, as soon as the shares that are leaving it have left.
func (v *View) promise(share *Share) {
	n := share.Node
	if !slices.Contains(v.promised, n) {
		v.promised = append(v.promised, n)
	}
	n.promises = append(n.promises, share)
	share.Job.promised++
	share.waitedSince = share.Job.turn
	v.charge(share, 1)
}

func (v *View) unpromise(share *Share) {
	n := share.Node
	n.promises = slices.DeleteFunc(n.promises, func(other *Share) bool { return other == share })
	share.Job.promised--
	v.charge(share, -1)
	v.open(n)
}

// keepPromises grants the shares whose room has come free, and gives up those whose room will not.
func (p *pass) keepPromises() {
	byJob, order := map[*Job][]*Share{}, []*Job(nil)
	for _, n := range p.promised {
		for _, share := range n.promises {
			if byJob[share.Job] = append(byJob[share.Job], share); len(byJob[share.Job]) == 1 {
				order = append(order, share.Job)
			}
		}
	}
	for _, job := range order {
		for shares := range slices.Chunk(byJob[job], int(max(job.members(), 1))) {
			p.keepPromise(job, shares)
		}
	}
	p.promised = slices.DeleteFunc(p.promised, func(n *Node) bool { return len(n.promises) == 0 })
}

func (p *pass) keepPromise(job *Job, shares []*Share) {
	clearing := slices.ContainsFunc(shares, func(promised *Share) bool {
		return promised.Node.Up && slices.ContainsFunc(promised.Node.shares, func(share *Share) bool { return share.leaving })
	})
	if clearing && (job.Shape.Gang || job.Shape.lack(shares[0].Node, &shares[0].Node.room, -1) != Accepted || shortOf(job.Budgets, &shares[0].Needs, shares[0]) != nil) {
		return
	}
	for _, share := range shares {
		p.unpromise(share)
	}
	first := len(p.grants)
	for _, share := range shares {
		if !job.Shape.fits(share.Node) || shortOf(job.Budgets, &share.Needs) != nil || int64(len(shares)) != job.members() {
			p.takeBack(first)
			return
		}
		share.Slice = job.Shape.cut(share.Node, &share.Node.room, -1)
		p.Hold(share)
		p.grants = append(p.grants, share)
	}
	p.served(job, shares)
}
