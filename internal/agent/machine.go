package agent

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/skep/skep/api"
)

func describeMachine(config Config) (*api.Machine, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return nil, fmt.Errorf("reading the machine's memory: %w", err)
	}
	capacity := &api.Resources{
		MilliCpus: cmp.Or(config.MilliCPUs, int64(runtime.NumCPU())*1000),
		Memory:    cmp.Or(config.Memory, int64(memory.Total)),
	}
	return &api.Machine{
		Capacity: capacity, Labels: config.Labels, Host: config.Home.Host, Os: runtime.GOOS, Arch: runtime.GOARCH, Version: api.Version,
	}, nil
}

// measure adds to a heartbeat whatever the machine will say of its state.
func measure(beat *api.Heartbeat) {
	if average, err := load.Avg(); err == nil {
		beat.Load = average.Load1
	}
	if memory, err := mem.VirtualMemory(); err == nil {
		beat.AvailableMemory = int64(memory.Available)
	}
}
