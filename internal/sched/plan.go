package sched

import (
	"slices"
	"time"

	"github.com/tidwall/btree"
)

// Turn is how long a job may keep a share while an equal has less, and how long a job waits before
// room is kept for it.
const Turn = int64(time.Second)

// Grant gives a job one share on a node.
type Grant struct {
	Job  int64
	Node string
}

// Plan decides who gets the free resources. It leaves the view as it is.
func Plan(view *View, now int64) []Grant {
	if emptiest, ok := view.nodes.Min(); !ok || emptiest.Free.MilliCPUs <= 0 || view.jobs.Len() == 0 {
		return nil
	}
	// The trees are copied on write, so a pass pays only for the entries that it changes.
	p := pass{View: View{nodes: view.nodes.Copy(), jobs: view.jobs.Copy(), total: view.total}, now: now}
	heads := btree.NewBTreeGOptions(func(a, b *Job) bool { return p.rank(a, b) < 0 }, btree.Options{NoLocks: true})
	for _, head := range p.heads() {
		heads.Set(head)
	}
	var grants []Grant
	for job, ok := heads.PopMin(); ok; job, ok = heads.PopMin() {
		node := p.place(job)
		if node == nil {
			p.reserve(job)
			continue
		}
		grants = append(grants, Grant{job.ID, node.Name})
		p.grant(job, node)
		if next, ok := p.firstFrom(job.Shape.key); ok && next.Shape.key == job.Shape.key {
			heads.Set(next)
		}
	}
	return grants
}

// pass is a view as it would be after the grants so far.
type pass struct {
	View
	now int64
	// claimant is the first job that found no room and may have the reserved node kept for it.
	claimant *Job
	reserved string
}

func (p *pass) place(job *Job) (chosen *Node) {
	p.nodes.Scan(func(node *Node) bool {
		if node.Free.MilliCPUs < job.Shape.Needs.MilliCPUs {
			return false
		}
		if job.Shape.Refuse(node) == Accepted && (node.Name != p.reserved || p.mayPass(job)) {
			chosen = node
		}
		return chosen == nil || chosen.Name == job.Avoid
	})
	return chosen
}

// mayPass says whether a job may use the reserved node. It may if the claimant is making progress
// elsewhere and would end up with the larger part.
func (p *pass) mayPass(job *Job) bool {
	return job.Priority == p.claimant.Priority && p.claimant.Shares > 0 && p.part(job, 1) <= p.part(p.claimant, 1)
}

// reserve keeps one node for a job that found no room, so that smaller jobs cannot overtake it forever.
func (p *pass) reserve(job *Job) {
	if p.claimant != nil || p.now-job.Turn < Turn {
		return
	}
	p.nodes.Scan(func(node *Node) bool {
		if node.Free.MilliCPUs <= 0 {
			return false // nothing here or beyond is free, so there is nothing to keep
		}
		if attainable(job, node) {
			p.claimant, p.reserved = job, node.Name
		}
		return p.claimant == nil
	})
}

// attainable says whether only tasks that overtook the job stand between it and the node. While an
// older task is in the way, room kept for the job might idle for as long as that task runs.
func attainable(job *Job, node *Node) bool {
	cleared := *node
	cleared.Free = node.Capacity
	for _, occupant := range node.Occupants {
		if occupant.Since <= job.Turn {
			cleared.Free = cleared.Free.Minus(occupant.Needs)
		}
	}
	return job.Shape.Refuse(&cleared) == Accepted
}

func (p *pass) grant(job *Job, node *Node) {
	fuller := *node
	fuller.Free = node.Free.Minus(job.Shape.Needs)
	p.ReplaceNode(node, &fuller)

	var served *Job
	if job.Wants > 1 {
		served = new(*job)
		served.Shares++
		served.Wants--
		served.Turn = p.now
	}
	p.ReplaceJob(job, served)
}

// Contested says whether a share that holder has on node should run dry, so that the next plan can
// give its resources to a job with a better claim. turnOver is whether the share has had its turn.
func Contested(view *View, holder *Job, node *Node, turnOver bool) bool {
	for _, rival := range view.heads() {
		if rival.ID == holder.ID || rival.Priority < holder.Priority {
			continue
		}
		better := rival.Priority > holder.Priority ||
			view.part(rival, 1) < view.part(holder, 0) ||
			turnOver && view.part(rival, 0) <= view.part(holder, -1)
		if better && attainable(rival, node) {
			return true
		}
	}
	return false
}

// Wanted says whether another job is waiting that an idle share on node is in the way of.
func Wanted(view *View, holder int64, node *Node) bool {
	return slices.ContainsFunc(view.heads(), func(rival *Job) bool { return rival.ID != holder && attainable(rival, node) })
}
