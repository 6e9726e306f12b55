package core

import (
	"math"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// setupsPerTurn lengthens the turn of a share that was costly to set up, so that taking turns wastes
// at most about a tenth of its time.
const setupsPerTurn = 10

// schedule streams tasks into the shares that jobs keep, and has the policy decide on everything else.
// A share changes hands only when it has run dry, so that nothing is lost.
func (c *Core) schedule() {
	if len(c.pending.staleJobs)+len(c.pending.staleNodes) == 0 {
		return
	}
	c.rouseIdle()
	c.refreshView()
	c.plan(c.refill())
	if c.tendIdle() {
		c.plan(nil)
	}
}

// refill feeds the hungry shares, and takes those that have run dry out of the ledger.
func (c *Core) refill() (dry []*Share) {
	for _, share := range c.pending.hungry {
		share.hungry = false
		if share.Gone || share.Stopping {
			continue
		}
		job := share.job
		keeps := c.keeps(share)
		if keeps && (job.workers == nil || share.Calls > 0) {
			c.feed(share)
		}
		switch {
		case len(share.Batches) > 0:
		case job.workers != nil && c.current(share) && (keeps || job.ready() == 0 || share.Calls == 0):
			c.idle.Set(share.ID, share)
		default:
			if job.workers != nil && c.current(share) {
				job.workers.dry++
			}
			c.unlink(share)
			dry = append(dry, share)
		}
	}
	return dry
}

// plan grants what is free, with the resources of dry shares. A dry share that is granted again goes on as
// it was, which saves its set-up.
func (c *Core) plan(dry []*Share) {
	c.refreshView()
	reusable := map[sched.Grant][]*Share{}
	for _, share := range dry {
		if key := (sched.Grant{Job: share.JobID, Node: share.Node}); share.Revision == share.job.Revision {
			reusable[key] = append(reusable[key], share)
		}
	}
	var fresh []sched.Grant
	for _, grant := range sched.Plan(c.view, c.now) {
		if shares := reusable[grant]; len(shares) > 0 {
			reusable[grant] = shares[1:]
			c.grant(shares[0])
		} else {
			fresh = append(fresh, grant)
		}
	}
	// Releases go before opens, so that the node can reuse their runners.
	for _, share := range dry {
		if share.job.workers != nil {
			share.job.workers.dry = 0
			c.staleJob(share.job)
		}
		if share.Gone {
			c.orderRelease(share)
		}
	}
	for _, grant := range fresh {
		job := c.jobs[grant.Job]
		share := &Share{ID: c.nextNumber(), JobID: job.ID, Node: grant.Node, Needs: job.shape.Needs, Revision: job.Revision}
		node, _ := c.nodes.Get(grant.Node)
		c.order(node, job, &api.Order{Share: share.ID, Kind: &api.Order_Open{Open: &api.Open{Job: job.ID, Spec: job.Spec}}})
		c.grant(share)
	}
	c.refreshView()
}

func (c *Core) orderRelease(share *Share) {
	share.node.released = c.nextNumber()
	c.order(share.node, nil, &api.Order{Share: share.ID, Kind: &api.Order_Release{Release: true}})
}

// current says whether a share is still of use to its job as that now is.
func (c *Core) current(share *Share) bool {
	job, node := share.job, share.node
	return node.shown != nil && share.Revision == job.Revision && !job.shape.Refuse(node.shown).Lasting() &&
		int64(job.shares.Len()) <= job.maxShares()
}

// maxShares is what --max-running allows.
func (j *Job) maxShares() int64 {
	limit := j.Spec.GetMaxRunning()
	switch {
	case limit == 0:
		return math.MaxInt64
	case j.workers != nil:
		return max(limit/j.workers.calls, 1)
	}
	return limit
}

// keeps says whether a share may be given more tasks without asking the policy for it again.
func (c *Core) keeps(share *Share) bool {
	job, node := share.job, share.node
	if !c.current(share) {
		return false
	}
	turnOver := c.now-share.turnStart >= sched.Turn+setupsPerTurn*share.pace.setupTime
	return job.ready() > 0 && !sched.Contested(c.view, c.claim(job), node.shown, turnOver)
}

// grant starts a share's turn with one task. Other grants of the same plan need the rest.
func (c *Core) grant(share *Share) {
	share.Gone = false
	c.link(share)
	job := share.job
	job.turn = c.now
	if job.StartedAt == 0 {
		job.StartedAt = c.now
	}
	// A worker gets none until it is ready, so that none waits for it while another is idle.
	if job.workers == nil || share.Calls > 0 {
		c.handOut(share, 1, true)
	}
	c.touchShare(share)
}

// feed tops a share up to what its pace calls for.
func (c *Core) feed(share *Share) {
	job := share.job
	size, batches := share.pace.next(job.ItemBytes)
	if job.Spec.GetNoRerun() {
		size, batches = 1, 1 // only the task that was running should fail if the node is lost
	}
	// Near the end of a job batches shrink, so that its shares finish together.
	shares := int64(job.shares.Len())
	size = max(min(size, job.ready()/(2*shares)), 1)
	// With few tasks left, one that is queued behind another would more likely wait than gain.
	few := shares
	if job.workers != nil {
		few *= 8
	}
	for share.held < share.Slots()+size*(batches-1) {
		free, want := share.Slots()-share.held, size
		if len(share.Batches) > 0 && (share.Batches[0].Alone || free <= 0 && job.ready() < few) {
			return
		}
		if free > 1 {
			want = max(size, min(free, job.ready()/shares))
		}
		// A warm worker is worth more than a retry's wish for another node.
		if !c.handOut(share, want, job.workers != nil && len(share.Batches) == 0) {
			return
		}
	}
}

// handOut gives a share one batch of up to size tasks, if any suit it.
func (c *Core) handOut(share *Share, size int64, insist bool) bool {
	span, ok := c.take(share, size, insist)
	if !ok {
		return false
	}
	if w := share.job.workers; w != nil && len(share.Batches) == 0 {
		c.idle.Delete(share.ID)
		share.progress, w.progress = c.now, c.now
	}
	batch := Batch{ID: c.nextNumber(), Span: span}
	share.Batches = append(share.Batches, batch)
	c.touchShare(share)
	order := &api.Batch{Tasks: batch.slice(), Attempt: span.Attempts + 1}
	c.order(share.node, share.job, &api.Order{Share: share.ID, Kind: &api.Order_Batch{Batch: order}})
	return true
}

// claim is the job as the policy sees it.
func (c *Core) claim(job *Job) *sched.Job {
	claim := &sched.Job{
		ID: job.ID, Shape: job.shape, Priority: job.Spec.GetPriority(),
		Shares: int64(job.shares.Len()), Wants: job.ready(), Turn: job.turn,
	}
	if job.workers != nil {
		claim.Wants = c.workersWanted(job)
	}
	claim.Wants = min(claim.Wants, job.maxShares()-claim.Shares)
	if _, next, ok := job.waiting().due.Min(); ok {
		claim.Avoid = next.Avoid
	}
	return claim
}

func (c *Core) refreshView() {
	for _, job := range c.pending.staleJobs {
		job.stale = false
		c.showJob(job)
	}
	for _, node := range c.pending.staleNodes {
		node.stale = false
		var shown *sched.Node
		if node.State == api.NodeState_NODE_STATE_UP && !node.leaving {
			shown = node.offer()
		}
		c.view.ReplaceNode(node.shown, shown)
		node.shown = shown
	}
	c.pending.staleJobs, c.pending.staleNodes = c.pending.staleJobs[:0], c.pending.staleNodes[:0]
}

func (c *Core) showJob(job *Job) {
	claim := c.claim(job)
	if job.workers != nil && job.workers.ready > 0 && claim.Wants <= 0 && job.ready() > 0 && claim.Shares < job.maxShares() {
		c.review(job, c.now+max((c.now-job.workers.progress)/2, job.workers.initTime/16, minReview))
	}
	if claim.Wants <= 0 {
		claim = nil
	}
	c.view.ReplaceJob(job.shown, claim)
	job.shown = claim
}
