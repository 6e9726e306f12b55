package cgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

// restGroup is where processes go to make room: in version 2, a group that has any cannot limit its children.
const restGroup = "skep-rest"

// OpenTree makes the group that holds all of an agent's tasks, or takes it over. The error says why cgroups
// cannot be used.
func (c Container) OpenTree(name string) (*api.Cgroup, error) {
	if c.own == nil {
		return nil, errors.New("the system has none")
	}
	own := proto.CloneOf(c.own)
	if own.GetUnified() {
		if err := prepareUnified(own); err != nil {
			return nil, err
		}
	}
	tree := Child(own, name)
	if err := errors.Join(create(tree), delegate(tree)); err != nil {
		Prune(tree)
		return nil, err
	}
	if !tree.GetUnified() {
		_ = write(tree.GetMemory(), "memory.use_hierarchy", 1) // it is always on since Linux 5.11, and fixed once there are children
	}
	if !strings.Contains(read(tree.GetMemory(), namesIn(tree).events), "oom_kill ") {
		Prune(tree)
		return nil, errors.New("the kernel does not count kills for memory, which takes Linux 4.13")
	}
	return tree, nil
}

// prepareUnified lets a group pass its controllers down, and takes those that it lacks out of own.
func prepareUnified(own *api.Cgroup) error {
	dir := own.GetMemory()
	controllers := strings.Fields(read(dir, "cgroup.controllers"))
	if !slices.Contains(controllers, "memory") {
		return fmt.Errorf("%s was not delegated the memory controller", dir)
	}
	if !process.CanStartIn() {
		return errors.New("version 2 needs the system call clone3 of Linux 5.7")
	}
	if !slices.Contains(controllers, "cpu") {
		own.Cpu = ""
	}
	if !slices.Contains(controllers, "pids") {
		own.Pids = ""
	}
	err := delegate(own)
	// What is moved stays under all the limits that it had. It may fork meanwhile, so this can take several rounds.
	for round := 0; round < 10 && errors.Is(err, syscall.EBUSY); round++ {
		rest := Child(own, restGroup)
		if err := create(rest); err != nil {
			return err
		}
		for _, pid := range members(dir) {
			_ = write(rest.GetMemory(), "cgroup.procs", pid) // the next try shows whether any is left
		}
		err = delegate(own)
	}
	return err
}

// delegate gives the children of a group in version 2 its controllers.
func delegate(g *api.Cgroup) error {
	if !g.GetUnified() {
		return nil
	}
	controllers := "+memory"
	if g.GetCpu() != "" {
		controllers += " +cpu"
	}
	if g.GetPids() != "" {
		controllers += " +pids"
	}
	return write(g.GetMemory(), "cgroup.subtree_control", controllers)
}

// Cap limits all tasks together to some memory, and weighs them against the rest of the machine by their CPUs.
func Cap(tree *api.Cgroup, memory, milliCPUs int64) error {
	if tree == nil {
		return nil
	}
	return errors.Join(limitMemory(tree, memory), weigh(tree, milliCPUs))
}

// Lowers says whether a cap is below the one that a tree has.
func Lowers(tree *api.Cgroup, memory int64) bool {
	return tree != nil && memory+int64(os.Getpagesize()) <= number(read(tree.GetMemory(), namesIn(tree).limit))
}

// Children lists the names of the groups in a tree.
func Children(tree *api.Cgroup) (names []string) {
	for _, dir := range dirs(tree) {
		names = append(names, subgroups(dir)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func subgroups(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // one that has gone has none
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Prune removes a tree unless a runner's group is left in it.
func Prune(tree *api.Cgroup) {
	for _, dir := range dirs(tree) {
		_ = syscall.Rmdir(dir)
	}
}
