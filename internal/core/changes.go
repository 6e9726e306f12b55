package core

import (
	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
	"github.com/skep/skep/internal/spec"
)

// Changes is the effect of some events: what to store, and then what to tell the nodes. It points
// into the core's state, so it is valid only until the next event.
type Changes struct {
	Jobs   []*Job
	Shares []*Share
	Nodes  []*Node
	Users  []*User
	Meters []*sched.Meter
	// Waiting must be applied in order.
	Waiting []WaitingChange
	// Reopened tasks had failed or been cancelled, and no longer count as such. This comes before Attempts.
	Reopened []Reopened
	Attempts []Attempt
	Chunks   []Chunk
	Results  []Result
	Printed  []Printed
	Archives []Archive
	// Discards are tasks whose checkpoints are of no more use. They come after Archives.
	Discards []Tasks
	// FallBacks give up the later of two checkpoints. Redone are jobs that start afresh, without any of their files.
	FallBacks []Tasks
	Redone    []int64
	// Removed are jobs whose steps are removed with them.
	Removed []*Job
	// Brakes is nil unless they have changed.
	Brakes     *api.Brakes
	Bookings   []Booking
	BookedAt   int64
	Standing   []*Standing
	Happenings []*api.Happening
	// Due and Mail are not stored.
	Due  []Firing
	Mail []Mail
}

// Durable says whether there is anything to store.
func (c *Changes) Durable() bool {
	return len(c.Jobs)+len(c.Shares)+len(c.Nodes)+len(c.Users)+len(c.Meters)+len(c.Waiting)+len(c.Attempts)+len(c.Chunks)+len(c.Bookings)+len(c.Standing)+len(c.Happenings) > 0 || c.Brakes != nil
}

// WaitingChange sets or, if Waiting is nil, deletes the waiting tasks of a job that end at Last. The
// last position is the key because tasks leave from the front.
type WaitingChange struct {
	Job     int64
	Last    int64
	Waiting *Waiting
}

// Tasks is consecutive tasks of a job.
type Tasks struct{ Job, First, Count int64 }

// Archive is part of an attempt's checkpoint or collected files. It may repeat one that is already stored.
type Archive struct {
	Job, Position int64
	Attempt       int32
	*api.ArchivePart
}

// Reopened names tasks that are to run again.
type Reopened struct {
	Job, First, Count int64
	// Succeeded is set if that goes even for those that had, as in a gang.
	Succeeded bool
}

// Attempt is an attempt that has ended. It replaces any stored attempt of the same number, which can
// only be one that was thought lost.
type Attempt struct {
	Job, Position int64
	// State is the state in which the attempt left its task.
	State api.State
	*api.Attempt
}

// Chunk is output that was accepted. It may repeat one that is already stored.
type Chunk struct {
	Job, Position int64
	Attempt       int32
	*api.Chunk
}

// Result says how tasks of a worker job ended, for those who follow its results.
type Result struct {
	Job, Sequence int64
	First, Count  int64
	State         api.State
	// Attempt is nil for tasks that were cancelled without one.
	Attempt *api.Attempt
	// Answers, if set, holds those of the calls from position Base on. These tasks then have no row
	// among the attempts, and Attempt stands for each of them.
	Answers *api.Chunk
	Base    int64
}

// Printed is something that a share's worker or instance printed. It may repeat what is already stored.
type Printed struct {
	Job, Share, Instance int64
	*api.Chunk
}

// Mail is orders for one node. An Open among them still lacks its environment, and a Batch its
// values: the core holds neither.
type Mail struct {
	Node   string
	Orders *api.Orders
	// Jobs has the job of each order.
	Jobs []JobRef
}

// JobRef is what it takes to complete an order.
type JobRef struct {
	ID          int64
	Environment string
	// Width is how many listed values each task has.
	Width int
}

// pending collects what the events since the last Settle have touched.
type pending struct {
	Changes
	// staleJobs may want something else of the scheduler. replan is set if anything else has changed for it.
	staleJobs []*Job
	replan    bool
	// hungry shares have finished or returned tasks.
	hungry []*Share
	// linked shares of single jobs may be given heirs.
	linked []*Share
	mailed []*Node
	// unsettled jobs may have ended. successes are for their followers.
	unsettled    []*Job
	successes    []Tasks
	untended     []*Standing
	nodesChanged bool
	// past is what the driver has read of the jobs that new or retried ones follow.
	past map[int64]Past
}

// touchJob marks a job to be stored and shown anew to the scheduler.
func (c *Core) touchJob(job *Job) {
	if !job.touched {
		job.touched = true
		c.pending.Jobs = append(c.pending.Jobs, job)
	}
	if !job.unsettled {
		job.unsettled = true
		c.pending.unsettled = append(c.pending.unsettled, job)
	}
	c.staleJob(job)
}

func (c *Core) staleJob(job *Job) {
	if !job.stale && !job.Spec.GetHasSteps() {
		job.stale = true
		c.pending.staleJobs = append(c.pending.staleJobs, job)
	}
}

// touchShare must follow every change to a share.
func (c *Core) touchShare(share *Share) {
	share.recount()
	c.tendPause(share)
	c.recallHeir(share)
	share.showWork()
	share.Passage = share.entry.Passage
	if !share.touched {
		share.touched = true
		c.pending.Shares = append(c.pending.Shares, share)
	}
	c.touchJob(share.job)
	if share.job.serves() {
		c.tend(c.originOf(share.job))
	}
}

// touchNode marks a node to be stored, and shows it anew to the scheduler.
func (c *Core) touchNode(node *Node) {
	if !node.touched {
		node.touched = true
		c.pending.Nodes = append(c.pending.Nodes, node)
	}
	c.describe(node)
}

// mail returns what will be sent to a node after this commit.
func (c *Core) mail(node *Node) *Mail {
	if node.mail == nil {
		node.mail = &Mail{Node: node.Name, Orders: &api.Orders{Epoch: c.epoch}}
		c.pending.mailed = append(c.pending.mailed, node)
	}
	return node.mail
}

// order queues an order. One for a node that is not attached is dropped, since its hello will show
// what it missed.
func (c *Core) order(node *Node, job *Job, order *api.Order) {
	if !node.attached {
		return
	}
	var ref JobRef
	if job != nil {
		ref = JobRef{ID: job.ID, Environment: job.Environment, Width: spec.Width(job.Spec)}
	}
	mail := c.mail(node)
	mail.Orders.Orders = append(mail.Orders.Orders, order)
	mail.Jobs = append(mail.Jobs, ref)
}

// Settle schedules, and returns all that has changed since it was last called.
func (c *Core) Settle() *Changes {
	c.passOn()
	// A job that ends may let others start, which then share its commit.
	for again := true; again; again = len(c.pending.staleJobs)+len(c.pending.untended) > 0 {
		c.tendEveryNode()
		c.tendStanding()
		c.schedule()
		for i := 0; i < len(c.pending.unsettled); i++ { //nolint:intrange // it grows meanwhile
			job := c.pending.unsettled[i]
			job.unsettled = false
			c.conclude(job)
		}
		c.pending.unsettled = c.pending.unsettled[:0]
	}
	for _, job := range c.pending.Jobs {
		job.touched = false
	}
	for _, share := range c.pending.Shares {
		share.touched = false
	}
	for _, node := range c.pending.Nodes {
		node.touched = false
	}
	for _, s := range c.pending.Standing {
		s.touched = false
	}
	for _, user := range c.pending.Users {
		user.touched = false
	}
	for _, node := range c.pending.mailed {
		if node.mail != nil {
			node.mail.Orders.Sequence = c.sequence
			c.pending.Mail = append(c.pending.Mail, *node.mail)
			node.mail = nil
		}
	}
	changes := c.pending.Changes
	c.pending = pending{}
	return &changes
}
