package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/skep/skep"
	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
)

// everyday notes the times of the commands that people wait for.
func (c *cluster) everyday(note note, job string) {
	for _, command := range [][]string{{"status", job}, {"jobs"}, {"submit", "--at", "+1h", "--", "/bin/true"}} {
		times := make([]float64, 101)
		for i := range times {
			times[i] = c.time(command...)
		}
		slices.Sort(times)
		note("-"+command[0], times[50], "ms")
		note("-"+command[0]+"-p99", times[99], "ms")
	}
}

// flatOut has the server take results as fast as it can.
func flatOut(c *cluster, note note) {
	const tasks = 3_000_000
	finish := c.joinModel(0)
	c.submit(1, &api.JobSpec{Repeat: tasks, Nodes: []string{modelNode}}, nil)
	var busy sync.WaitGroup
	busy.Go(func() { note("-results", 1000*tasks/milliseconds(func() { finish(tasks) }), "tasks/s") })
	c.everyday(note, "1")
	busy.Wait()
}

// oldStore has ten million finished tasks.
func oldStore(c *cluster, note note) {
	const jobs, tasks = 10_000, 1000
	finish := c.joinModel(0)
	var submitting sync.WaitGroup
	submitting.Go(func() { c.submit(jobs, &api.JobSpec{Repeat: tasks, Nodes: []string{modelNode}}, nil) })
	finish(jobs * tasks)
	submitting.Wait()
	c.skep("node", "revoke", modelNode)
	note("-size", float64(check(os.Stat(c.home.ServerDir()+"/skep.db")).Size())/1e6, "MB")
	c.everyday(note, "5000")
	note("-commands", 20_000*1000/c.time("run", "--repeat", "20000", "--", "/bin/true"), "tasks/s")
	c.killServer()
	note("-restart", c.time("up")+c.time("status", "5000"), "ms")
}

// farAway has the only agent a round trip of 20 ms from the server.
func farAway(c *cluster, note note) {
	token := check(auth.ParseRemoteToken(c.skep("node", "invite")))
	relay := check(net.Listen("tcp", "127.0.0.1:0"))
	defer relay.Close()
	go func(server string) {
		for {
			near, err := relay.Accept()
			if err != nil {
				return
			}
			far := check(net.Dial("tcp", server))
			go delay(near, far)
			go delay(far, near)
		}
	}(token.GetAddresses()[0])
	token.Addresses = []string{relay.Addr().String()}
	c.skep("node", "cordon", c.home.Host)
	node := exec.Command(c.program, "agent", "--join", auth.FormatToken(token), "--name", "far", "--cpus", "2")
	node.Env = append(os.Environ(), "SKEP_HOME="+c.home.Dir+"/far")
	must(node.Start())
	defer node.Wait()                         //nolint:errcheck // it is interrupted
	defer node.Process.Signal(syscall.SIGINT) //nolint:errcheck // it is running
	note("-one-command", median(21, func() float64 { return c.time("run", "--", "/bin/true") }), "ms")
	note("-commands", 20_000*1000/c.time("run", "--repeat", "20000", "--", "/bin/true"), "tasks/s")
	note("-one-task-jobs", 500*1000/milliseconds(func() {
		c.submit(500, &api.JobSpec{}, nil)
		c.awaitIdle()
	}), "jobs/s")
	note("-printing", 200*1000/milliseconds(c.line("skep run -- head -c 200000000 /dev/zero")), "MB/s")
	ctx := context.Background()
	pool := check(skep.NewExecutor(ctx))
	check(identity.Map(ctx, pool, make([]int, 10_000)))
	note("-calls", 500_000*1000/milliseconds(func() { check(identity.Map(ctx, pool, make([]int, 500_000))) }), "calls/s")
	must(pool.Close())
}

// delay passes bytes on 10 ms after they have come.
func delay(to, from net.Conn) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 4096)
	go func() {
		defer to.Close()
		for p := range pieces {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // the reading side sees it end
		}
	}()
	defer close(pieces)
	for buffer, err := make([]byte, 64<<10), error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		pieces <- piece{slices.Clone(buffer[:n]), time.Now().Add(10 * time.Millisecond)}
	}
}
