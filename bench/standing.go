package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

func (c *cluster) apply(yaml string, flags ...string) {
	file := filepath.Join(c.home.Dir, "declared.yaml")
	must(os.WriteFile(file, []byte(yaml), 0o600))
	c.skep(append([]string{"apply", "-f", file}, flags...)...)
}

// restartInstance kills each instance of a service once, and times that until its successor has written to a pipe.
func restartInstance(c *cluster, note note) {
	const instances = 21
	pipe := filepath.Join(c.home.Dir, "started")
	must(syscall.Mkfifo(pipe, 0o600))
	started := check(os.OpenFile(pipe, os.O_RDWR, 0))
	c.apply(fmt.Sprintf("{kind: service, name: s, instances: %d, cpus: 0.01, command: [sh, -c, 'echo $$ > %s; exec sleep 600']}", instances, pipe), "--wait")
	pids := make([]int, instances)
	for i := range pids {
		check(fmt.Fscanln(started, &pids[i]))
	}
	note("", median(instances, func() float64 {
		defer func() { pids = pids[1:] }()
		return milliseconds(func() {
			must(syscall.Kill(pids[0], syscall.SIGKILL))
			check(fmt.Fscanln(started, new(int)))
		})
	}), "ms")
}

// idleStanding has 1,000 services of five instances on 250 simulated agents, and 5,000 nightly schedules, and measures the
// server's part of a core.
func idleStanding(c *cluster, note note) {
	const services, instances, schedules, nodes = 1000, 5, 5000, 250
	f := c.joinFleet(nodes, &api.Resources{MilliCpus: services * instances / nodes * 1000})
	defer f.stop()
	var documents []string
	for i := range services {
		documents = append(documents, fmt.Sprintf("{kind: service, name: s%d, instances: %d, require: {model: yes}, command: [serve]}", i, instances))
	}
	for i := range schedules {
		documents = append(documents, fmt.Sprintf("{kind: schedule, name: s%d, cron: '%d %d * * *', zone: UTC, command: [/bin/true]}", i, i%60, (time.Now().UTC().Hour()+2+i%20)%24))
	}
	note("-apply", milliseconds(func() { c.apply(strings.Join(documents, "\n---\n")) })/1000, "s")
	for healthy := int64(0); healthy < services*instances; time.Sleep(time.Second) {
		for _, a := range f.agents {
			a.report(func(now int64) {
				a.startAll(now)
				for _, share := range a.Shares {
					a.Check(share, true)
				}
			})
		}
		healthy = 0
		for _, s := range check(c.ListStanding(context.Background(), &api.StandingName{Kind: "service"})).GetStanding() {
			healthy += s.GetHealthy()
		}
	}
	const span = 30 * time.Second
	before, _ := process.Find(c.serverPID())
	time.Sleep(span)
	after, _ := process.Find(c.serverPID())
	note("", 100*(after.CPU-before.CPU).Seconds()/span.Seconds(), "%")
	note("-memory", c.serverPeak(), "MB")
}
