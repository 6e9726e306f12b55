package core

import (
	"slices"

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
	c.refreshView()
	dry := map[sched.Grant][]*Share{}
	for _, share := range c.pending.hungry {
		share.hungry = false
		if share.Gone || share.Stopping {
			continue
		}
		if c.keeps(share) {
			c.feed(share)
		}
		if len(share.Batches) == 0 {
			c.unlink(share)
			key := sched.Grant{Job: share.JobID, Node: share.Node}
			dry[key] = append(dry[key], share)
		}
	}
	c.refreshView()

	// A dry share that is granted again goes on as it was, which saves its set-up.
	var fresh []sched.Grant
	for _, grant := range sched.Plan(c.view, c.now) {
		if shares := dry[grant]; len(shares) > 0 && shares[0].Revision == shares[0].job.Revision {
			dry[grant] = shares[1:]
			c.grant(shares[0])
		} else {
			fresh = append(fresh, grant)
		}
	}
	// Releases go before opens, so that the node can reuse their runners.
	for _, share := range c.pending.hungry {
		if share.Gone && slices.Contains(dry[sched.Grant{Job: share.JobID, Node: share.Node}], share) {
			share.node.released = c.nextNumber()
			c.order(share.node, nil, &api.Order{Share: share.ID, Kind: &api.Order_Release{Release: true}})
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

// keeps says whether a share may be given more tasks without asking the policy for it again.
func (c *Core) keeps(share *Share) bool {
	job, node := share.job, share.node
	if node.shown == nil || share.Revision != job.Revision || job.shape.Refuse(node.shown).Lasting() {
		return false
	}
	if limit := job.Spec.GetMaxRunning(); limit > 0 && int64(job.shares.Len()) > limit {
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
	c.handOut(share, 1, true)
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
	for share.held <= size*(batches-1) {
		if len(share.Batches) > 0 && (share.Batches[0].Alone || job.ready() < shares) {
			return
		}
		if !c.handOut(share, size, false) {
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
	if limit := job.Spec.GetMaxRunning(); limit > 0 {
		claim.Wants = min(claim.Wants, limit-claim.Shares)
	}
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
	if claim.Wants <= 0 {
		claim = nil
	}
	c.view.ReplaceJob(job.shown, claim)
	job.shown = claim
}
