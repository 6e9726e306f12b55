package sched

import (
	"fmt"
	"slices"
	"strconv"
)

// Shape is everything that decides where a job's shares can go.
type Shape struct {
	Needs   Resources
	nodes   []string
	require map[string]string
	unfit   []string
	// key is equal for equal shapes.
	key string
}

// NewShape describes shares with these needs that go on one of nodes, if any are named, on a node with
// the required labels, and on none of the unfit nodes. It keeps its arguments.
func NewShape(needs Resources, nodes []string, require map[string]string, unfit []string) *Shape {
	key := strconv.FormatInt(needs.MilliCPUs, 10) + " " + strconv.FormatInt(needs.Memory, 10)
	if len(nodes)+len(require)+len(unfit) > 0 {
		key += fmt.Sprintf(" %q %q %q", nodes, require, unfit) // fmt sorts a map's keys
	}
	return &Shape{Needs: needs, nodes: nodes, require: require, unfit: unfit, key: key}
}

// Refusal is why a node cannot take a share.
type Refusal int

// The refusals, in the order in which they are tried.
const (
	Accepted Refusal = iota
	NotNamed
	LacksLabel
	TooFewCPUs
	TooLittleMemory
	Unfit
	CPUsBusy
	MemoryBusy
	Refusals // how many there are
)

// Lasting says whether the refusal would hold even if the node were empty.
func (r Refusal) Lasting() bool { return r != Accepted && r < CPUsBusy }

// String completes "3 nodes ...".
func (r Refusal) String() string {
	return [...]string{
		Accepted:        "with room",
		NotNamed:        "not named by --node",
		LacksLabel:      "without a required label",
		TooFewCPUs:      "with too few CPUs",
		TooLittleMemory: "with too little memory",
		Unfit:           "where its folder, program or set-up line failed",
		CPUsBusy:        "without enough free CPUs",
		MemoryBusy:      "without enough free memory",
	}[r]
}

// Refuse is the one test of whether a share of this shape can go on a node now.
func (s *Shape) Refuse(node *Node) Refusal {
	if len(s.nodes) > 0 && !slices.Contains(s.nodes, node.Name) {
		return NotNamed
	}
	for key, value := range s.require {
		if has, ok := node.Labels[key]; !ok || has != value {
			return LacksLabel
		}
	}
	switch {
	case node.Capacity.MilliCPUs < s.Needs.MilliCPUs:
		return TooFewCPUs
	case node.Capacity.Memory < s.Needs.Memory:
		return TooLittleMemory
	case slices.Contains(s.unfit, node.Name):
		return Unfit
	case node.Free.MilliCPUs < s.Needs.MilliCPUs:
		return CPUsBusy
	case node.Free.Memory < s.Needs.Memory:
		return MemoryBusy
	}
	return Accepted
}
