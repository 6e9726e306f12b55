package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(path)
	must(t, err)
	return s
}

func fresh(t *testing.T) *Store {
	t.Helper()
	s := open(t, filepath.Join(t.TempDir(), "odd ?#% name.db"))
	t.Cleanup(func() { must(t, s.Close()) })
	_, err := s.Load(&api.User{Name: "owner", Admin: true})
	must(t, err)
	return s
}

func TestCommitsAreSynced(t *testing.T) {
	var mode string
	var synchronous int
	c := fresh(t).writer
	c.query(`PRAGMA journal_mode`).first(&mode)
	c.query(`PRAGMA synchronous`).first(&synchronous)
	const full = 2
	if must(t, c.takeError()); mode != "wal" || synchronous != full {
		t.Errorf("journal_mode is %s and synchronous %d", mode, synchronous)
	}
}

func TestOneServerAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	first := open(t, path)
	must(t, os.Symlink(path, path+"-link"))
	if _, err := Open(path + "-link"); err == nil || !strings.Contains(err.Error(), "another server") {
		t.Fatalf("a second store gave %v", err)
	}
	must(t, first.Close())
	must(t, open(t, path).Close())
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info.Mode(), err)
	}
}

func TestNewerAndForeignFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	s := open(t, path)
	s.writer.exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`)
	must(t, s.writer.takeError())
	must(t, s.Close())
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "newer skep") {
		t.Errorf("a newer store gave %v", err)
	}

	text := strings.Repeat("not a database\n", 100)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	_, err := Open(path)
	if after, _ := os.ReadFile(path); err == nil || string(after) != text {
		t.Errorf("another kind of file gave %v, or was changed", err)
	}
}

// addJob stores an ended job in which every third task failed, after an earlier attempt.
func addJob(t *testing.T, s *Store, id, total int64) *core.Job {
	t.Helper()
	job := &core.Job{ID: id, Spec: &api.JobSpec{}, Environment: "hash", Sums: core.Sums{Total: total}, Next: total, EndedAt: time.Now().UnixNano(), StoredRevision: -1}
	changes := &core.Changes{Jobs: []*core.Job{job}}
	for position := range total {
		last := core.Attempt{Job: id, Position: position, State: api.State_STATE_SUCCEEDED, Attempt: &api.Attempt{Number: 1}}
		if position%3 == 0 {
			changes.Attempts = append(changes.Attempts, core.Attempt{Job: id, Position: position, State: api.State_STATE_WAITING, Attempt: last.Attempt})
			last.State, last.Attempt = api.State_STATE_FAILED, &api.Attempt{Number: 2}
		}
		changes.Attempts = append(changes.Attempts, last)
	}
	must(t, s.Commit(&Commit{Changes: changes, Environments: map[string][]byte{"hash": nil}, Items: map[int64][]Page{id: {{Extent: Extent{Blob: "b"}}}}}))
	return job
}

func TestTasksSpanPages(t *testing.T) {
	s, total := fresh(t), int64(4*pageRows)
	addJob(t, s, 1, total)
	for state, step := range map[api.State]int64{api.State_STATE_UNSPECIFIED: 1, api.State_STATE_FAILED: 3} {
		var next int64
		for query := (TaskQuery{Job: 1, To: total, State: state}); query.From < total; {
			page, err := s.Tasks(t.Context(), query)
			must(t, err)
			for _, run := range page.Runs {
				if failed := run.State == api.State_STATE_FAILED; run.First != next || failed != (next%3 == 0) || failed != (run.Attempt.GetNumber() == 2) {
					t.Fatalf("want task %d, got %+v", next, run)
				}
				next += step
			}
			query.From = page.Next
		}
		if next < total {
			t.Errorf("listing %v ended at %d", state, next)
		}
	}
}

func TestPurgeLeavesNothingAndReusesNoNumber(t *testing.T) {
	s := fresh(t)
	for _, job := range []*core.Job{addJob(t, s, 2, purgeRows), addJob(t, s, 1, 1)} {
		job.Removed = true
		must(t, s.Commit(&Commit{Changes: &core.Changes{Jobs: []*core.Job{job}}}))
		if used, _ := s.BlobUsed(t.Context(), "b"); !used {
			t.Error("a blob that a job uses counts as unused")
		}
		_, err := s.Environment(t.Context(), "hash")
		must(t, err)
		for {
			purges, err := s.Purgeable(t.Context())
			if must(t, err); len(purges) == 0 {
				break
			}
			must(t, s.Commit(&Commit{Changes: &core.Changes{}, Purges: purges}))
		}
	}
	for _, table := range []string{"jobs", "attempts", "items", "blobs", "environments"} {
		if s.writer.query(`SELECT 1 FROM ` + table).first(new(int)) {
			t.Errorf("%s still has rows", table)
		}
	}
	if state, err := s.Load(&api.User{Name: "owner"}); err != nil || state.LastJob != 2 {
		t.Errorf("after a restart: %+v, %v", state.Snapshot, err)
	}
}

func TestFailedCommitStoresNothing(t *testing.T) {
	s := fresh(t)
	twice := core.WaitingChange{Job: 1, Waiting: &core.Waiting{}}
	job := &core.Job{ID: 1, Spec: &api.JobSpec{}, StoredRevision: -1}
	if err := s.Commit(&Commit{Changes: &core.Changes{Jobs: []*core.Job{job}, Waiting: []core.WaitingChange{twice, twice}}}); err == nil {
		t.Fatal("the commit did not fail")
	}
	if state, err := s.Load(&api.User{Name: "owner"}); err != nil || len(state.Jobs)+len(state.Waiting) > 0 {
		t.Errorf("afterwards: %+v, %v", state.Snapshot, err)
	}
}
