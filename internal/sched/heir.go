package sched

// Heir returns the job that is next for a share of its own user, shape and terms, behind so many that are lined up already. It
// returns nil if too few wait for each of the user's shares to have as many, since those are better off taking the first that is free.
func (v *View) Heir(share *Share, ahead int) *Job {
	job := share.Job
	q := job.Account.byKey[queueKey{job.Shape, job.Terms, job.Priority}]
	if shares := job.Account.held[0] / float64(share.Needs.MilliCPUs); q == nil || float64(q.Len()) < float64(ahead+1)*shares {
		return nil
	}
	return q.head()
}

// LineUp takes a job out of the queue, and returns what it will hold once a share has passed to it. If it must wait again
// instead, it has its place back.
func (v *View) LineUp(share *Share, job *Job) *Share {
	heir := &Share{Job: job, Node: share.Node, Slice: share.Slice, Passage: Passage{Won: share.Won, Heir: true}, waitedSince: job.turn}
	v.SetWant(job, Want{Priority: job.Priority})
	job.owed = true
	return heir
}

// Inherit enters an heir in the ledger, in the room that its share has just left.
func (v *View) Inherit(heir *Share) {
	heir.Heir, heir.Job.owed = false, false
	v.Hold(heir)
}
