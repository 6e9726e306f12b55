package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unique"
)

// Shape is everything that decides where a job's shares can go. Jobs of one shape are interchangeable to
// placement, so it is worked out once for all of them.
type Shape struct {
	Needs Resources
	// Shared names those of the needs that are the cluster's, so that no node has to offer them.
	Shared []string
	// Ports has a number for each port, or 0 for any.
	Ports []int32
	// GPUModel is in lower case.
	GPUModel  string
	GPUMemory int64
	// Whole shares take a node to themselves.
	Whole     bool
	TimeLimit int64
	// Resumable tasks lose nothing at a downtime.
	Resumable bool
	// Endless tasks are not expected to end, and take no default time limit from their pool.
	Endless bool

	// Pools, in order, are those that it may use. Home are those of them that it does not only borrow.
	Pools, Home []string
	// Nodes, if any are named, are the only ones to use, and Unfit are not to be used.
	Nodes, Unfit   []string
	Require, Allow map[string]string
	Platform, Role string
	// Runtimes, if any, are those of containers of which a node must have one.
	Runtimes []string
	// User is set if some node is that user's alone.
	User string

	// Job is set for a shape that is one job's own, as it must be with any of the fields below.
	Job        int64
	MaxPerNode int64
	// Pinned, in order, narrows Nodes to where its next shares must go.
	Pinned []string
	// Spread is OverNodes or a label.
	Spread string
	Gang   bool

	key string
	// jobs counts those that have the shape, queues those that wait, and held its shares.
	jobs, queues, held int
	// perNode and perValue count the shares of a job's own shape.
	perNode  map[*Node]int64
	perValue map[string]int64
	// labelVerdict is on the last set of labels that it was held against.
	labelSet     unique.Handle[string]
	labelVerdict Refusal
	search
}

// OverNodes spreads shares over nodes rather than over the values of a label.
const OverNodes = "node"

func (s *Shape) makeKey() string {
	key := make([]byte, 0, 64)
	for _, n := range [...]int64{s.Needs.MilliCPUs, s.Needs.Memory, s.Needs.MilliGPUs, s.Needs.Disk, s.GPUMemory, s.TimeLimit, s.Job, s.MaxPerNode} {
		key = append(strconv.AppendInt(key, n, 36), ' ')
	}
	for _, names := range [...][]string{s.Pools, s.Home, {s.User}} {
		for _, name := range names {
			key = append(append(key, name...), ',')
		}
		key = append(key, ' ')
	}
	if s.Whole || s.Gang || s.Resumable || s.Endless || len(s.Runtimes)+len(s.Needs.Named)+len(s.Ports)+len(s.Nodes)+len(s.Unfit)+len(s.Require)+len(s.Allow) > 0 || s.GPUModel+s.Platform+s.Role+s.Spread != "" {
		// fmt sorts a map's keys.
		key = fmt.Appendf(key, "%v %q", []any{s.Whole, s.Gang, s.Resumable, s.Endless, s.Needs.Named, s.Ports},
			[]any{s.Shared, s.Nodes, s.Pinned, s.Unfit, s.Require, s.Allow, s.GPUModel, s.Platform, s.Role, s.Spread, s.Runtimes})
	}
	return string(key)
}

// Refusal is why a node cannot take a share.
type Refusal int

// The refusals, in the order in which they are tried.
const (
	Accepted Refusal = iota
	NotNamed
	OtherPool
	OtherOwner
	LacksLabel
	ReservedForLabel
	OtherPlatform
	NoRuntime
	TimeTooLong
	TooFewCPUs
	TooLittleMemory
	TooFewGPUs
	TooLittleDisk
	TooFewNamed
	TooFewPorts
	Unfit
	CPUsBusy
	MemoryBusy
	GPUsBusy
	DiskBusy
	NamedBusy
	PortsBusy
	NotEmpty
	AtMaxPerNode
	ShortOfMemory
	NearDowntime
	Refusals // how many there are
)

// Lasting says whether the refusal would hold even if the node were empty.
func (r Refusal) Lasting() bool { return r != Accepted && r < CPUsBusy }

// TooSmall says whether it is for the node's size.
func (r Refusal) TooSmall() bool { return r >= TooFewCPUs && r <= TooFewPorts }

// String completes "3 nodes ...".
func (r Refusal) String() string {
	return [...]string{
		Accepted:         "with room",
		NotNamed:         "not named by --node",
		OtherPool:        "in pools that it may not use",
		OtherOwner:       "serving only another user (see `skep up --any-user`)",
		LacksLabel:       "without a required label",
		ReservedForLabel: "reserved for a label that it does not --allow",
		OtherPlatform:    "of another platform",
		NoRuntime:        "without Podman or Apptainer for its --image",
		TimeTooLong:      "in a pool that needs a shorter --time",
		TooFewCPUs:       "with too few CPUs",
		TooLittleMemory:  "with too little memory",
		TooFewGPUs:       "with too few suitable GPUs",
		TooLittleDisk:    "with too little disk",
		TooFewNamed:      "with too little of a --resource",
		TooFewPorts:      "not offering its ports",
		Unfit:            "where it could not be started",
		CPUsBusy:         "without enough free CPUs",
		MemoryBusy:       "without enough free memory",
		GPUsBusy:         "without enough of a GPU free",
		DiskBusy:         "without enough free disk",
		NamedBusy:        "with a --resource in use",
		PortsBusy:        "with its ports in use",
		NotEmpty:         "not empty",
		AtMaxPerNode:     "at its --max-per-node",
		ShortOfMemory:    "running short of memory",
		NearDowntime:     "with a downtime before its --time would be up",
	}[r]
}

// Refuse says why a share of this shape cannot go on a node now. Placement asks the same rules, cheapest first.
func (s *Shape) Refuse(n *Node) Refusal {
	if refusal := s.RefuseEver(n); refusal != Accepted {
		return refusal
	}
	if refusal := s.lack(n, &n.room, 0); refusal != Accepted {
		return refusal
	}
	if n.ShortOfMemory {
		return ShortOfMemory
	}
	return Accepted
}

// RefuseEver returns only a lasting refusal.
func (s *Shape) RefuseEver(n *Node) Refusal {
	if refusal := s.rule(n); refusal != Accepted {
		return refusal
	}
	if refusal := s.lack(n, &n.empty, 0); refusal >= CPUsBusy && refusal <= PortsBusy {
		return refusal - CPUsBusy + TooFewCPUs
	}
	if slices.Contains(s.Unfit, n.Name) {
		return Unfit
	}
	return Accepted
}

func (s *Shape) fits(n *Node) bool {
	return n.room.free.MilliCPUs >= s.Needs.MilliCPUs && n.Up && !n.ShortOfMemory &&
		s.lack(n, &n.room, 0) == Accepted && s.rule(n) == Accepted && !slices.Contains(s.Unfit, n.Name)
}

// Permits says whether a node is one that the job is granted. Work must leave one that is not.
func (s *Shape) Permits(n *Node) bool { return s.grant(n) == Accepted }

func (s *Shape) grant(n *Node) Refusal {
	if _, granted := slices.BinarySearch(s.Pools, n.Pool.Name); !granted {
		return OtherPool
	}
	if n.Owner != "" && n.Owner != s.User {
		return OtherOwner
	}
	return Accepted
}

func (s *Shape) rule(n *Node) Refusal {
	if len(s.Nodes) > 0 && !slices.Contains(s.Nodes, n.Name) {
		return NotNamed
	}
	switch refusal := s.grant(n); {
	case refusal != Accepted:
		return refusal
	case s.byLabels(n) != Accepted:
		return s.labelVerdict
	case s.Platform != "" && n.Platform != "" && s.Platform != n.Platform:
		return OtherPlatform
	case len(s.Runtimes) > 0 && !slices.ContainsFunc(s.Runtimes, func(runtime string) bool { return slices.Contains(n.Runtimes, runtime) }):
		return NoRuntime
	case n.Pool.MaxTime != 0 && s.TimeLimit > n.Pool.MaxTime:
		return TimeTooLong
	}
	return Accepted
}

// byLabels remembers its last answer, since most nodes of a large cluster are labelled alike.
func (s *Shape) byLabels(n *Node) Refusal {
	if s.labelSet != n.labelSet {
		switch s.labelSet = n.labelSet; {
		case !covered(s.Require, n.Labels, n.Reserved):
			s.labelVerdict = LacksLabel
		case !covered(n.Reserved, s.Require, s.Allow):
			s.labelVerdict = ReservedForLabel
		default:
			s.labelVerdict = Accepted
		}
	}
	return s.labelVerdict
}

// covered says whether each of some labels is in one of two other sets.
func covered(labels, a, b map[string]string) bool {
	for key, value := range labels {
		inA, okA := a[key]
		inB, okB := b[key]
		if (!okA || inA != value) && (!okB || inB != value) {
			return false
		}
	}
	return true
}

// Memory is what its tasks are held to on a node: what they asked for, or else the default of the node's pool.
func (s *Shape) Memory(n *Node) int64 {
	if s.Needs.Memory != 0 || n.Pool.MemoryPerCPU == 0 {
		return cmp.Or(s.Needs.Memory, n.Pool.Memory)
	}
	return int64(min(float64(n.Pool.MemoryPerCPU)*float64(s.Needs.MilliCPUs)/1000, 1<<60))
}

// Alone is what a share of this shape costs an empty node.
func (s *Shape) Alone(n *Node) Resources { return s.cut(n, &n.empty, -1).Needs }

// Charge is what a share of this shape costs a node.
func (s *Shape) Charge(n *Node) Resources {
	charge := s.Needs
	charge.Memory = s.Memory(n)
	if quantum := n.Pool.Quantum; quantum > 0 {
		charge.Memory = max((charge.Memory+quantum-1)/quantum, 1) * quantum
	}
	charge.MilliCPUs += n.Pool.Overhead.MilliCPUs
	charge.Memory += n.Pool.Overhead.Memory
	return charge
}

// lack says what some room on a node lacks for one more share. more is how many of the job's shares the room has
// beyond those that the node has.
func (s *Shape) lack(n *Node, r *room, more int64) Refusal {
	switch charge := s.Charge(n); {
	case !r.ideal && s.crosses(n):
		return NearDowntime
	case r.cpusFor(s.Role) < charge.MilliCPUs || r.wholes > 0:
		return CPUsBusy
	case r.free.Memory < charge.Memory:
		return MemoryBusy
	case charge.MilliGPUs > 0 && s.freeGPUs(n, r) < s.devices():
		return GPUsBusy
	case r.free.Disk < charge.Disk && charge.Disk > 0:
		return DiskBusy
	case len(charge.Named) > 0 && s.lacksNamed(n, r):
		return NamedBusy
	case len(s.Ports) > 0 && n.pickPorts(r, s.Ports) == nil:
		return PortsBusy
	case s.Whole && r.shares > 0:
		return NotEmpty
	case s.MaxPerNode > 0 && r.shares > 0 && s.perNode[n]+more >= s.MaxPerNode, len(s.Pinned) > 0 && !s.pins(n):
		return AtMaxPerNode
	}
	return Accepted
}

func (s *Shape) pins(n *Node) bool {
	_, found := slices.BinarySearch(s.Pinned, n.Name)
	return found
}

// crosses says whether a task that started now could still be running at a node's downtime, and be lost for that.
func (s *Shape) crosses(n *Node) bool {
	return n.Until != 0 && !s.Resumable && *n.now+s.TimeLimit > n.Until
}

func (s *Shape) lacksNamed(n *Node, r *room) bool {
	for name, count := range s.Needs.Named {
		if _, offered := n.Capacity.Named[name]; count > 0 && r.free.Named[name] < count && (offered || !slices.Contains(s.Shared, name)) {
			return true
		}
	}
	return false
}

// devices is how many GPUs a share touches. A fraction never spans two.
func (s *Shape) devices() int { return int((s.Needs.MilliGPUs + wholeGPU - 1) / wholeGPU) }

// gpuMemorySlack lets a device that is sold as 24 GB, and reports a little less, meet --gpu-mem 24G.
const gpuMemorySlack = 50

func (s *Shape) usable(n *Node, r *room, i int) bool {
	gpu := &n.GPUs[i]
	return r.gpus[i] >= min(s.Needs.MilliGPUs, wholeGPU) && gpu.Memory >= s.GPUMemory-s.GPUMemory/gpuMemorySlack && strings.Contains(gpu.Model, s.GPUModel) &&
		(r.ideal || !slices.Contains(n.BusyGPUs, gpu.Index))
}

func (s *Shape) freeGPUs(n *Node, r *room) (count int) {
	for i := range n.GPUs {
		if s.usable(n, r, i) {
			count++
		}
	}
	return count
}

// cut returns a share's slice of some room that lacks nothing for it. A fraction goes on the device at place
// gpu or, if that is negative, on the fullest that it fits.
func (s *Shape) cut(n *Node, r *room, gpu int) Slice {
	slice := Slice{Needs: s.Charge(n), Role: s.Role, Whole: s.Whole}
	if s.TimeLimit == 0 {
		slice.TimeLimit = n.Pool.Time
		if s.Endless {
			slice.TimeLimit = n.Pool.MaxTime
		}
	}
	if len(s.Ports) > 0 {
		slice.Ports = n.pickPorts(r, s.Ports)
	}
	devices := s.devices()
	if s.Whole {
		devices = s.freeGPUs(n, r)
		slice.Needs.MilliCPUs, slice.Needs.Memory, slice.Needs.MilliGPUs = r.cpusFor(s.Role), r.free.Memory, int64(devices)*wholeGPU
	}
	fraction, tightest := slice.Needs.MilliGPUs%wholeGPU != 0, -1
	for i := 0; i < len(n.GPUs) && len(slice.GPUs) < devices; i++ {
		switch {
		case !s.usable(n, r, i):
		case !fraction || i == gpu:
			slice.GPUs = append(slice.GPUs, n.GPUs[i].Index)
		case tightest < 0 || r.gpus[i] < r.gpus[tightest]:
			tightest = i
		}
	}
	if len(slice.GPUs) < devices {
		slice.GPUs = []int32{n.GPUs[tightest].Index}
	}
	return slice
}

// Holds returns how many shares of the shape an empty node that suits it would hold, up to a limit.
func (s *Shape) Holds(n *Node, limit int64) (count int64) {
	if limit == 1 {
		return 1
	}
	for r := n.empty.clone(); count < limit && s.lack(n, &r, count) == Accepted; count++ {
		r.take(n, new(s.cut(n, &r, -1)), 1)
	}
	return count
}

// borrows says whether the job is on a node only by way of a pool above the node's.
func (s *Shape) borrows(n *Node) bool { return !slices.Contains(s.Home, n.Pool.Name) }

// count notes that a share of the shape has come to a node or, with a sign of -1, gone.
func (s *Shape) count(n *Node, sign int64) {
	s.held += int(sign)
	if s.perNode != nil {
		s.perNode[n] += sign
		s.perValue[s.spreadValue(n)] += sign
	}
}

func (s *Shape) spreadValue(n *Node) string {
	if s.Spread == OverNodes {
		return n.Name
	}
	return n.Labels[s.Spread]
}
