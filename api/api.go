// Package api is skep's one API, for the command line, agents and other programs. The .proto files
// define it; this file adds the few facts that both ends must agree on.
package api

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Version is the version of this build of skep.
const Version = "0.1.0-dev"

// Protocol numbers the exchange between agent and server. The two ends must have the same.
const Protocol = 1

// MaxRequest bounds any one message, in bytes.
const MaxRequest = 256 << 20

// MaxReport bounds a message from a node, in bytes.
const MaxReport = 16 << 20

// MaxTail is the most output that rides with a result, and so in its attempt's row.
const MaxTail = 4 << 10

// MaxError bounds the error in a result, in bytes.
const MaxError = 2 << 10

// maxResult allows for two tails and two errors.
const maxResult = 2*MaxTail + 2*MaxError + 512

// EnvironmentSlots is how many environments an agent's stream remembers.
const EnvironmentSlots = 16

// MaxFolders is how many private folders a node keeps after their shares.
const MaxFolders = 1000

// MaxCalls bounds how many calls a worker takes at a time, and how many it is sent ahead.
const MaxCalls = 4096

// Word is the state as users read and write it, such as "running".
func (s State) Word() string { return word(s.String(), "STATE_") }

// Word is the state as users read it, such as "lost".
func (s NodeState) Word() string { return word(s.String(), "NODE_STATE_") }

// Word is the outcome as users read it, such as "timed_out".
func (o Outcome) Word() string { return word(o.String(), "OUTCOME_") }

// Word is the closure as users read it, such as "draining".
func (k ClosureKind) Word() string { return word(k.String(), "CLOSURE_KIND_") }

// Word is "stdout" or "stderr".
func (s Stream) Word() string { return word(s.String(), "STREAM_") }

func word(name, prefix string) string { return strings.ToLower(strings.TrimPrefix(name, prefix)) }

// Live says whether something in this state has work still to do.
func (s State) Live() bool {
	return s == State_STATE_WAITING || s == State_STATE_RUNNING || s == State_STATE_PAUSED
}

// Streams lists both streams.
var Streams = [...]Stream{Stream_STREAM_STDOUT, Stream_STREAM_STDERR}

// Succeeded says whether the attempt ran to its end and exited with 0.
func (a *Attempt) Succeeded() bool {
	return a.GetOutcome() == Outcome_OUTCOME_EXITED && a.GetExitCode() == 0
}

// Output returns one of the attempt's streams, or nil if nothing was written to it.
func (a *Attempt) Output(stream Stream) *Output {
	if stream == Stream_STREAM_STDERR {
		return a.GetStderr()
	}
	return a.GetStdout()
}

// Contains says whether the slice holds the task at this position of this batch.
func (s *Slice) Contains(batch, position int64) bool {
	return s.GetBatch() == batch && s.GetFirst() <= position && position < s.GetFirst()+s.GetCount()
}

// Opening returns the job that an order brings to a share, if any.
func (o *Order) Opening() *Open { return cmp.Or(o.GetOpen(), o.GetBatch().GetOpen()) }

// Oversized says whether an event holds a larger result than any that a runner makes.
func (e *Event) Oversized() bool {
	return proto.Size(e.GetResult())+proto.Size(e.GetNotReady()) > maxResult
}

// Bulk returns the chunk of bulk bytes that an event carries, if any.
func (e *Event) Bulk() *Chunk {
	return cmp.Or(e.GetChunk(), e.GetPrinted(), e.GetAnswers().GetValues(), e.GetArchive().GetChunk())
}

func (d *Declaration) kind() protoreflect.FieldDescriptor {
	return d.ProtoReflect().WhichOneof(d.ProtoReflect().Descriptor().Oneofs().Get(0))
}

// KindName is the declaration's kind as users write it, such as "pool", or empty if it has none.
func (d *Declaration) KindName() string {
	if d.GetKind() == nil {
		return ""
	}
	return string(d.kind().Name())
}

// Body returns the message of the declaration's kind, or nil if it has none.
func (d *Declaration) Body() protoreflect.Message {
	if d.GetKind() == nil {
		return nil
	}
	return d.ProtoReflect().Get(d.kind()).Message()
}

// Keeps says whether tasks of the job bring files back.
func (s *JobSpec) Keeps() bool { return s.GetCheckpoint() || len(s.GetCollect()) > 0 }

// Audience returns as much of a spec as says who may see the job.
func (s *JobSpec) Audience() *JobSpec {
	return &JobSpec{Project: s.GetProject(), Readers: s.GetReaders(), Controllers: s.GetControllers()}
}

// Share gives a job the readers and controllers of a standing job. They are no part of a definition, so that a rollback
// brings none back.
func (d *Declaration) Share(job *JobSpec) {
	if body, ok := d.Body().Interface().(interface {
		GetReader() []string
		GetController() []string
	}); ok {
		job.Readers, job.Controllers = body.GetReader(), body.GetController()
	}
}

// Prints says whether the job has a log of its own, beside the output of its tasks.
func (s *JobSpec) Prints() bool { return s.GetWorker() || s.GetService() != nil }

// Stands says whether the declaration is of a standing job.
func (d *Declaration) Stands() bool {
	return d.GetService() != nil || d.GetSchedule() != nil || d.GetTemplate() != nil
}

// Word is the state as users read it, such as "under way".
func (r Rollout) Word() string { return strings.ReplaceAll(word(r.String(), "ROLLOUT_"), "_", " ") }

// Kept stands for a secret that is not shown. Applying it leaves the secret as it is.
const Kept = "(kept)"

// Of returns the count of a state.
func (c *Counts) Of(state State) *int64 {
	return [...]*int64{nil, &c.Waiting, &c.Running, &c.Paused, &c.Succeeded, &c.Failed, &c.Cancelled}[state]
}

// Glimpse returns a little of the attempt of a task.
func (a *Attempt) Glimpse(index int64) *Glimpse {
	return &Glimpse{
		Index: index, Node: a.GetNode(), Outcome: a.GetOutcome(), ExitCode: a.GetExitCode(), Signal: a.GetSignal(), Error: a.GetError()[:min(len(a.GetError()), MaxLastLine)],
		StartedAt: a.GetStartedAt(), RunTimeNs: a.GetRunTimeNs(), PeakMemory: a.GetPeakMemory(), LastLine: a.LastLine(),
	}
}

// MaxLastLine is how much of one is shown.
const MaxLastLine = 300

// LastLine returns the last that the attempt wrote to standard error.
func (a *Attempt) LastLine() string {
	said := bytes.TrimSpace(slices.Concat(a.GetStderr().GetEcho(), a.GetStderr().GetTail()))
	said = said[bytes.LastIndexAny(said, "\r\n")+1:]
	return string(bytes.ToValidUTF8(said[:min(len(said), MaxLastLine)], nil))
}

// The roles of a cluster's servers.
const (
	Leading    = "leading"
	StandingBy = "standing by"
	Away       = "away"
)

// Role returns that of one of the cluster's servers.
func (c *Cluster) Role(server *Server) string {
	if server == c.GetServers()[0] {
		return Leading
	} else if c.GetNowAt()-server.GetSeenAt() > int64(10*time.Second) {
		return Away
	}
	return StandingBy
}

// ForAdmins says whether a declaration is of a kind that may hold secrets, and that others therefore do not see.
func (d *Declaration) ForAdmins() bool { return d.GetWebhook() != nil || d.GetProvider() != nil }
