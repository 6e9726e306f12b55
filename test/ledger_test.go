package test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/skep/skep"
	"github.com/skep/skep/internal/process"
)

// Each run of a task writes a line into the file "ledger": what it is, a word that no other run has, its node, its process and
// the time. It then answers with what it is and that word. The checker holds this against what clients were told.

const signLedger = `word=$(cat /proc/sys/kernel/random/uuid); echo "$WHAT/${SKEP_INSTANCE:-$SKEP_TASK} $word $SKEP_NODE $$ $EPOCHREALTIME" >> ledger; `

var sign = skep.Register("sign", func(_ context.Context, what string) (string, error) {
	file, err := os.OpenFile("ledger", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return "", err
	}
	word := rand.Text()
	fmt.Fprintf(file, "%s %s %s %d %.6f\n", what, word, os.Getenv("SKEP_NODE"), os.Getpid(), float64(time.Now().UnixMicro())/1e6)
	time.Sleep(5 * time.Millisecond)
	return what + " " + word, file.Close()
})

const callsPerMap = 200

// mapCalls is a client of the SDK's, as a program of its own.
func mapCalls() {
	ctx := context.Background()
	pool, err := skep.NewExecutor(ctx, skep.Name(os.Args[1]), skep.Retries(5), skep.With("max-running", "3"))
	var answers []string
	if err == nil {
		inputs := make([]string, callsPerMap)
		for i := range inputs {
			inputs[i] = fmt.Sprint(os.Args[1], "/", i+1)
		}
		answers, err = sign.Map(ctx, pool, inputs)
		pool.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(strings.Join(answers, "\n"))
}

// made is a fault that is over. One on a server has no node.
type made struct {
	kind, node string
	from, to   time.Time
	costly     bool
}

type ledger struct {
	mu     sync.Mutex
	faults []made
}

func (l *ledger) note(fault made) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, fault)
}

// told is what a client asked for, and was told.
type told struct {
	name  string
	tasks int
	// acknowledged is set if it was told that the job is accepted, and answers if it was told all results.
	acknowledged, calls bool
	answers             string
}

// load starts it, and returns what ends it.
func (c *campaign) load() (end func() []told) {
	c.apply(`{kind: service, name: s, every_node: true, cpus: 0.1, env: {WHAT: service}, shell: '` + signLedger + `exec sleep 100000'}`)
	c.until("the service runs", func() bool { return len(c.entries()) == len(c.nodes) })
	var over atomic.Bool
	var clients sync.WaitGroup
	var all [3][]told
	for i, ask := range []func(name string) told{
		func(name string) told {
			out, err := c.command("run", "--name", name, "--env", "WHAT="+name, "--repeat", "12", "--retries", "5", "--max-running", "4", "--shell",
				signLedger+`sleep 0.$((RANDOM % 5)); [ $SKEP_TASK != 1 ] || head -c 200000 /dev/zero | tr '\0' '\n'; echo $WHAT/$SKEP_TASK $word`).Output()
			if err != nil {
				return told{name: name, tasks: 12}
			}
			return told{name: name, tasks: 12, acknowledged: true, answers: string(out)}
		},
		func(name string) told {
			defer time.Sleep(700 * time.Millisecond)
			return told{name: name, tasks: 1, acknowledged: c.command("submit", "--name", name, "--env", "WHAT="+name, "--retries", "5", "--cpus", "0.5", "--shell",
				signLedger+`sleep $((RANDOM % 4)); echo $WHAT/$SKEP_TASK $word`).Run() == nil}
		},
		func(name string) told {
			defer time.Sleep(time.Second)
			out, err := c.shell("exec map-calls " + name).Output()
			return told{name: name, tasks: callsPerMap, acknowledged: err == nil, calls: true, answers: string(out)}
		},
	} {
		clients.Go(func() {
			for n := 0; !over.Load(); n++ {
				all[i] = append(all[i], ask(fmt.Sprintf("load%d-%d", i, n)))
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
	return func() []told {
		over.Store(true)
		clients.Wait()
		return slices.Concat(all[:]...)
	}
}

type entry struct {
	what, word, node string
	pid              int
	at               time.Time
}

func (c *campaign) entries() (entries []entry) {
	for fields := range slices.Chunk(c.words("ledger"), 5) {
		if len(fields) == 5 {
			pid, _ := strconv.Atoi(fields[3])
			seconds, _ := strconv.ParseFloat(fields[4], 64)
			entries = append(entries, entry{fields[0], fields[1], fields[2], pid, time.UnixMicro(int64(seconds * 1e6))})
		}
	}
	return entries
}

// ours says whether a process is one of the campaign's tasks, since its number may have been used again.
func (c *campaign) ours(pid int) bool {
	dir, _ := os.Readlink(filepath.Join("/proc", fmt.Sprint(pid), "cwd"))
	environment, _ := os.ReadFile(filepath.Join("/proc", fmt.Sprint(pid), "environ"))
	return dir == c.dir && strings.Contains(string(environment), "SKEP_JOB=")
}

// aRunner returns that of the last task on a node that still runs.
func (c *campaign) aRunner(node string) (pid int, ok bool) {
	for _, e := range slices.Backward(c.entries()) {
		if e.node == node && c.ours(e.pid) {
			task, _ := process.Find(e.pid)
			arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", task.Parent))
			return task.Parent, strings.Contains(string(arguments), "\x00runner\x00"+node)
		}
	}
	return 0, false
}

// check returns the promises that were broken.
func (c *campaign) check(asked []told) (breaches []string) {
	breach := func(format string, args ...any) { breaches = append(breaches, fmt.Sprintf(format, args...)) }
	var jobs []struct {
		ID          int
		Name, State string
		Open        bool
	}
	if !holds(func() bool { return strings.Contains(c.skep("service", "list"), "healthy") }) {
		breach("the service is not healthy:\n%s", c.skep("service", "status", "s"))
	}
	c.skep("delete", "service", "s")
	if !holds(func() bool {
		must(c.t, json.Unmarshal([]byte(c.skep("jobs", "--all", "--json")), &jobs))
		for _, job := range jobs {
			if job.Open { // its client was refused, and has gone
				c.skep("cancel", fmt.Sprint(job.ID))
			}
		}
		return strings.Contains(c.skep("status"), " 0 unfinished")
	}) {
		breach("some jobs do not end:\n%s", c.skep("jobs"))
	}
	must(c.t, json.Unmarshal([]byte(c.skep("jobs", "--all", "--json")), &jobs))
	entries, runs, signed := c.entries(), map[string][]entry{}, map[string]bool{}
	for _, e := range entries {
		runs[e.what], signed[e.what+" "+e.word] = append(runs[e.what], e), true
	}

	acknowledged := 0
	for _, t := range asked {
		var ids []string
		for _, job := range jobs {
			if job.Name == t.name {
				if ids = append(ids, fmt.Sprint(job.ID)); job.State != "succeeded" && (t.acknowledged || !t.calls) {
					breach("job %s has not succeeded:\n%s", t.name, c.skep("status", ids[0]))
				}
			}
		}
		if len(ids) > 1 || len(ids) == 0 && t.acknowledged {
			breach("job %s was submitted once, and exists %d times", t.name, len(ids))
		}
		if len(ids) != 1 || !t.acknowledged {
			continue
		}
		acknowledged++
		stored := t.answers
		if !t.calls {
			stored = c.skep("logs", ids[0])
		}
		answers := slices.DeleteFunc(strings.Split(stored, "\n"), func(line string) bool { return line == "" })
		if t.answers != "" && strings.TrimSpace(t.answers) != strings.TrimSpace(stored) || len(answers) != t.tasks {
			breach("job %s has other results than its client was told, or not one for each task: %q", t.name, answers)
		}
		for i, answer := range answers {
			if !signed[answer] || !strings.HasPrefix(answer, fmt.Sprint(t.name, "/", i+1, " ")) {
				breach("no run of task %d of job %s gave the result %q", i+1, t.name, answer)
			}
		}
	}

	reruns := 0
	for _, what := range slices.Sorted(maps.Keys(runs)) {
		for i, again := range runs[what][1:] {
			first := runs[what][i]
			// A node that was cut off may only now come to a task that it had been handed, and that has since run elsewhere.
			if reruns++; !slices.ContainsFunc(c.faults, func(f made) bool {
				return f.costly && (f.node == "" || f.node == first.node || f.node == again.node) && f.from.Before(again.at) && f.to.After(first.at)
			}) {
				breach("%s ran on %s at %s and on %s at %s, with no fault to explain it", what, first.node, first.at.Format(time.StampMilli), again.node, again.at.Format(time.StampMilli))
			}
		}
	}
	stray := func(e entry) bool { return c.ours(e.pid) }
	if !holds(func() bool { return !slices.ContainsFunc(entries, stray) }) {
		breach("a process outlives its task: %+v", entries[max(slices.IndexFunc(entries, stray), 0)])
	}

	kinds, costly := map[string]int{}, 0
	for _, f := range c.faults {
		if kinds[f.kind]++; f.costly {
			costly++
		}
		if len(breaches) > 0 {
			c.t.Logf("%s to %s: %s %s", f.from.Format(time.StampMilli), f.to.Format(time.StampMilli), f.kind, f.node)
		}
	}
	c.t.Logf("%d faults, of which %d may cost a second run: %v", len(c.faults), costly, kinds)
	c.t.Logf("%d jobs were asked for and %d acknowledged; %d tasks ran, with %d second runs", len(asked), acknowledged, len(runs), reruns)
	if acknowledged == 0 {
		breach("no job was acknowledged")
	}
	return breaches
}
