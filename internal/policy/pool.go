package policy

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
)

// Pool is a pool with what it inherits filled in.
type Pool struct {
	Name     string
	Defaults *api.Defaults
	// MaxTime is the least of its own and its ancestors', or 0.
	MaxTime   int64
	Quantum   int64
	Overhead  *api.Amount
	Heartbeat int64

	labels map[string]string
	parent *Pool
	depth  int
	// family names it and its descendants, in order.
	family []string
}

func (p *Policy) compilePools() {
	p.pools, p.listed, p.labelled = map[string]*Pool{}, map[string]*Pool{}, nil
	for _, name := range p.names(KindPool) {
		pool := p.compilePool(name)
		for above := pool; above != nil; above = above.parent {
			above.family = append(above.family, name)
		}
		for _, node := range p.declared[Key{KindPool, name}].GetPool().GetNodes() {
			if other := p.listed[node]; other == nil || pool.depth > other.depth {
				p.listed[node] = pool
			}
		}
		if len(pool.labels) > 0 {
			p.labelled = append(p.labelled, pool)
		}
	}
	slices.SortStableFunc(p.labelled, func(a, b *Pool) int { return cmp.Or(b.depth-a.depth, len(b.labels)-len(a.labels)) })
}

func (p *Policy) compilePool(name string) *Pool {
	if pool := p.pools[name]; pool != nil {
		return pool
	}
	declared := p.declared[Key{KindPool, name}].GetPool()
	pool, parent := &Pool{Name: name, labels: declared.GetLabels()}, &Pool{}
	if declared.GetParent() != "" {
		parent = p.compilePool(declared.GetParent())
		pool.parent, pool.depth = parent, parent.depth+1
	}
	pool.Defaults = overlay(parent.Defaults, declared.GetDefaults())
	pool.MaxTime = shorter(parent.MaxTime, declared.GetMaxTimeNs())
	pool.Quantum, pool.Overhead = cmp.Or(declared.GetMemoryQuantum(), parent.Quantum), cmp.Or(declared.GetOverhead(), parent.Overhead)
	pool.Heartbeat = cmp.Or(declared.GetHeartbeatNs(), parent.Heartbeat)
	p.pools[name] = pool
	return pool
}

// overlay returns the defaults of over, and of under where it has none.
func overlay(under, over *api.Defaults) *api.Defaults {
	merged := &api.Defaults{}
	proto.Merge(merged, under)
	if over.GetMemory() != 0 || over.GetMemoryPerCpu() != 0 {
		merged.Memory, merged.MemoryPerCpu = 0, 0 // they are two ways to say one thing
	}
	proto.Merge(merged, over)
	return merged
}

// shorter picks between two limits, where 0 is none.
func shorter(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// Pool returns a pool, or nil.
func (p *Policy) Pool(name string) *Pool { return p.pools[name] }

// Holds says whether a pool is this one, or within it.
func (p *Pool) Holds(name string) bool { return slices.Contains(p.family, name) }

// Time is the limit that a task gets there if its job has none, or 0.
func (p *Pool) Time() int64 { return shorter(p.Defaults.GetTimeNs(), p.MaxTime) }

// Lists says whether a pool names a node.
func (p *Policy) Lists(node string) bool { return p.listed[node] != nil }

// PoolOf returns the one pool that a node is in. It looks at nothing that the node says of itself.
func (p *Policy) PoolOf(node string, settings *api.NodeSettings) *Pool {
	if pool := p.pools[settings.GetPool()]; pool != nil {
		return pool
	}
	if pool := p.listed[node]; pool != nil && !settings.GetSelfNamed() {
		return pool
	}
	return cmp.Or(p.PoolByLabels(settings.GetLabels()), p.pools[Default])
}

// PoolByLabels returns the deepest pool whose labels are all among these, or nil.
func (p *Policy) PoolByLabels(labels map[string]string) *Pool {
pools:
	for _, pool := range p.labelled {
		for key, value := range pool.labels {
			if has, ok := labels[key]; !ok || has != value {
				continue pools
			}
		}
		return pool
	}
	return nil
}

// families returns some pools with their descendants, in order.
func (p *Policy) families(names []string) (all []string) {
	for _, name := range names {
		if pool := p.pools[name]; pool != nil {
			all = append(all, pool.family...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
