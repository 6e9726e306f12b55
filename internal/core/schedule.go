package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// setupsPerTurn lengthens the turn of a share that was costly to set up, so that taking turns wastes
// at most about a tenth of its time.
const setupsPerTurn = 10

// maxGrants bounds those of one commit, so that filling a large cluster keeps nobody waiting for long.
const maxGrants = 8192

// schedule streams tasks into the shares that jobs keep, and has the policy decide on everything else.
// A share changes hands when it has run dry, so that nothing is lost, and is evicted only if that takes too long.
func (c *Core) schedule() {
	if len(c.pending.staleJobs) > 0 || c.pending.replan || c.unplanned {
		c.rouseIdle()
		c.refreshView()
		c.plan(c.refill())
		if c.tendIdle() {
			c.plan(nil)
		}
	}
	if !c.unplanned && c.review() {
		c.plan(nil)
	}
	c.lineUp()
}

// refill feeds the hungry shares, and takes those that have run dry out of the ledger.
func (c *Core) refill() (dry []*Share) {
	for _, share := range c.pending.hungry {
		share.hungry = false
		if share.Gone || share.Stopping || share.Heir {
			continue
		}
		job := share.job
		keeps := c.keeps(share)
		if job.serves() && keeps {
			c.handOut(share, 1, true)
		} else if keeps && (job.workers == nil || share.Calls > 0) {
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
	c.pending.hungry = c.pending.hungry[:0]
	return dry
}

// plan grants what is free, with the resources of dry shares. A dry share that is granted again goes on as
// it was, which saves its set-up.
func (c *Core) plan(dry []*Share) {
	c.refreshView()
	var reusable []*sched.Share
	var byEntry map[*sched.Share]*Share
	for _, share := range dry {
		if share.job.claim.Wants > 0 && share.Revision == share.job.Revision && !share.job.Spec.GetGang() && !share.job.serves() && !share.job.single() {
			reusable = append(reusable, share.entry)
			if byEntry == nil {
				byEntry = map[*sched.Share]*Share{}
			}
			byEntry[share.entry] = share
		}
	}
	var grants []*sched.Share
	c.view.Credits = c.credits()
	grants, c.unplanned = c.view.Plan(reusable, maxGrants)
	grants = slices.DeleteFunc(grants, func(entry *sched.Share) bool {
		share := byEntry[entry]
		if share != nil {
			c.grant(share)
		}
		return share != nil
	})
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
	for len(grants) > 0 {
		job, together := c.jobs[grants[0].Job.ID], 1
		if job.Spec.GetGang() {
			together = int(job.Total)
		}
		c.open(job, grants[:together])
		grants = grants[together:]
	}
	// What a worker job wants depends on what it has, so it may want more now.
	c.unplanned = c.refreshView() || c.unplanned
}

// open starts new shares of a job: one, or all of a gang.
func (c *Core) open(job *Job, entries []*sched.Share) {
	shares, opens := make([]*Share, 0, 1), make([]*api.Open, 0, 1)
	for _, entry := range entries {
		share := &Share{ID: c.nextNumber(), JobID: job.ID, Node: entry.Node.Name, Slice: entry.Slice, Revision: job.Revision, entry: entry}
		share.node, _ = c.nodes.Get(share.Node)
		open := c.opening(job, share)
		c.order(share.node, job, &api.Order{Share: share.ID, Kind: &api.Order_Open{Open: open}})
		c.grant(share)
		if job.serves() {
			open.Variables = append(open.Variables, fmt.Sprint("SKEP_INSTANCE=", share.instance))
		}
		shares, opens = append(shares, share), append(opens, open)
	}
	if job.Spec.GetGang() {
		job.GangAttempt = shares[0].Batches[0].Attempts + 1
		introduce(shares, opens)
	}
}

// opening is what a node must know to run a job in a share.
func (c *Core) opening(job *Job, share *Share) *api.Open {
	open := &api.Open{Job: job.ID, Spec: job.Spec, Account: job.user.account, Gpus: share.GPUs, Ports: share.Ports, Pool: share.entry.Node.Pool.Name}
	open.Provided, open.Variables = len(job.Inputs(false)) > 0, c.serviceVariables(job)
	if memory := job.claim.Shape.Memory(share.entry.Node); share.Whole || share.TimeLimit != 0 || memory != job.Spec.GetNeeds().GetMemory() {
		open.Spec = proto.CloneOf(job.Spec)
		open.Spec.Needs.Memory, open.Spec.TimeLimitNs = memory, cmp.Or(share.TimeLimit, job.Spec.GetTimeLimitNs())
		if share.Whole {
			open.Spec.Needs = wire(share.Needs)
		}
	}
	return open
}

func (c *Core) orderRelease(share *Share) {
	share.node.released = c.nextNumber()
	c.order(share.node, nil, &api.Order{Share: share.ID, Kind: &api.Order_Release{Release: true}})
}

// current says whether a share is still of use to its job as that now is.
func (c *Core) current(share *Share) bool {
	job := share.job
	return share.Revision == job.Revision && c.hindered(job) == nil && int64(job.shares.Len()) <= job.maxShares() && c.view.Usable(share.entry)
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
	if share.job.serves() {
		return len(share.Batches) == 0 && share.vacancyFor() >= 0 && c.current(share)
	}
	// A worker that has initialised does some work before it gives way, or workers could take turns at doing none.
	return share.job.ready() > 0 && share.FrozenAt == 0 && !share.job.Spec.GetGang() && !share.job.single() && c.current(share) &&
		(!share.fed || c.view.Keeps(share.entry, c.turnOver(share)))
}

func (c *Core) turnOver(share *Share) bool {
	return c.now-share.turnStart >= sched.Turn+setupsPerTurn*share.pace.setupTime
}

// grant starts a share's turn with one task. Other grants of the same plan need the rest.
func (c *Core) grant(share *Share) {
	share.Gone = false
	c.link(share)
	job := share.job
	c.noteStart(job)
	// A worker gets none until it is ready, so that none waits for it while another is idle.
	if job.workers == nil || share.Calls > 0 {
		c.handOut(share, 1, true)
	}
	c.touchShare(share)
}

func (c *Core) noteStart(job *Job) {
	if job.StartedAt == 0 {
		job.StartedAt = c.now
		c.tellOfJob(job, "started")
		if !job.Spec.GetHasSteps() {
			t := c.tabOf(job)
			t.Jobs, t.Waited = t.Jobs+1, t.Waited+float64(max(c.now-max(job.SubmittedAt, job.Spec.GetStartAt(), job.unblockedAt), 0))/1e9
		}
	}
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
		if c.handOut(share, want, job.workers != nil && len(share.Batches) == 0) == nil {
			return
		}
	}
}

// handOut gives a share one batch of up to size tasks, if any suit it, and returns the order for that.
func (c *Core) handOut(share *Share, size int64, insist bool) *api.Batch {
	span, ok := c.take(share, min(size, c.credits()), insist)
	if !ok {
		return nil
	}
	if w := share.job.workers; w != nil && len(share.Batches) == 0 {
		c.idle.Delete(share.ID)
		share.progress, w.progress = c.now, c.now
	}
	batch := Batch{ID: c.nextNumber(), Span: span}
	if share.job.serves() {
		c.fill(share, &batch)
	}
	share.Batches, share.fed = append(share.Batches, batch), true
	c.touchShare(share)
	c.spend(span.Count)
	order := &api.Batch{Tasks: batch.slice(), Attempt: span.Attempts + 1}
	order.Provided = span.Attempts > 0 && share.job.Spec.GetCheckpoint() || len(share.job.Inputs(true)) > 0
	c.order(share.node, share.job, &api.Order{Share: share.ID, Kind: &api.Order_Batch{Batch: order}})
	return order
}

// want is what a job asks of the scheduler.
func (c *Core) want(job *Job) sched.Want {
	want, shares := sched.Want{Wants: job.ready(), Priority: job.Spec.GetPriority()}, int64(job.shares.Len())
	switch {
	case c.hindered(job) != nil || job.Spec.GetGang() && (shares > 0 || want.Wants < job.Total):
		want.Wants = 0
	case job.workers != nil:
		want.Wants = c.workersWanted(job)
	case job.serves():
		want.Priority = math.MaxInt32 // its user's batch work has the room that it leaves
	}
	want.Wants = max(min(want.Wants, job.maxShares()-shares), 0)
	if _, next, ok := job.waiting().due.Min(); ok {
		want.Avoid = next.Avoid
	}
	return want
}

// refreshView says whether any job wants more than it did.
func (c *Core) refreshView() (more bool) {
	for _, job := range c.pending.staleJobs {
		if job.Spec.GetGang() {
			c.tendGang(job)
		}
		wanted := job.claim.Wants
		job.stale = false
		c.showJob(job)
		more = more || job.claim.Wants > wanted
	}
	c.pending.staleJobs, c.pending.replan = c.pending.staleJobs[:0], true
	return more
}

// showStale lets a question be answered before the events that came with it are settled.
func (c *Core) showStale() {
	for _, job := range c.pending.staleJobs {
		c.showJob(job)
	}
}

func (c *Core) showJob(job *Job) {
	if job.claim.Shape == nil {
		return // it has ended
	}
	want := c.want(job)
	if job.workers != nil && job.workers.ready > 0 && want.Wants == 0 && job.ready() > 0 && int64(job.shares.Len()) < job.maxShares() && c.hindered(job) == nil {
		c.revisit(job, c.now+max((c.now-job.workers.progress)/2, job.workers.initTime/16, minRevisit))
	}
	c.view.SetWant(&job.claim, want)
}
