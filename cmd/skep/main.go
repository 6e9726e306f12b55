// Skep is a cluster scheduler. This one program is its server, its agent and its command line.
package main

import (
	"os"

	"github.com/skep/skep/internal/cli"
)

func main() { os.Exit(cli.Main()) }
