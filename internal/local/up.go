// Package local starts and stops the server and agent that run in the background on this machine. It
// knows them only as processes.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/agent"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
)

// Flags is the values of a command's flags, by name.
type Flags map[string][]string

func (f Flags) arguments() (arguments []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for _, value := range f[name] {
			arguments = append(arguments, "--"+name+"="+value)
		}
	}
	return arguments
}

// with returns f overlaid with given.
func (f Flags) with(given Flags) Flags {
	merged := Flags{}
	maps.Copy(merged, f)
	maps.Copy(merged, given)
	return merged
}

// Options says how to start the two. They are remembered, so that a cluster comes back as it was. The
// JSON names are stored.
type Options struct {
	Server Flags `json:"server"`
	Agent  Flags `json:"agent"`
	// Join is an invitation to another cluster, in which case only an agent is started.
	Join string `json:"-"`
}

func optionsFile(h home.Home) string { return filepath.Join(h.HostDir(), "up.json") }

func readOptions(h home.Home) (options Options, found bool, err error) {
	data, err := os.ReadFile(optionsFile(h))
	if errors.Is(err, os.ErrNotExist) {
		return options, false, nil
	} else if err != nil {
		return options, false, err
	}
	if err := json.Unmarshal(data, &options); err != nil {
		return options, false, fmt.Errorf("%s is damaged; remove it", optionsFile(h))
	}
	return options, true, nil
}

func (o Options) agentDir(h home.Home) (string, error) {
	return agent.Dir(h, append(o.Agent["name"], "")[0])
}

// Disown notes that the home's server is now run by hand, or by a service manager, so that no command
// starts another while it is away.
func Disown(h home.Home) error { return home.Remove(optionsFile(h)) }

// Started is what a call found it necessary to start.
type Started struct {
	Server, Agent bool
	// Moved is set if a running server was given another address.
	Moved    bool
	AgentDir string
}

// startPatience is how long a command waits for another that is starting or stopping the cluster.
const startPatience = 2 * time.Minute

// Up starts whatever is not running, and restarts whatever was started with other options, which no task
// notices. It returns when they are ready.
func Up(ctx context.Context, h home.Home, given Options) (started Started, err error) {
	lock, err := home.Lock(h.HostDir(), startPatience)
	if err != nil {
		return started, err
	}
	defer lock.Close()
	old, managed, err := readOptions(h)
	if err != nil {
		return started, err
	}
	options := Options{Server: old.Server.with(given.Server), Agent: old.Agent.with(given.Agent)}
	oldDir, _ := old.agentDir(h) // a host name that cannot name a node is why one may now be given
	dir, err := options.agentDir(h)
	if err != nil {
		return started, err
	}
	renaming := managed && dir != oldDir && home.Exists(oldDir)
	_, _, joined := agent.Joined(oldDir)
	_, serving := home.Holder(h.ServerDir())
	switch {
	case serving && given.Join != "":
		return started, errors.New("this machine runs a cluster of its own; `skep down` first, or join under another SKEP_HOME")
	case (joined || given.Join != "") && len(given.Server) > 0:
		return started, errors.New("this machine is a node of another cluster, and starts no server; use another SKEP_HOME for one")
	case renaming && joined && given.Join == "":
		return started, errors.New("a node that joined with a token needs a new one to take another name")
	case renaming && agent.RunningTasks(oldDir) > 0:
		return started, errors.New("a node cannot take another name while it runs tasks")
	}

	if !joined && given.Join == "" {
		server := daemon{home: h, command: "server", dir: h.ServerDir(), flags: options.Server}
		if started.Server, err = server.ensure(old.Server, managed); err != nil {
			return started, err
		}
		started.Moved = serving && !slices.Equal(old.Server["listen"], options.Server["listen"])
	}
	node := daemon{home: h, command: "agent", dir: dir, flags: options.Agent, invitation: given.Join}
	if started.Agent, err = node.ensure(old.Agent, managed); err != nil {
		options.Agent = old.Agent
	} else if renaming {
		err = retire(ctx, h, oldDir)
	}
	started.AgentDir = dir
	if !started.Server && !started.Agent {
		return started, err
	}
	data, marshalErr := json.Marshal(options)
	return started, errors.Join(err, marshalErr, home.WriteFile(optionsFile(h), data))
}

// retire ends the agent that this machine had under its old name, so that it is not offered twice.
func retire(ctx context.Context, h home.Home, dir string) error {
	_, _, joined := agent.Joined(dir)
	if err := errors.Join(stop(dir, syscall.SIGINT), os.RemoveAll(dir)); err != nil || joined {
		return err
	}
	target, err := client.Local(h)
	if err != nil {
		return err
	}
	c := client.New(target, false)
	defer c.Close()
	// The server may need a moment to notice that the stream has ended. If it fails, a stopped node is left.
	var pause client.Backoff
	for range 5 {
		if _, err := c.RemoveNodes(ctx, &api.RemoveNodesRequest{Nodes: &api.NodeChoice{Names: []string{filepath.Base(dir)}}}); err == nil {
			break
		}
		pause.Wait(ctx, time.Second)
	}
	return nil
}

// Ensure is Up for a command that submits work. It leaves alone a server that is run by hand, and costs
// next to nothing when all is running.
func Ensure(ctx context.Context, h home.Home) (Started, error) {
	// The order of these looks matters. Up holds the host's lock from before the server's folder exists
	// until the options are written.
	used := home.Exists(h.ServerDir())
	_, busy := home.Holder(h.HostDir())
	options, managed, err := readOptions(h)
	if err != nil || used && !busy && !managed && home.Exists(h.OwnerToken()) {
		return Started{}, err
	}
	agentDir, err := options.agentDir(h)
	_, serving := home.Holder(h.ServerDir())
	_, working := home.Holder(agentDir)
	if err != nil || !busy && serving && (working || !managed) {
		return Started{}, err
	}
	return Up(ctx, h, Options{})
}

// Joined returns the address of another home's cluster that an agent of this one has joined.
func Joined(h home.Home) (string, bool) {
	for _, name := range h.Agents() {
		if _, address, ok := agent.Joined(h.AgentDir(name)); ok {
			return address, true
		}
	}
	return "", false
}
