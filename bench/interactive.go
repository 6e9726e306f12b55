package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
)

// interactive goes the way of a real cluster: the user's commands and the node both reach the server by TLS.
func interactive(c *cluster, note note) {
	node := exec.Command(c.program, "agent", "--join", c.skep("node", "invite", "--label", "far=yes"), "--name", "far")
	node.Env = append(os.Environ(), "SKEP_HOME="+c.home.Dir+"/far")
	must(node.Start())
	defer node.Wait()                         //nolint:errcheck // it is interrupted
	defer node.Process.Signal(syscall.SIGINT) //nolint:errcheck // it is running
	must(os.Setenv("SKEP_TOKEN", c.skep("user", "token")))
	defer os.Unsetenv("SKEP_TOKEN")
	for strings.Count(c.skep("node", "list", "--json"), `"state": "up"`) < 2 {
		continue
	}

	var echoes []float64
	note("-prompt", median(21, func() (took float64) {
		shell := exec.Command(c.program, "run", "--node", "far", "--pty", "--env", "PS1=%", "--", "bash", "--norc")
		var terminal *os.File
		var screen *bufio.Reader
		took = milliseconds(func() {
			terminal = check(pty.Start(shell))
			screen = bufio.NewReader(terminal)
			check(screen.ReadString('%'))
		})
		echoes = append(echoes, median(51, func() float64 {
			return milliseconds(func() {
				check(terminal.WriteString("#"))
				check(screen.ReadString('#'))
			})
		}))
		check(terminal.WriteString("\nexit\n"))
		must(shell.Wait())
		must(terminal.Close())
		return took
	}), "ms")
	note("-echo", median(len(echoes), func() (each float64) { each, echoes = echoes[0], echoes[1:]; return each }), "ms")

	job := c.skep("submit", "--node", "far", "--cpus", "1", "--port", "p", "--", check(os.Executable()), "-pour")
	forward := exec.Command(c.program, "forward", job, "p")
	printed := check(forward.StdoutPipe())
	must(forward.Start())
	defer forward.Wait() //nolint:errcheck // it ends with the job
	defer c.skep("cancel", job)
	var address string
	check(fmt.Fscanln(printed, &address))
	var conn net.Conn
	for err := io.EOF; err != nil; _, err = conn.Read(make([]byte, 1)) { // until the task listens
		conn = check(net.Dial("tcp", address))
	}
	defer conn.Close()
	// A submission is a commit, and an order to the same node and its answer.
	command := func() float64 { return c.time("run", "--node", "far", "--cpus", "0.1", "--", "/bin/true") }
	note("-command-alone", median(101, command), "ms")
	const bytes = 4e9
	note("-forward", bytes/1000/milliseconds(func() {
		check(io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(conn, bytes), make([]byte, 1<<18)))
	}), "MB/s")
	// Flat out it takes both cores, and any command waits for those. So it is held to the rate that is promised.
	go func() {
		buffer := make([]byte, 1e6)
		for range time.Tick(5 * time.Millisecond) {
			if _, err := io.ReadFull(conn, buffer); err != nil {
				return
			}
		}
	}()
	note("-command-beside-200MBs", median(101, command), "ms")
}

// pour is the task whose port is forwarded.
func pour() {
	listener := check(net.Listen("tcp", "127.0.0.1:"+os.Getenv("SKEP_PORT_P")))
	for {
		conn := check(listener.Accept())
		go func() {
			buffer := make([]byte, 1<<18)
			for err := error(nil); err == nil; {
				_, err = conn.Write(buffer)
			}
		}()
	}
}
