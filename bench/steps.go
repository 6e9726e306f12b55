package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
)

// graphFile writes a job file of steps that do nothing, each after the one that is so many places before it.
func (c *cluster) graphFile(steps, apart int) string {
	text := bytes.NewBufferString("steps:\n")
	for i := range steps {
		if fmt.Fprintf(text, "  step%d:\n    command: [/bin/true]\n", i); i >= apart {
			fmt.Fprintf(text, "    after: step%d\n", i-apart)
		}
	}
	file := filepath.Join(c.home.Dir, "graph.yaml")
	must(os.WriteFile(file, text.Bytes(), 0o600))
	return file
}

func graphs(c *cluster, note note) {
	const links = 1000
	note("-link", c.time("run", "-f", c.graphFile(links, 1))/links, "ms")
	note("-100k", c.time("submit", "-f", c.graphFile(100_000, 100))/1000, "s")
	note("-100k-memory", c.serverPeak(), "MB")
}
