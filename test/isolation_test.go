package test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/skep/skep"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/process"
)

// rootCluster starts a cluster whose agent has a secret in its environment, and returns its scratch folder.
func rootCluster(t *testing.T) (s *site, scratch string) {
	t.Helper()
	needRoot(t)
	s, scratch = newSite(t), newSite(t).dir
	must(t, os.Chmod(scratch, 0o755))
	s.through("env ROOT_SECRET=hunter2").skep("up", "--name", "n1", "--cpus", "4", "--scratch", scratch, "--keep-folders", "0")
	return s, scratch
}

// untilEmpty waits until a scratch folder holds nothing but the desks of idle runners.
func (s *site) untilEmpty(dir string) {
	s.t.Helper()
	s.until(dir+" is empty", func() bool {
		folders, _ := filepath.Glob(dir + "/*")
		desks, _ := filepath.Glob(dir + "/*/desk")
		return len(folders) == len(desks)
	})
}

func TestTasksRunAsTheirSubmitter(t *testing.T) {
	account, group := unixAccount(t)
	s, _ := rootCluster(t)
	alice := s.member("alice", account)
	got := alice.skep("run", "--setup", "export SET_UP_BY=$(id -un)", "--shell", `echo $SET_UP_BY $(id -un) $(id -Gn) $PWD; touch made`)
	if want := strings.Join([]string{account, account, account, group, alice.dir}, " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if owner := system(t, "stat", "-c", "%U", filepath.Join(alice.dir, "made")); owner != account {
		t.Errorf("her file is %s's", owner)
	}

	variables := alice.skep("run", "--env-from", "node", "--", "env")
	contains(t, variables, "HOME=/home/"+account+"\n", "USER="+account+"\n", "LOGNAME="+account+"\n", "PATH=")
	if strings.Contains(variables, "hunter2") || strings.Contains(variables, s.home.Dir) {
		t.Errorf("she has the agent's variables:\n%s", variables)
	}
	contains(t, s.skep("run", "--env-from", "node", "--", "env"), "ROOT_SECRET=hunter2")

	// Folders and programs are looked at with her rights.
	contains(t, alice.fails("run", "--cwd", s.dir, "--", "true"), "permission denied")
	contains(t, alice.fails("run", "--", s.writeProgram("private", "true")), "there is no program")

	// A runner is used again, but only for the same user.
	const whose = "echo $SKEP_RUNNER"
	hers, twin := alice.skep("run", "--shell", whose), s.member("twin", account)
	if again, other := alice.skep("run", "--shell", whose), twin.skep("run", "--shell", whose); again != hers || other == hers {
		t.Errorf("her runners were %s and %s, and another user's %s", hers, again, other)
	}

	contains(t, s.member("carol", uniqueName()).fails("run", "--", "true"), "node n1 has no Unix account", "skep user set carol --unix")
}

func TestUnmappedUser(t *testing.T) {
	t.Parallel()
	s, scratch := rootCluster(t)
	bob := s.member("bob", "")
	words := strings.Fields(bob.skep("run", "--shell", `echo $(id -u) $(id -G) $PWD $HOME $TMPDIR; mkdir -p a/b; touch a/b/c; chmod 500 a/b a .`))
	if len(words) != 5 || words[0] == "0" || words[1] != words[0] || !strings.HasPrefix(words[2], scratch) || words[3] != words[2] || words[4] != words[2] {
		t.Errorf("his uid, groups, folder, HOME and TMPDIR are %q", words)
	}
	if other := s.member("dave", "").skep("run", "--", "id", "-u"); other == words[0] {
		t.Errorf("two users have uid %s", other)
	}
	bob.writeProgram("tool", `[ $PWD = $SKEP_SHIPPED ] && [ $PWD != $HOME ] && touch new $HOME/new && echo changed >> tool && exit`)
	bob.skep("run", "--ship", "tool", "--", "./tool")
	s.untilEmpty(scratch)
}

func TestTaskCannotReadWhatIsNotItsOwn(t *testing.T) {
	account, _ := unixAccount(t)
	s, _ := rootCluster(t)
	// The agent's files must be closed by their own modes, and not by those of the test's folder.
	must(t, os.Chmod(s.dir, 0o755))
	alice, bob := s.member("alice", account), s.member("bob", "")
	bob.writeProgram("secret", "echo $PWD/secret $HOME; touch $HOME/notes; exec sleep 600")
	job := bob.skep("submit", "--ship", "secret", "--", "./secret")
	var his []string
	bob.until("his task says where its files are", func() bool { his = strings.Fields(bob.skep("logs", job)); return len(his) == 2 })

	agent := s.home.AgentDir("n1")
	spools, _ := filepath.Glob(agent + "/runners/*.spool")
	cached, _ := filepath.Glob(agent + "/cache/*")
	closed := []string{his[0], his[1] + "/notes", agent + "/identity.json", agent + "/runners/log", spools[0], cached[0], s.home.OwnerToken()}
	for _, path := range closed {
		if !home.Exists(path) {
			t.Fatal(path, "does not exist, so closing it would prove nothing")
		}
	}
	script := `for path in "$@" /proc/$PPID/environ /proc/$PPID/fd/4; do cat $path 2>&1 | grep -q 'Permission denied' || echo $path; done`
	if open := alice.skep(append([]string{"run", "--env", "LC_ALL=C", "--", "sh", "-c", script, "sh"}, closed...)...); open != "" {
		t.Errorf("she can read:\n%s", open)
	}
}

// Neither a link nor a folder that a task has moved makes the agent remove what the task could not.
func TestCleanUpHasOnlyTheUsersRights(t *testing.T) {
	t.Parallel()
	s, scratch := rootCluster(t)
	bob := s.member("bob", "")
	must(t, os.Chmod(bob.dir, 0o777))
	system(t, "sh", "-c", `cd "$0" && mkdir -p linked movable/kept && touch linked/file movable/kept/file && chmod 777 movable`, bob.dir)
	first := bob.skep("run", "--shell", "ln -s "+bob.dir+"/linked link; ln -s "+bob.dir+"/linked/file .; echo $HOME")
	s.untilEmpty(scratch)
	if !home.Exists(bob.dir + "/linked/file") {
		t.Errorf("removing %s followed a link", first)
	}
	second := bob.skep("run", "--shell", "mv "+bob.dir+"/movable .; echo $HOME")
	s.until("the agent has tried to remove it", func() bool {
		log, _ := os.ReadFile(filepath.Join(s.home.HostDir(), "agent.log"))
		return strings.Contains(string(log), "cannot remove a share's folder")
	})
	if !home.Exists(second + "/movable/kept/file") {
		t.Error("root's file was removed")
	}
}

func TestScratchMustBeSafe(t *testing.T) {
	t.Parallel()
	needRoot(t)
	s := newSite(t)
	contains(t, s.fails("agent", "--scratch", s.dir), "other accounts cannot enter")
	must(t, os.Chmod(s.dir, 0o777))
	contains(t, s.fails("agent", "--scratch", s.dir+"/below"), "others could replace", "--scratch")
}

func TestHarmToARunnerStaysInItsShare(t *testing.T) {
	t.Parallel()
	s, _ := rootCluster(t)
	bob, dave := s.member("bob", ""), s.member("dave", "")
	victim := bob.skep("submit", "--no-rerun", "--grace", "0", "--shell", "echo $SKEP_RUNNER; exec sleep 600")
	var marker string
	bob.until("his task has its marker", func() bool { marker = bob.skep("logs", victim); return marker != "" })
	// Another user's process that carries the same marker is not one of the runner's.
	bystander := dave.skep("submit", "--shell", "export SKEP_RUNNER="+marker+"; exec sleep 600")
	before := dave.running(bystander)
	task, _ := process.Find(bob.running(victim).PID)
	bob.skep("run", "--", "kill", "-KILL", strconv.Itoa(task.Parent))
	contains(t, bob.fails("wait", victim), "its runner exited")

	bob.skep("run", "--shell", "kill -STOP $PPID")
	contains(t, bob.fails("run", "--no-rerun", "--grace", "0", "--shell", "while :; do kill -STOP $PPID; done"), "its runner exited")
	if after := dave.running(bystander); after != before || alive(task) > 0 {
		t.Errorf("the bystander was %+v and is %+v; %d of the victim's processes run", before, after, alive(task))
	}
}

func TestAdoptionKeepsAccountsAndFolders(t *testing.T) {
	t.Parallel()
	s, scratch := rootCluster(t)
	bob := s.member("bob", "")
	must(t, os.Chmod(bob.dir, 0o777))
	job := bob.skep("submit", "--no-rerun", "--mem", "64M", "--shell", "id -u > mine; cd "+bob.dir+"; "+gate+"; [ $(cat ~/mine) = $(id -u) ]")
	before := bob.running(job)
	s.skep("up", "--label", "restarted=yes")
	if after := bob.running(job); after != before {
		t.Errorf("the task was %+v and is %+v", before, after)
	}
	bob.openGate()
	bob.skep("wait", job)
	s.untilEmpty(scratch)
}

var lookAround = skep.Register("lookAround", func(_ context.Context, argument []byte) (string, error) {
	_, err := os.ReadDir(os.Getenv("SKEP_FILES"))
	return fmt.Sprintf("%d bytes, root %t, can list %t", len(argument), os.Geteuid() == 0, err == nil), nil
})

func TestLargeArgumentsReachAnotherAccount(t *testing.T) {
	s, _ := rootCluster(t)
	t.Setenv("SKEP_TOKEN", s.skep("user", "add", "bob"))
	t.Setenv("SKEP_HOME", newSite(t).home.Dir)
	pool, err := skep.NewExecutor(t.Context(), skep.With("max-running", "1"))
	must(t, err)
	for i := range 12 {
		if i == 6 {
			s.through("env -u SKEP_TOKEN").skep("up", "--label", "restarted=yes")
		}
		size := 1<<20 + i%3
		got, err := lookAround.Submit(t.Context(), pool, make([]byte, size)).Wait(t.Context())
		if want := fmt.Sprintf("%d bytes, root false, can list false", size); err != nil || got != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	must(t, pool.Close())
}

// The server and the agent have a network each. The node's ports are those of its own, and a node that is
// revoked ends its tasks.
func TestNodeInANetworkOfItsOwn(t *testing.T) {
	account, _ := unixAccount(t)
	here, there := network(t)
	s, node := newSite(t).through(here), newSite(t).through(there)
	s.server("--listen", "192.0.2.1:7457")
	// A second server stands for any program that has a port.
	newSite(t).through(there).server("--listen", "192.0.2.2:9000")
	agent := node.start("agent", "--join", s.skep("node", "invite"), "--name", "far", "--ports", "9000-9001")
	s.untilNode("far", "up")

	alice := s.member("alice", account).through(here)
	contains(t, alice.skep("run", "--port", "web", "--shell", "id -un; echo $SKEP_PORT_WEB; cat /proc/net/fib_trie"), account+"\n9001\n", "192.0.2.2")

	job := alice.skep("submit", "--shell", "trap '' TERM; echo $$ >> pids; exec sleep 600")
	task := alice.processes(1)
	alice.running(job)
	s.skep("node", "revoke", "far")
	if status := agent.wait(); status == 0 || alive(task...) > 0 {
		t.Errorf("the agent gave %d, and %d of its tasks run", status, alive(task...))
	}
	contains(t, agent.stderr.String(), "node far is no longer in the cluster", "revoked")
}

func TestAgentWithoutRootTakesOthersOnlyIfTold(t *testing.T) {
	t.Parallel()
	needRoot(t)
	s := newSite(t)
	s.asNobody()
	s.skep("up")
	bob := s.member("bob", "")
	job := bob.skep("submit", "--cwd", "/", "--", "id", "-u")
	s.skep("run", "--", "true")
	if state := bob.tasks(job)[0].State; state != "waiting" {
		t.Errorf("his task is %s", state)
	}
	s.skep("up", "--any-user")
	if bob.skep("wait", job); bob.skep("logs", job) != "65534" {
		t.Errorf("it ran as %s", bob.skep("logs", job))
	}
}
