package cgroup

import (
	"slices"
	"testing"
)

func TestFindContainer(t *testing.T) {
	const unified = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	for name, c := range map[string]struct {
		membership, mounts string
		memory, cpu        []string
	}{
		"version 2":              {"0::/a/b\n", unified, []string{"/cg/a/b", "/cg/a", "/cg"}, []string{"/cg/a/b", "/cg/a", "/cg"}},
		"after an earlier agent": {"0::/skep-rest\n", unified, []string{"/cg"}, []string{"/cg"}},
		"outside its namespace":  {"0::/../other\n", unified, nil, nil},
		"none":                   {"", "", nil, nil},
		"version 1 in a container": {
			"4:memory:/docker/x\n3:cpuset:/\n2:cpu,cpuacct:/docker/x/y\n0::/\n",
			unified + "31 24 0:27 / /set rw - cgroup cgroup rw,cpuset\n32 24 0:28 /docker/x /cpu rw - cgroup cgroup rw,cpu,cpuacct\n" +
				"33 24 0:29 /docker/x /memory rw - cgroup cgroup rw,memory\n",
			[]string{"/memory"},
			[]string{"/cpu/y", "/cpu"},
		},
	} {
		if got := findContainer(c.membership, c.mounts); !slices.Equal(got.memory, c.memory) || !slices.Equal(got.cpu, c.cpu) {
			t.Errorf("%s: got %v and %v", name, got.memory, got.cpu)
		}
	}
}
