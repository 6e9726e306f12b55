// Bench measures skep through its real binary and API, with default durability, and sets the figures
// beside those of its peers. bench/run starts it.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/skep/skep"
)

// figures holds each measurement under "peer workload".
type figures map[string]float64

func (f figures) add(peer, workload string, value float64, unit string) {
	f[peer+" "+workload] = value
	fmt.Printf("%s\t%s\t%.2f\t%s\n", peer, workload, value, unit)
}

var (
	program = flag.String("skep", "skep", "the program to measure")
	traces  = flag.String("traces", "", "the folder of the KTH log and the Alibaba trace; without it, those are not replayed")
	python  = flag.String("python", "python3", "a Python that has cloudpickle")
	soakFor = flag.Duration("soak", 0, "how long the soak lasts; without it, that is left out")
	source  = flag.String("source", ".", "the root of the repository")
)

func main() {
	skep.Serve()
	peers := flag.String("peers", "", "a file with the output of peers/run")
	only := flag.String("only", "", "measure only the workloads that match this")
	pouring := flag.Bool("pour", false, "be the task whose port is forwarded")
	if flag.Parse(); *pouring {
		pour()
	}
	log.SetFlags(0)
	*source = check(filepath.Abs(*source))

	measured := figures{}
	if *peers != "" {
		for line := range strings.Lines(string(check(os.ReadFile(*peers)))) {
			if row := strings.Fields(line); len(row) == 4 {
				measured.add(row[0], row[1], check(strconv.ParseFloat(row[2], 64)), row[3])
			}
		}
	}
	for _, w := range workloads {
		if regexp.MustCompile(*only).MatchString(w.name) {
			c := newCluster(*program)
			w.run(c, func(suffix string, value float64, unit string) { measured.add("skep", w.name+suffix, value, unit) })
			c.close()
		}
	}
	for _, r := range replays {
		if regexp.MustCompile(*only).MatchString(r.name) && *traces != "" {
			r.run(func(suffix string, value float64, unit string) { measured.add("skep", r.name+suffix, value, unit) })
		}
	}
	timeFeatures(regexp.MustCompile(*only), measured)
	printRatios(measured)
}

// target is a bound on a figure of skep's, or on its ratio to another.
type target struct {
	figure, over string
	least, most  float64
}

var targets = []target{
	{figure: "skep commands", over: "ray commands", least: 2},
	{figure: "skep commands", over: "floor commands", least: 0.8},
	{figure: "skep one-command", over: "slurm one-command", most: 0.5},
	{figure: "skep api-submits", over: "slurm cli-submits", least: 30},
	{figure: "skep go-calls", over: "ray calls", least: 80},
	{figure: "skep python-map", over: "ray calls", least: 25},
	{figure: "skep python-submit", over: "ray calls", least: 4},
	{figure: "skep go-one-call", over: "ray one-call", most: 0.7},
	{figure: "skep python-one-call", over: "ray one-call", most: 0.7},
	{figure: "skep one-task-jobs http", over: "skep commands", least: 0.5},
	{figure: "skep 1KB-calls go", over: "ray 1KB-calls", least: 10},
	{figure: "skep 1KB-calls python", over: "ray 1KB-calls", least: 10},
	{figure: "skep submissions cli", over: "slurm cli-submits", least: 1},
	{figure: "skep submitit-map slurm", over: "slurm submitit-map", least: 5},
	{figure: "skep go-busy-1ms", least: 90},
	{figure: "skep go-busy-mixed", least: 90},
	{figure: "skep python-busy-1ms", least: 90},
	{figure: "skep python-busy-mixed", least: 90},
	{figure: "skep array-10M", over: "skep array-1", most: 2},
	{figure: "skep array-10M-memory", most: 10},
	{figure: "skep steps-link", most: 5},
	{figure: "skep steps-100k", most: 10},
	{figure: "skep service-restart", most: 100},
	{figure: "skep standing-idle", most: 5},
	{figure: "skep dashboard-slowest", most: 200},
	{figure: "skep dashboard-cost", most: 5},
	{figure: "skep restart-2-jobs", most: 2000},
	{figure: "skep restart-2-jobs-memory", most: 150},
	{figure: "skep restart-20k-jobs", most: 2000},
	{figure: "skep restart-20k-jobs-memory", most: 150},
	{figure: "skep restart-200k-jobs", most: 2000},
	{figure: "skep restart-200k-jobs-memory", most: 150},
	{figure: "skep interactive-prompt", most: 50},
	{figure: "skep interactive-echo", most: 2},
	{figure: "skep interactive-forward", least: 200},
	{figure: "skep postgres-calls", over: "skep go-calls", least: 0.5},
	{figure: "skep postgres-failover-kill", most: 5},
	{figure: "skep postgres-failover-freeze", most: 5},
	{figure: "skep reconnect-10k", most: 30},
	{figure: "skep kth-slowdown", over: "skep kth-easy-slowdown", most: 0.5},
	{figure: "skep kth-longest-wait", over: "skep kth-easy-longest-wait", most: 2},
	{figure: "skep kth-wasted", most: 2},
	{figure: "skep kth-replay", most: 10},
	{figure: "skep gpu-packing", least: 95},
	{figure: "skep million-shares", least: 30_000},
	{figure: "skep refill-10k-p99", most: 5},
	{figure: "skep refill-10k-p99", over: "skep refill-1k-p99", most: 3},
}

func printRatios(measured figures) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nFIGURE\tOVER\tIS\tTARGET\t")
	for _, t := range targets {
		value, ok := measured[t.figure]
		if t.over != "" {
			value, ok = value/measured[t.over], ok && measured[t.over] > 0
		}
		bound, met := fmt.Sprint("at least ", t.least), value >= t.least
		if t.most > 0 {
			bound, met = fmt.Sprint("at most ", t.most), value <= t.most
		}
		verdict := "MISSED"
		if met {
			verdict = "met"
		}
		if ok {
			fmt.Fprintf(table, "%s\t%s\t%.2f\t%s\t%s\n", t.figure, t.over, value, bound, verdict)
		}
	}
	must(table.Flush())
}

func median(n int, measure func() float64) float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = measure()
	}
	slices.Sort(values)
	return values[n/2]
}

// must panics, since a figure from a run that went wrong is worth nothing.
func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func check[T any](value T, err error) T {
	must(err)
	return value
}
