package sched

import (
	"maps"
	"math"
	"slices"
)

// Resources is an amount of what nodes offer. The JSON names are stored.
type Resources struct {
	MilliCPUs int64 `json:"milli_cpus"`
	Memory    int64 `json:"memory,omitzero"`
	MilliGPUs int64 `json:"milli_gpus,omitzero"`
	Disk      int64 `json:"disk,omitzero"`
	// Named is replaced, never changed, so copies may share it.
	Named map[string]int64 `json:"named,omitempty"`
}

// Unlimited is a limit that nothing reaches.
const Unlimited = math.MaxInt64 / 2

// add adds so many times another amount.
func (r *Resources) add(o *Resources, times int64) {
	r.MilliCPUs += times * o.MilliCPUs
	r.Memory += times * o.Memory
	r.MilliGPUs += times * o.MilliGPUs
	r.Disk += times * o.Disk
	if len(o.Named) == 0 {
		return
	}
	named := make(map[string]int64, len(r.Named)+len(o.Named))
	maps.Copy(named, r.Named)
	for name, count := range o.Named {
		if named[name] += times * count; named[name] == 0 {
			delete(named, name)
		}
	}
	r.Named = named
}

// Plus adds.
func (r Resources) Plus(o Resources) Resources {
	r.add(&o, 1)
	return r
}

// Minus subtracts.
func (r Resources) Minus(o Resources) Resources {
	r.add(&o, -1)
	return r
}

// Times multiplies.
func (r Resources) Times(n int64) (product Resources) {
	product.add(&r, n)
	return product
}

// Equal compares.
func (r Resources) Equal(o Resources) bool {
	return r.MilliCPUs == o.MilliCPUs && r.Memory == o.Memory && r.MilliGPUs == o.MilliGPUs && r.Disk == o.Disk && maps.Equal(r.Named, o.Named)
}

// Slice is what a share takes of its node. The JSON names are stored.
type Slice struct {
	// Needs is what is counted against the node, with its pool's overhead and quantum.
	Needs Resources `json:"needs"`
	// GPUs are indexes. Ports has a number for each port of the shape.
	GPUs  []int32 `json:"gpus,omitempty"`
	Ports []int32 `json:"ports,omitempty"`
	Role  string  `json:"role,omitzero"`
	// Whole keeps all else off the node.
	Whole bool `json:"whole,omitzero"`
	// TimeLimit is the pool's, for a job that has none.
	TimeLimit int64 `json:"time_limit,omitzero"`
}

// amount is the resources that fair share divides: CPUs, memory and GPUs. Sums of demand can be past any integer.
type amount [3]float64

func amountOf(r *Resources) amount {
	return amount{float64(r.MilliCPUs), float64(r.Memory), float64(r.MilliGPUs)}
}

func (a amount) plus(o amount, times float64) amount {
	return amount{a[0] + times*o[0], a[1] + times*o[1], a[2] + times*o[2]}
}

// part is the largest of its fractions of a whole: the dominant share.
func (a amount) part(whole amount) (part float64) {
	for i, all := range whole {
		if all > 0 {
			part = max(part, a[i]/all)
		}
	}
	return part
}

// Budget bounds what some jobs hold between them: a project's quota, a user's limit or allotment, or the
// cluster's own resources.
type Budget struct {
	// Name is as in "the quota of project vision".
	Name string
	// Limit is Unlimited where there is none. A name that it lacks is not limited.
	Limit Resources
	Held  Resources
	// staying leaves out the shares that are leaving. It is kept only for a user's holdings.
	staying Resources
	// endless is the part of Held that services have.
	endless Resources
}

// Lacks returns what the budget would be short of if it held so much more, if anything. For a named resource that
// is its name.
func (b *Budget) Lacks(more Resources) (what string, limit, held int64) {
	over := func(limit, held, more int64) bool { return more > 0 && held+more > limit }
	switch l, h := &b.Limit, &b.Held; {
	case over(l.MilliCPUs, h.MilliCPUs, more.MilliCPUs):
		return CPUs, l.MilliCPUs, h.MilliCPUs
	case over(l.Memory, h.Memory, more.Memory):
		return Memory, l.Memory, h.Memory
	case over(l.MilliGPUs, h.MilliGPUs, more.MilliGPUs):
		return GPUs, l.MilliGPUs, h.MilliGPUs
	case over(l.Disk, h.Disk, more.Disk):
		return Disk, l.Disk, h.Disk
	}
	for name, count := range more.Named {
		if limit, limited := b.Limit.Named[name]; limited && over(limit, b.Held.Named[name], count) && (what == "" || name < what) {
			what = name
		}
	}
	return what, b.Limit.Named[what], b.Held.Named[what]
}

// What Lacks calls the resources that are not named. No name has a space.
const (
	CPUs   = " CPUs"
	Memory = " of memory"
	GPUs   = " GPUs"
	Disk   = " of disk"
)

// shortOf returns the first budget that cannot afford some needs, once some shares have left, or nil.
func shortOf(budgets []*Budget, needs *Resources, leaving ...*Share) *Budget {
	for _, budget := range budgets {
		if what, _, _ := budget.Lacks(*needs); what == "" {
			continue
		}
		after := *budget
		for _, share := range leaving {
			if share.Job != nil && slices.Contains(share.Job.Budgets, budget) {
				after.Held.add(&share.Needs, -1)
			}
		}
		if what, _, _ := after.Lacks(*needs); what != "" {
			return budget
		}
	}
	return nil
}

// of returns the resource that Lacks has named.
func (r *Resources) of(what string) int64 {
	switch what {
	case CPUs:
		return r.MilliCPUs
	case Memory:
		return r.Memory
	case GPUs:
		return r.MilliGPUs
	case Disk:
		return r.Disk
	}
	return r.Named[what]
}
