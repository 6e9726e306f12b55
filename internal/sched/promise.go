package sched

import "slices"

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
		if !job.Shape.fits(share.Node) || shortOf(job.Budgets, &share.Needs) != nil || int64(len(shares)) != job.members() || int64(len(p.grants)) >= p.Credits {
			p.takeBack(first)
			return
		}
		share.Slice = job.Shape.cut(share.Node, &share.Node.room, -1)
		p.Hold(share)
		p.grants = append(p.grants, share)
	}
	p.served(job, shares)
}
