package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spool"
)

func TestRunnerSpeaksOnlyForItsShare(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "spool"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	result := func(size int) *api.Event_Result {
		return &api.Event_Result{Result: &api.Attempt{Error: strings.Repeat("x", size)}}
	}
	writer := spool.NewWriter(file)
	for _, event := range []*api.Event{
		{Share: 8, Kind: result(1)}, {Share: 7, Kind: result(20 << 10)}, {Share: 7, Kind: &api.Event_Ended{}}, {Share: 7, Kind: result(1)},
	} {
		if err := writer.Append(event); err != nil {
			t.Fatal(err)
		}
	}
	r := &handle{spool: file, written: writer.Size, record: &api.RunnerRecord{Holding: &api.Holding{Share: 7, Gpus: []int32{1}}}}
	if r.believe(&api.Holding{Share: 8}); r.holding != nil {
		t.Errorf("it was adopted with %v", r.holding)
	}
	if r.believe(&api.Holding{Share: 7, Gpus: []int32{0, 1}}); len(r.holding.GetGpus()) != 1 {
		t.Errorf("it was adopted with %v", r.holding)
	}
	for i, event := range r.unsent(maxReportBytes) {
		if passed := event.GetKind() != nil; passed != (i == 3) {
			t.Errorf("event %d was passed on: %t", i, passed)
		}
	}
	if r.sent != writer.Size {
		t.Errorf("the spool is stuck at %d of %d", r.sent, writer.Size)
	}
}

func TestShortOfMemoryDoesNotFlap(t *testing.T) {
	short := false
	for _, step := range []struct {
		available int64
		want      bool
	}{{300, false}, {199, true}, {300, true}, {400, false}, {300, false}} {
		if short = shortOfMemory(short, 10_000<<20, step.available<<20); short != step.want {
			t.Errorf("with %d MiB it is %t", step.available, short)
		}
	}
}
