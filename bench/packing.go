package main

import (
	"encoding/csv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/sim"
	"github.com/skep/skep/internal/spec"
)

// readTable returns each row's cells by the names in the header.
func readTable(name string) (rows []map[string]string) {
	file := check(os.Open(filepath.Join(*traces, name)))
	defer file.Close()
	records := check(csv.NewReader(file).ReadAll())
	for _, record := range records[1:] {
		rows = append(rows, map[string]string{})
		for i, column := range records[0] {
			rows[len(rows)-1][column] = record[i]
		}
	}
	return rows
}

func number(text string) int64 { return check(strconv.ParseInt(text, 10, 64)) }

// gpuPacking offers the tasks of Alibaba's 2023 trace, topped up to 130% of its GPUs, one at a time to the real core. One
// that does not start at once is dropped, and none ever ends.
func gpuPacking(note note) {
	nodes := slices.DeleteFunc(readTable("openb_node_list_all_node.csv"), func(row map[string]string) bool { return row["gpu"] == "0" })
	var tasks []*api.Resources
	var capacity, asked int64
	for _, row := range nodes {
		capacity += 1000 * number(row["gpu"])
	}
	for _, row := range readTable("openb_pod_list_default.csv") {
		needs := &api.Resources{
			MilliCpus: max(number(row["cpu_milli"]), spec.MinMilliCPUs), Memory: number(row["memory_mib"]) << 20, MilliGpus: number(row["num_gpu"]) * number(row["gpu_milli"]),
		}
		tasks, asked = append(tasks, needs), asked+needs.GetMilliGpus()
	}
	const seeds = 10
	var sum float64
	for seed := range uint64(seeds) {
		random, offered := rand.New(rand.NewPCG(seed, 0)), slices.Clone(tasks)
		for total := asked; total < capacity*13/10; {
			extra := tasks[random.IntN(len(tasks))]
			offered, total = append(offered, extra), total+extra.GetMilliGpus()
		}
		random.Shuffle(len(offered), func(i, j int) { offered[i], offered[j] = offered[j], offered[i] })
		sum += float64(pack(nodes, offered)) / float64(capacity)
	}
	note("", 100*sum/seeds, "%")
}

// pack returns the thousandths of GPUs that end up granted.
func pack(nodes []map[string]string, offered []*api.Resources) (granted int64) {
	user := &api.User{Name: "user", Admin: true}
	c := core.New(core.Config{NodeTimeout: time.Hour}, core.Snapshot{Policy: policy.New(nil, []*api.User{user})}, sim.LogStart)
	for _, row := range nodes {
		machine := &api.Machine{Root: true, Capacity: &api.Resources{MilliCpus: number(row["cpu_milli"]), Memory: number(row["memory_mib"]) << 20}}
		for i := range number(row["gpu"]) {
			machine.Gpus = append(machine.Gpus, &api.GPU{Index: int32(i), Model: row["model"]})
		}
		c.AddNode(row["sn"], nil)
		must(c.Report(row["sn"], (&sim.Node{Machine: machine}).Hello()))
	}
	for _, needs := range offered {
		job := &core.Job{User: user.GetName(), Sums: core.Sums{Total: 1}, Spec: &api.JobSpec{Command: []string{"task"}, Needs: needs}}
		if _, err := c.Submit(job, 0); err != nil {
			continue
		}
		if c.Settle(); job.Running > 0 {
			granted += needs.GetMilliGpus()
		} else {
			c.Cancel(job, false)
			c.Settle()
		}
	}
	return granted
}
