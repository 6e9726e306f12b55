package sched

// maxRivals is how many waiting jobs a share is weighed against between two of its batches.
const maxRivals = 16

// Keeps says whether a share may be given more tasks. If not it runs dry, so that the next plan can give its room to
// a better claim without throwing anything away. turnOver is whether it has had its turn.
func (v *View) Keeps(share *Share, turnOver bool) bool {
	job, n := share.Job, share.Node
	if !v.Usable(share) || shortOf(job.Budgets, &share.Needs, share) != nil {
		return false
	}
	if len(v.waiting) == 0 || len(v.waiting) == 1 && job.queue != nil && job.Shape.queues == 1 && job.queue.Len() == 1 {
		return true
	}
	p := v.newPass()
	v.absent = share
	defer func() { v.absent = nil }()
	without := n.room.clone()
	without.take(n, &share.Slice, -1)
	looked := 0
	for rival := range v.inOrder() {
		if looked++; looked > maxRivals && !turnOver || rival.Account.priority < job.Account.priority {
			break
		} else if looked > maxRivals {
			return false // a plan looks at all of them
		}
		if rival == job {
			if rival = job.queue.second(); rival == nil {
				continue
			}
		}
		if !v.beats(rival, share, turnOver) {
			continue
		}
		if v.awaitsBudget(job, rival) {
			return false // it waits for the share's part of a budget, wherever it then runs
		}
		if shortOf(rival.Budgets, new(rival.ask()), share) != nil {
			continue
		}
		if rival.Shape.RefuseEver(n) != Accepted {
			continue
		}
		if !rival.Shape.Gang && rival.Shape.lack(n, &without, 0) == Accepted {
			if rival.Account.priority == job.Account.priority && rival.Account != job.Account {
				_, theirs := sides(rival.Account, job.Account)
				theirs.yieldedAt = v.now
			}
			return false
		}
		p.passed = append(p.passed, rival)
	}
	if job.Shape.lack(n, &without, -1) != Accepted {
		return false // the node has shrunk
	}
	ahead, may := p.mayBackfill(job, n, &without)
	v.overtake(share, ahead)
	return may
}

// Usable says whether a share's node is in a state to start anything in it.
func (v *View) Usable(share *Share) bool {
	n := share.Node
	return n.Up && !n.ShortOfMemory && !n.intruded(&share.Slice) && share.Job.Shape.RefuseEver(n) == Accepted && !share.Job.Shape.crosses(n)
}

// second returns the job behind the head, or nil.
func (q *queue) second() *Job {
	switch {
	case len(q.jobs) > 2 && q.Less(2, 1):
		return q.jobs[2]
	case len(q.jobs) > 1:
		return q.jobs[1]
	}
	return nil
}

// beats says whether a waiting job has a better claim than a share's own. It has if it would be no better off with the
// share than the holder without or, once the turn is over, if it is no better off even now.
func (v *View) beats(rival *Job, share *Share, turnOver bool) bool {
	job := share.Job
	if rival.Account.priority != job.Account.priority || v.isOverdue(rival) {
		return rival.Account.priority >= job.Account.priority
	}
	mine, theirs := sides(rival.Account, job.Account)
	more := int64(1)
	if turnOver {
		more = 0
	}
	if mine == nil {
		with := v.jobRank(rival, rival.shares+more)
		if rival.Priority != job.Priority { // the holder does not age, since it is not waiting for this share
			return with.priority > int64(job.Priority)
		}
		return !less(v.jobRank(job, job.shares-1).part, with.part)
	}
	ask, held := amountOf(new(rival.ask())), amountOf(&share.Needs)
	return !less(v.standing(theirs, theirs.held.plus(held, -1), held), v.standingWith(mine, ask, more))
}

// less compares two standings by more than rounding.
func less(a, b float64) bool { return a < b && (b <= 0 || a*slack < b) }

// Wanted says whether a waiting job could use what an idle share holds.
func (v *View) Wanted(share *Share) bool {
	for _, s := range v.waiting {
		own := s == share.Job.Shape && s.queues == 1 && share.Job.queue != nil && share.Job.queue.Len() == 1
		if !own && s.RefuseEver(share.Node) == Accepted {
			return true
		}
	}
	return false
}
