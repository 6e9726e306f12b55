// Package sched is scheduling policy: given a view of nodes and of jobs that want shares, it plans who
// is granted what. It knows nothing of tasks, batches or storage, and reads no clock.
//
// The policy is priority first, then equal parts for each job, where a job's part is the larger of its
// fractions of the cluster's CPUs and memory. Equals take turns.
package sched

import (
	"cmp"
	"math"

	"github.com/tidwall/btree"
)

// Resources is an amount of what nodes offer. The JSON names are stored.
type Resources struct {
	MilliCPUs int64 `json:"milli_cpus"`
	Memory    int64 `json:"memory"`
}

// Plus adds.
func (r Resources) Plus(o Resources) Resources {
	return Resources{r.MilliCPUs + o.MilliCPUs, r.Memory + o.Memory}
}

// Minus subtracts.
func (r Resources) Minus(o Resources) Resources {
	return Resources{r.MilliCPUs - o.MilliCPUs, r.Memory - o.Memory}
}

// Node is a node that can be given work.
type Node struct {
	Name     string
	Labels   map[string]string
	Platform string
	Capacity Resources
	Free     Resources
	// Occupants has an entry for each share that is in the middle of a task.
	Occupants []Occupant
}

// Occupant is what one task occupies, and since when.
type Occupant struct {
	Needs Resources
	Since int64
}

// Job is a job's claim on the cluster.
type Job struct {
	ID       int64
	Shape    *Shape
	Priority int32
	Shares   int64
	// Wants is how many more shares it could use now.
	Wants int64
	// Turn is when it was submitted, or last gained or gave up a share. The earliest goes first.
	Turn int64
	// Avoid names a node to use only if no other has room.
	Avoid string
}

// View is all that the policy sees. Its owner keeps it current, one node or job at a time, so that
// planning never has to build it. Entries are values: a change means removing the old and adding the new.
type View struct {
	// nodes has the most free CPUs first, so work spreads out and a search stops at the first that is too full.
	nodes *btree.BTreeG[*Node]
	// jobs is grouped by shape. Within one, a job's part is in proportion to its shares, so the order
	// stays right when nodes come and go.
	jobs  *btree.BTreeG[*Job]
	total Resources
}

// NewView returns an empty view.
func NewView() *View {
	options := btree.Options{NoLocks: true, Degree: 16}
	return &View{
		nodes: btree.NewBTreeGOptions(func(a, b *Node) bool {
			if a.Free.MilliCPUs != b.Free.MilliCPUs {
				return a.Free.MilliCPUs > b.Free.MilliCPUs
			}
			return a.Name < b.Name
		}, options),
		jobs: btree.NewBTreeGOptions(func(a, b *Job) bool {
			if a.Shape.key != b.Shape.key {
				return a.Shape.key < b.Shape.key
			}
			return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Shares, b.Shares), byTurn(a, b)) < 0
		}, options),
	}
}

func byTurn(a, b *Job) int { return cmp.Or(cmp.Compare(a.Turn, b.Turn), cmp.Compare(a.ID, b.ID)) }

// ReplaceNode swaps one entry for another. Either may be nil.
func (v *View) ReplaceNode(old, now *Node) {
	if old != nil {
		v.nodes.Delete(old)
		v.total = v.total.Minus(old.Capacity)
	}
	if now != nil {
		v.nodes.Set(now)
		v.total = v.total.Plus(now.Capacity)
	}
}

// ReplaceJob swaps one entry for another. Either may be nil. Only jobs that want shares belong in a view.
func (v *View) ReplaceJob(old, now *Job) {
	if old != nil {
		v.jobs.Delete(old)
	}
	if now != nil {
		v.jobs.Set(now)
	}
}

// Nodes counts the nodes.
func (v *View) Nodes() int { return v.nodes.Len() }

// heads returns the first job of each shape. If it cannot be placed, none behind it can.
func (v *View) heads() []*Job {
	var heads []*Job
	for head, ok := v.jobs.Min(); ok; {
		heads = append(heads, head)
		head, ok = v.firstFrom(head.Shape.key + "\x00")
	}
	return heads
}

// firstFrom returns the first job whose shape's key is at least key.
func (v *View) firstFrom(key string) (first *Job, ok bool) {
	v.jobs.Ascend(&Job{Shape: &Shape{key: key}, Priority: math.MaxInt32, Shares: -1}, func(job *Job) bool {
		first, ok = job, true
		return false
	})
	return first, ok
}

// part is the job's part of the cluster if it held this many shares more.
func (v *View) part(job *Job, more int64) float64 {
	shares := float64(job.Shares + more)
	return max(
		shares*float64(job.Shape.Needs.MilliCPUs)/float64(max(v.total.MilliCPUs, 1)),
		shares*float64(job.Shape.Needs.Memory)/float64(max(v.total.Memory, 1)))
}

// rank is negative if a is served before b.
func (v *View) rank(a, b *Job) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(v.part(a, 0), v.part(b, 0)), byTurn(a, b))
}

// Ahead returns the waiting jobs that are served before this one: how many, and the first few.
func (v *View) Ahead(job *Job, few int) (count int, first []int64) {
	v.jobs.Scan(func(other *Job) bool {
		if v.rank(other, job) < 0 {
			if count++; count <= few {
				first = append(first, other.ID)
			}
		}
		return true
	})
	return count, first
}
