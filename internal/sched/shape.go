package sched

import (
	"fmt"
	"slices"
	"strconv"
)

// Shape is everything that decides where a job's shares can go. It must not change after Seal.
type Shape struct {
	Needs Resources
	// Nodes, if any are named, are the only ones to use, and Unfit are not to be used.
	Nodes, Unfit []string
	Require      map[string]string
	Platform     string
	// key is equal for equal shapes.
	key string
}

// Seal makes a shape fit for use.
func (s Shape) Seal() *Shape {
	s.key = strconv.FormatInt(s.Needs.MilliCPUs, 10) + " " + strconv.FormatInt(s.Needs.Memory, 10)
	if len(s.Nodes)+len(s.Require)+len(s.Unfit)+len(s.Platform) > 0 {
		s.key += fmt.Sprintf(" %q %q %q %q", s.Nodes, s.Require, s.Unfit, s.Platform) // fmt sorts a map's keys
	}
	return &s
}

// Refusal is why a node cannot take a share.
type Refusal int

// The refusals, in the order in which they are tried.
const (
	Accepted Refusal = iota
	NotNamed
	LacksLabel
	OtherPlatform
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
		OtherPlatform:   "of another platform",
		TooFewCPUs:      "with too few CPUs",
		TooLittleMemory: "with too little memory",
		Unfit:           "where it could not be started",
		CPUsBusy:        "without enough free CPUs",
		MemoryBusy:      "without enough free memory",
	}[r]
}

// Refuse is the one test of whether a share of this shape can go on a node now.
func (s *Shape) Refuse(node *Node) Refusal {
	if len(s.Nodes) > 0 && !slices.Contains(s.Nodes, node.Name) {
		return NotNamed
	}
	for key, value := range s.Require {
		if has, ok := node.Labels[key]; !ok || has != value {
			return LacksLabel
		}
	}
	switch {
	case s.Platform != "" && s.Platform != node.Platform:
		return OtherPlatform
	case node.Capacity.MilliCPUs < s.Needs.MilliCPUs:
		return TooFewCPUs
	case node.Capacity.Memory < s.Needs.Memory:
		return TooLittleMemory
	case slices.Contains(s.Unfit, node.Name):
		return Unfit
	case node.Free.MilliCPUs < s.Needs.MilliCPUs:
		return CPUsBusy
	case node.Free.Memory < s.Needs.Memory:
		return MemoryBusy
	}
	return Accepted
}
