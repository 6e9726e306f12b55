// Package spec turns what users write, as flags, job files, lists and tables, into a validated job, and
// a job into its tasks and their commands. It knows nothing of servers or nodes.
package spec

import "time"

// The limits, which docs/jobs.md states. Each is far above real use, and bounds a cost.
const (
	MaxTasks       = 1_000_000_000
	MaxListedItems = 10_000_000
	// MaxListBytes leaves room in a request for the framing of the most items that it may hold.
	MaxListBytes = 200 << 20
	// MaxItemBytes is half of what Linux allows for one argument.
	MaxItemBytes = 64 << 10
	// MaxSpecBytes bounds the command and options, and separately the environment.
	MaxSpecBytes = 1 << 20
	// MaxSteps counts all within one job, to a depth of MaxDepth. MaxJobFileBytes allows for so many.
	MaxSteps        = 250_000
	MaxDepth        = 16
	MaxJobFileBytes = 32 << 20
	// MaxAfterEach is how many jobs one may follow task by task.
	MaxAfterEach = 8
	// MaxShippedFiles counts the files, folders and links of a job, and MaxFileBytes bounds each.
	MaxShippedFiles = 200_000
	MaxFileBytes    = 100 << 30
	MaxRetries      = 1000
	MaxNameBytes    = 200
	// MinMilliCPUs keeps one node from being asked for thousands of runners.
	MinMilliCPUs = 10
	MaxMilliCPUs = 10_000 * 1000
	MaxSize      = 1 << 50
	MaxGang      = 10_000
	MaxGPUs      = 64
	// MaxNamedResources and MaxPorts bound the kinds that a task needs, and MaxCount how many there are of one.
	MaxNamedResources = 64
	MaxPorts          = 64
	MaxCount          = 1_000_000_000
	MaxDuration       = 10 * 365 * 24 * time.Hour

	// maxNumber is exact in JSON.
	maxNumber = 1e15
)

// The defaults.
const (
	DefaultMilliCPUs = 1000
	DefaultGrace     = 10 * time.Second
	// CheckpointGrace is the default for a task that has its work to save.
	CheckpointGrace = 2 * time.Minute
	// MaxGrace keeps --grace from being a way round a time limit or a cancellation.
	MaxGrace         = 15 * time.Minute
	DefaultMaxOutput = 4 << 30
	// DefaultServiceOutput is how much of its latest output each version of a service keeps.
	DefaultServiceOutput = 100 << 20
)
