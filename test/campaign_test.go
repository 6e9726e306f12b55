package test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
	"github.com/skep/skep/internal/rig"
)

var (
	faultCount = flag.Int("faults", 15, "how many faults the campaign makes on each store")
	faultSeed  = flag.Uint64("fault-seed", 1, "the seed that chooses them")
)

// Real processes, each machine's in a network namespace, under a mixed load and random faults. ledger_test.go has the load
// and the checker.
func TestCampaign(t *testing.T) {
	for _, store := range []string{"sqlite", "postgres"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			for _, breach := range newCampaign(t, store, "skep").run(*faultCount, "") {
				t.Error(breach)
			}
		})
	}
}

func TestCampaignCatchesAPlantedBug(t *testing.T) {
	t.Parallel()
	needRoot(t, "go")
	s := newSite(t)
	source, _ := filepath.Abs("../internal/agent/agent.go")
	whole, err := os.ReadFile(source)
	must(t, err)
	// A new agent ends the tasks that it should take over.
	planted := bytes.Replace(whole, []byte("\ta.enforce("), []byte("\tEndRunners(dir)\n\ta.enforce("), 1)
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{source: s.write("agent.go", string(planted))}})
	program := filepath.Join(s.dir, "skep")
	system(t, "go", "build", "-overlay", s.write("overlay.json", string(overlay)), "-o", program, "../cmd/skep")
	contains(t, strings.Join(newCampaign(t, "sqlite", program).run(4, "kill the agent"), "\n"), "with no fault to explain it")
}

// machine is a server's or a node's. Its daemon is started again whenever it ends.
type machine struct {
	*site
	name, disk string
	// busy is held during a fault.
	busy sync.Mutex
	pid  atomic.Int64
}

type campaign struct {
	*site
	hub            string
	db             *rig.Postgres
	servers, nodes []*machine
	ledger
}

// A brief fault must cost no task a second run, even if two come together. A long one may.
const (
	nodeTimeout           = 10 * time.Second
	briefFault, longFault = 1500 * time.Millisecond, nodeTimeout + 3*time.Second
)

func newCampaign(t *testing.T, store, program string) *campaign {
	needRoot(t, "ip", "nsenter", "mount")
	c := &campaign{site: newSite(t), hub: namespace(t)}
	must(t, os.Chmod(c.dir, 0o711))
	c.program = program
	c.through("nsenter --net=/run/netns/" + c.hub)
	c.sh("ip link add hub type bridge; ip address add 192.0.2.254/24 dev hub; ip link set hub up")
	first := c.addMachine("s1", program)
	flags := []string{"server", "--listen", ":7457", "--node-timeout", nodeTimeout.String(), "--blobs", first.disk + "/blobs"}
	if c.servers = []*machine{first}; store == "postgres" {
		rig.Need(t, "initdb")
		c.db = &rig.Postgres{Host: "192.0.2.254", Within: strings.Fields(c.within)}
		t.Cleanup(c.db.Remove)
		must(t, c.db.Start())
		url, err := c.db.Database()
		must(t, err)
		flags, c.servers = append(flags, "--store", url), append(c.servers, c.addMachine("s2", program))
	}
	for i, server := range c.servers {
		server.keep(append(slices.Clip(flags), "--advertise", fmt.Sprint("192.0.2.", i+1))...)
		server.until("it is ready", func() bool { return home.Exists(server.home.OwnerToken()) })
		server.skep("jobs")
	}
	c.skep("login", first.skep("user", "token"))
	for _, name := range []string{"n1", "n2", "n3"} {
		node := c.addMachine(name, program)
		node.keep("agent", "--join", c.skep("node", "invite"), "--name", name, "--cpus", "5", "--scratch", node.disk)
		c.nodes = append(c.nodes, node)
		c.untilNode(name, "up")
	}
	return c
}

func (c *campaign) addMachine(name, program string) *machine {
	t, own, disk := c.t, namespace(c.t), filepath.Join(c.dir, name)
	must(t, os.Mkdir(disk, 0o755))
	system(t, "mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", disk)
	t.Cleanup(func() { system(t, "umount", "--lazy", disk) })
	m := &machine{site: newSite(t), name: name, disk: disk}
	m.program, m.home.Dir = program, filepath.Join(disk, "home")
	t.Cleanup(func() { down(m.home.Dir) })
	c.sh(fmt.Sprintf("ip link add %s type veth peer name cable netns %s; ip link set %[1]s master hub up", name, own))
	m.through("nsenter --net=/run/netns/" + own).sh(fmt.Sprintf("ip address add 192.0.2.%d/24 dev cable; ip link set cable up", len(c.servers)+len(c.nodes)+1))
	return m
}

func (m *machine) keep(args ...string) {
	log, err := os.Create(filepath.Join(m.dir, "log"))
	must(m.t, err)
	var over atomic.Bool
	var keeping sync.WaitGroup
	keeping.Go(func() {
		for ; !over.Load(); time.Sleep(50 * time.Millisecond) {
			command := m.command(args...)
			if command.Stderr = log; command.Start() == nil {
				m.pid.Store(int64(command.Process.Pid))
				_ = command.Wait() // its log says why
				m.pid.Store(0)
			}
			if args[0] == "agent" && args[1] == "--join" {
				args = append([]string{"agent"}, args[3:]...)
			}
		}
	})
	m.t.Cleanup(func() {
		over.Store(true)
		for m.pid.Load() != 0 {
			m.signal(syscall.SIGKILL)
			time.Sleep(10 * time.Millisecond)
		}
		keeping.Wait()
		said, _ := os.ReadFile(log.Name())
		if bytes.Contains(said, []byte("goroutine ")) || m.t.Failed() {
			m.t.Errorf("%s said:\n%s", m.name, said[max(len(said)-2500, 0):])
		}
	})
}

func (m *machine) signal(signal syscall.Signal) {
	if pid := m.pid.Load(); pid != 0 {
		_ = syscall.Kill(int(pid), signal) // it may just have ended
	}
}

// fault harms a machine, and returns what heals it.
type fault struct {
	name string
	// costly is whether it may cost tasks on that machine a second run, if it is brief and if it is long. For a server that is on any node.
	costly [2]bool
	harm   func(*campaign, *machine) (heal func())
}

var (
	kill = func(_ *campaign, m *machine) func() { m.signal(syscall.SIGKILL); return nil }

	freeze = func(_ *campaign, m *machine) func() {
		m.signal(syscall.SIGSTOP)
		return func() { m.signal(syscall.SIGCONT) }
	}

	// Packets vanish, and no link is seen to be down.
	partition = func(c *campaign, m *machine) func() {
		_ = c.shell("ip link set " + m.name + " nomaster").Run()
		return func() { _ = c.shell("ip link set " + m.name + " master hub").Run() }
	}

	fill = func(_ *campaign, m *machine) func() {
		filler := filepath.Join(m.disk, "filler")
		free, _ := process.Disk(m.disk)
		_ = process.Allocate(filler, free)
		_ = exec.Command("sh", "-c", `cat /dev/zero >> "$0"`, filler).Run() // it ends when the disk is full
		return func() { os.Remove(filler) }
	}

	serverFaults = []fault{
		{"kill the server", [2]bool{}, kill},
		{"freeze the server", [2]bool{}, freeze},
		{"cut the server off", [2]bool{false, true}, partition},
		{"fill the server's disk", [2]bool{}, fill},
	}

	crashDatabase = fault{"crash PostgreSQL", [2]bool{}, func(c *campaign, _ *machine) func() {
		c.db.Crash()
		return func() {
			if err := c.db.Start(); err != nil {
				c.t.Error(err)
			}
		}
	}}

	nodeFaults = []fault{
		{"kill the agent", [2]bool{}, kill},
		{"freeze the agent", [2]bool{false, true}, freeze},
		{"cut the node off", [2]bool{false, true}, partition},
		{"fill the node's disk", [2]bool{true, true}, fill},
		{"kill a runner", [2]bool{true, true}, func(c *campaign, m *machine) func() {
			if runner, ok := c.aRunner(m.name); ok {
				_ = syscall.Kill(runner, syscall.SIGKILL) // it may just have ended
			}
			return nil
		}},
	}
)

// run makes so many faults, two or three at a time, of one kind if that is named. It returns the promises that were broken.
func (c *campaign) run(faults int, only string) []string {
	endLoad := c.load()
	var made atomic.Int64
	var lanes sync.WaitGroup
	for lane := range uint64(3) {
		random, kinds, victims := rand.New(rand.NewPCG(*faultSeed, lane)), nodeFaults, c.nodes
		if lane == 0 && only != "" {
			continue
		} else if lane == 0 {
			if kinds, victims = serverFaults, c.servers; c.db != nil {
				kinds = append([]fault{crashDatabase}, kinds...)
			}
		}
		lanes.Go(func() {
			for made.Load() < int64(faults) {
				kind, m := kinds[random.IntN(len(kinds))], victims[random.IntN(len(victims))]
				if (only == "" || kind.name == only) && m.busy.TryLock() {
					made.Add(1)
					c.inflict(kind, m, lane == 0, random)
					m.busy.Unlock()
				}
			}
		})
	}
	lanes.Wait()
	return c.check(endLoad())
}

func (c *campaign) inflict(kind fault, m *machine, onServer bool, random *rand.Rand) {
	began, lasts, costly := time.Now(), time.Duration(random.Int64N(int64(briefFault))), kind.costly[0]
	if random.IntN(8) == 0 {
		lasts, costly = longFault, kind.costly[1]
	}
	if heal := kind.harm(c, m); heal != nil {
		time.Sleep(lasts)
		heal()
	}
	// It is over once a task has gone all the way through that machine.
	node, through := "", []string{"run", "--retries", "3", "--cpus", "0.1", "--", "true"}
	if !onServer {
		node, through = m.name, append([]string{"run", "--node", m.name}, through[1:]...)
	}
	if !holds(func() bool {
		return c.shell(fmt.Sprint("exec timeout ", patience.Seconds(), " ", c.program, " ", strings.Join(through, " "))).Run() == nil
	}) {
		c.t.Errorf("the cluster did not recover from %q on %s", kind.name, m.name)
	}
	c.note(made{kind.name, node, began, time.Now(), costly})
}
