package core

import (
	"slices"

	"github.com/skep/skep/api"
)

// A share that runs a user's quick one-task jobs passes from one to the next, as it would from task to task, and so they
// cost no round trip each. Those that are lined up for it are its heirs. Each is a Share with the same ID, which holds
// its job's task and no resources. To the node they are batches of one share, which bring their own job.
//
// The node may be some heirs further than the core knows. So while a share has any, whatever is meant for one job alone
// is ordered by its batch, or put off.

// maxHeirs is about two batches' work of the quickest commands.
const maxHeirs = 64

// single says whether a job is one command. A share that it has had is given it no second time, since the runner may
// have gone on to an heir.
func (j *Job) single() bool { return j.Total == 1 && j.workers == nil && !j.serves() }

// plain says whether a job is single, needs nothing of a share but its slice, and can run again.
func (j *Job) plain() bool {
	s := j.Spec
	return j.single() && s.GetManifest()+s.GetImage()+s.GetSetup() == "" && len(s.GetPorts())+len(j.Inputs(false))+len(j.Inputs(true)) == 0 &&
		!s.Keeps() && !s.GetOpen() && !s.GetGang() && !s.GetHold() && !s.GetPty() && !s.GetInput() && !s.GetNoRerun()
}

// startsLike says whether two jobs have the same folder and program. A runner that waits for a file system which hangs gives
// nothing back, so only jobs that would wait there too may be behind it.
func (j *Job) startsLike(other *Job) bool {
	program := func(s *api.JobSpec) []string { return s.GetCommand()[:min(len(s.GetCommand()), 1)] }
	return j.Spec.GetCwd() == other.Spec.GetCwd() && slices.Equal(program(j.Spec), program(other.Spec))
}

// shared says whether the node has more than one job under the share's number.
func (s *Share) shared() bool { return s.Heir || len(s.heirs) > 0 }

// withHeirs returns the share and its heirs, in the order in which they run.
func (s *Share) withHeirs() []*Share { return append([]*Share{s}, s.heirs...) }

// heirAt orders heirs as they were lined up, and after all other shares.
func (s *Share) heirAt() int64 {
	if !s.Heir {
		return 0
	}
	return s.Batches[0].ID
}

// Addressee returns the share or heir that an event is about, or nil.
func (c *Core) Addressee(event *api.Event) *Share {
	share := c.shares[event.GetShare()]
	if share == nil {
		return nil
	}
	if i := slices.IndexFunc(share.heirs, func(heir *Share) bool { return heir.Batches[0].ID == event.GetTasks().GetBatch() }); i >= 0 {
		return share.heirs[i]
	}
	return share
}

// lineUp gives heirs to the shares that have just changed hands. It comes after a plan, so it takes no job that has room elsewhere.
func (c *Core) lineUp() {
	for _, share := range c.pending.linked {
		if !c.passes(share) {
			continue
		}
		size, batches := share.job.user.pace.next(0)
		for int64(len(share.heirs)) < min(size*batches-1, maxHeirs) && c.credits() > 0 {
			claim := c.view.Heir(share.entry, len(share.heirs))
			if claim == nil || !c.addHeir(share, c.jobs[claim.ID]) {
				break
			}
		}
	}
	c.pending.linked = c.pending.linked[:0]
}

// passes says whether a share may be given heirs.
func (c *Core) passes(share *Share) bool {
	job := share.job
	// A user without an account has a home for each share, which is kept under one job's name.
	homeless := job.user.account.GetUnix() == "" && share.node.Machine.GetRoot()
	return job.user.pace.quick() && !share.Gone && !share.Stopping && share.FrozenAt == 0 && !share.Whole && len(share.Batches) > 0 && !share.Batches[0].Alone &&
		job.plain() && !homeless && c.current(share) && c.view.Keeps(share.entry, c.turnOver(share)) && share.entry.Overtook == 0
}

func (c *Core) addHeir(share *Share, job *Job) bool {
	if _, back, ok := job.waiting().due.Min(); !job.plain() || !job.startsLike(share.job) || ok && (back.Alone || back.Attempts > 0) {
		return false
	}
	entry := c.view.LineUp(share.entry, &job.claim)
	heir := &Share{ID: share.ID, JobID: job.ID, Node: share.Node, Slice: share.Slice, Passage: entry.Passage, Revision: job.Revision, node: share.node, entry: entry}
	c.linkHeir(share, heir)
	c.handOut(heir, 1, true).Open = c.opening(job, heir)
	return true
}

func (c *Core) linkHeir(share, heir *Share) {
	heir.job, heir.entry.ID = c.jobs[heir.JobID], heir.ID
	heir.project = heir.job.Spec.GetProject()
	heir.job.shares.Set(heir.ID, heir)
	share.heirs = append(share.heirs, heir)
}

// recallHeir asks for an heir back that is no longer to start as it was handed out. If that comes too late, it is a job that runs.
func (c *Core) recallHeir(share *Share) {
	if share.Heir && len(share.Batches) > 0 && (share.Stopping || share.Revision != share.job.Revision || share.job.Pause != unpaused || share.Batches[0].Paused) {
		c.order(share.node, nil, &api.Order{Share: share.ID, Kind: &api.Order_Recall{Recall: true}})
	}
}

// pass drops the heirs that have no task left and, if the share has none, gives it to the first of the others. It must follow
// whatever takes tasks from any of them, and returns who then has the share.
func (c *Core) pass(share *Share) *Share {
	share.heirs = slices.DeleteFunc(share.heirs, func(heir *Share) bool {
		if len(heir.Batches) == 0 {
			c.unlink(heir)
		}
		return heir.Gone
	})
	if len(share.Batches) > 0 || len(share.heirs) == 0 {
		return share
	}
	heir, evicted := share.heirs[0], share.heirs[0].Stopping
	heir.heirs, share.heirs = share.heirs[1:], nil
	// What was ordered for the share has reached whoever was running.
	heir.FrozenAt = share.FrozenAt
	if share.Stopping {
		heir.Stopping, heir.Evicted, heir.hurried = true, share.Evicted, share.hurried
	}
	c.unlink(share)
	c.view.Inherit(heir.entry)
	heir.Passage = heir.entry.Passage
	c.link(heir)
	heir.turnStart = share.turnStart
	c.noteStart(heir.job)
	if heir.Stopping {
		c.view.Leave(heir.entry, true)
	}
	if evicted {
		c.orderStop(heir.node, heir.ID)
	}
	c.enforce(heir) // its node may have changed since it was lined up
	c.touchShare(heir)
	return heir
}
