package core

import (
	"cmp"
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
)

// Share is a slice of one node, granted to one job. The exported fields are stored, except Memory.
type Share struct {
	ID    int64
	JobID int64
	Node  string
	sched.Slice
	sched.Passage
	// Revision is that of the spec with which it was opened. Once that is outdated it gets no more tasks.
	Revision int64
	// Calls is how many its worker takes at a time, or 0 while it has none that is ready. InitTime is how
	// long the last took to become so.
	Calls    int32
	InitTime int64
	// Batches holds the tasks that have no result yet, in the order in which they will run.
	Batches []Batch
	// A Stopping share keeps its resources until its node confirms that its processes are gone.
	Stopping bool
	// Evicted is why, if its tasks are to wait again rather than be cancelled.
	Evicted string
	// FrozenAt is since when its processes have been stopped for a pause, or 0.
	FrozenAt int64
	// Gone is set on a share that no longer exists.
	Gone bool
	// Memory is what the running task uses, as last reported.
	Memory int64

	job   *Job
	node  *Node
	entry *sched.Share
	// heirs are lined up to have it next.
	heirs []*Share
	// held, busy, frozen and ready are what the share adds to its job's counts.
	held, busy, frozen, ready int64
	pace                      pace
	// turnStart is when the share was last granted, and progress when it last moved on to another task.
	turnStart, progress int64

	// instance is the number of those that it has run, if it is a service's.
	instance int64

	// project is that on whose tab it is.
	project string
	// progressSaid is the running task's own word.
	progressSaid *api.Progress

	// fed is set once it has had a task, and hurried if another job waits for it to end.
	fed, hurried, touched, hungry bool
}

// Batch is tasks that were handed to a share together. When something happens to only some of them it
// is split, into parts with the same ID. The JSON names are stored.
type Batch struct {
	ID int64 `json:"id"`
	Span
	// StartedAt and PID are set on a part of one task that is known to have started.
	StartedAt int64 `json:"started_at,omitzero"`
	PID       int32 `json:"pid,omitzero"`
	// Cancelled tasks already count as such. They stay only until the node has ended them.
	Cancelled bool `json:"cancelled,omitzero"`
	// Of Discarded ones, no files are kept either.
	Discarded bool `json:"discarded,omitzero"`
	// SavedAt is when the task was last checkpointed in this attempt.
	SavedAt int64 `json:"saved_at,omitzero"`

	// The rest is for an instance. HealthyAt is since when it has been, or 0, and Served is set if it ever was. WithdrawnAt
	// is when it left its service's endpoints for good.
	Instance    int64 `json:"instance,omitzero"`
	HealthyAt   int64 `json:"healthy_at,omitzero"`
	Served      bool  `json:"served,omitzero"`
	WithdrawnAt int64 `json:"withdrawn_at,omitzero"`
}

func (b *Batch) slice() *api.Slice { return &api.Slice{Batch: b.ID, First: b.First, Count: b.Count} }

// Slots is how many tasks the share runs at a time. Its first so many that are not cancelled count as running.
func (s *Share) Slots() int64 {
	if s.Heir {
		return 0
	}
	return max(int64(s.Calls), 1)
}

func (s *Share) timeLimit() int64 { return cmp.Or(s.job.Spec.GetTimeLimitNs(), s.TimeLimit) }

// recount updates what the share adds to its job's counts.
func (s *Share) recount() {
	var held int64
	for i := range s.Batches {
		if !s.Batches[i].Cancelled {
			held += s.Batches[i].Count
		}
	}
	busy, ready := min(held, s.Slots()), min(int64(s.Calls), 1)
	if s.Gone || s.Stopping {
		ready = 0
	}
	frozen := busy * min(s.FrozenAt, 1)
	s.job.frozen += frozen - s.frozen
	s.job.held += held - s.held
	s.job.busy += busy - s.busy
	if w := s.job.workers; w != nil {
		w.ready += ready - s.ready
	}
	s.held, s.busy, s.frozen, s.ready = held, busy, frozen, ready
}

// isolate splits off the first part of the share's batches that lies within tasks, and returns its
// index, or -1 if the share holds none of them.
func (s *Share) isolate(tasks *api.Slice) int {
	first, end := tasks.GetFirst(), tasks.GetFirst()+tasks.GetCount()
	for i := range s.Batches {
		whole := s.Batches[i]
		if whole.ID != tasks.GetBatch() || whole.within(first, end).Count == 0 {
			continue
		}
		s.Batches[i].Span = whole.within(first, end)
		if after := whole.within(end, whole.End()); after.Count > 0 {
			s.Batches = slices.Insert(s.Batches, i+1, Batch{ID: whole.ID, Span: after, Cancelled: whole.Cancelled, Discarded: whole.Discarded})
		}
		if before := whole.within(whole.First, first); before.Count > 0 {
			s.Batches = slices.Insert(s.Batches, i, Batch{ID: whole.ID, Span: before, Cancelled: whole.Cancelled, Discarded: whole.Discarded})
			i++
		}
		return i
	}
	return -1
}

// remove takes a part out of the share's batches.
func (s *Share) remove(i int) Batch {
	batch := s.Batches[i]
	s.Batches = slices.Delete(s.Batches, i, i+1)
	return batch
}

// showWork tells the scheduler what evicting the share would cost.
func (s *Share) showWork() {
	work := &s.entry.Work
	work.Since, work.Running, work.Sunk = s.progress, s.busy, s.pace.setupTime
	work.FrozenAt, work.SavedAt = s.FrozenAt, 0
	if len(s.Batches) > 0 && s.Batches[0].StartedAt != 0 {
		work.Since, work.SavedAt = s.Batches[0].StartedAt, s.Batches[0].SavedAt
	}
	if s.job.workers != nil && s.Calls == 0 {
		work.Running, work.Sunk = 1, 0 // its initialisation
	}
}

// restore enters a share that was loaded or adopted. An heir must come after those that are ahead of it.
func (c *Core) restore(share *Share) {
	share.node, _ = c.nodes.Get(share.Node)
	share.entry = &sched.Share{Job: &c.jobs[share.JobID].claim, Node: &share.node.entry, Slice: share.Slice, Passage: share.Passage, Work: sched.Work{Begun: true}}
	if overtaken := c.jobs[share.Overtook]; overtaken != nil {
		share.entry.Overtake(&overtaken.claim)
	}
	if share.fed = len(share.Batches) > 0; share.fed {
		share.instance = share.Batches[0].Instance
	}
	if share.Heir {
		c.linkHeir(c.shares[share.ID], share)
	} else {
		c.view.Hold(share.entry)
		if share.Stopping {
			c.view.Leave(share.entry, false)
		}
		c.link(share)
	}
	share.recount()
	share.showWork()
}

// link enters a share that the scheduler already holds.
func (c *Core) link(share *Share) {
	share.job, share.entry.ID = c.jobs[share.JobID], share.ID
	share.turnStart, share.progress = c.now, c.now
	if share.job.workers != nil {
		c.linkWorker(share)
	}
	c.hold(share, 1)
	c.shares[share.ID] = share
	share.job.shares.Set(share.ID, share)
	share.node.shares.Set(share.ID, share)
	if share.job.single() {
		c.pending.linked = append(c.pending.linked, share)
	}
}

// unlink takes a share, which must hold no tasks, out of the ledger.
func (c *Core) unlink(share *Share) {
	share.job.shares.Delete(share.ID)
	if !share.Heir {
		c.hold(share, -1)
		delete(c.shares, share.ID)
		c.idle.Delete(share.ID)
		share.node.shares.Delete(share.ID)
		c.view.Release(share.entry)
	}
	share.Gone = true
	c.touchShare(share)
}

// stopShare cancels a share's tasks and has its node end it.
func (c *Core) stopShare(share *Share, discard bool) {
	for i := range share.Batches {
		share.Batches[i].Cancelled, share.Batches[i].Discarded = true, share.Batches[i].Discarded || discard
	}
	if share.shared() {
		c.orderAbort(share, share.Batches[0].slice(), share.Batches[0].Discarded)
		c.touchShare(share)
		return
	}
	if share.Stopping && share.Evicted == "" || len(share.Batches) == 0 && share.job.workers == nil {
		return // a share with no process is released by the next Settle
	}
	c.idle.Delete(share.ID)
	c.view.Leave(share.entry, false)
	share.Stopping, share.Evicted = true, ""
	c.touchShare(share)
	c.orderStop(share.node, share.ID)
}

// Discarded says whether it is being ended, and nothing of its tasks is wanted.
func (s *Share) Discarded() bool {
	return s.Stopping && !slices.ContainsFunc(s.Batches, func(b Batch) bool { return !b.Discarded })
}

func (c *Core) orderStop(node *Node, id int64) {
	share := c.shares[id]
	order := &api.Order{Share: id, Kind: &api.Order_Stop{Stop: true}}
	order.Discard = share == nil || share.Discarded()
	if share != nil && share.hurried {
		order.GraceNs = maxEvictionGrace
	}
	c.order(node, nil, order)
}

func (c *Core) orderAbort(share *Share, tasks *api.Slice, discard bool) {
	c.order(share.node, nil, &api.Order{Share: share.ID, Kind: &api.Order_Abort{Abort: tasks}, Discard: discard})
}

func (c *Core) orderTimeLimit(share *Share) {
	if share.shared() {
		return // a later heartbeat shows that it is due
	}
	limit := &api.Order_TimeLimitNs{TimeLimitNs: share.timeLimit()}
	c.order(share.node, nil, &api.Order{Share: share.ID, Kind: limit})
}

// giveBack makes the tasks of a share and its heirs for which never is true wait again, at no cost to them. It returns who then has the share.
func (c *Core) giveBack(share *Share, never func(*Batch) bool) *Share {
	for _, each := range share.withHeirs() {
		for i := len(each.Batches) - 1; i >= 0; i-- {
			if never(&each.Batches[i]) {
				c.unhand(each, i)
			}
		}
	}
	return c.pass(share)
}

// unhand makes one part of a share's batches wait again.
func (c *Core) unhand(share *Share, i int) {
	if batch := share.remove(i); !batch.Cancelled {
		if share.job.single() && !share.Heir {
			c.view.Leave(share.entry, true) // it never had its turn
		}
		c.enqueue(share.job, Waiting{Span: batch.Span})
		c.spend(-batch.Count)
	}
	c.touchShare(share)
	c.hunger(share)
}

// hunger has the next Settle consider giving a share more tasks.
func (c *Core) hunger(share *Share) {
	if !share.hungry {
		share.hungry = true
		c.pending.hungry = append(c.pending.hungry, share)
	}
}
