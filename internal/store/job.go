package store

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
)

const jobColumns = `id, owner, request_key, environment, submitted_at, ended_at, removed,
	total, item_bytes, sealed, results, next, waiting, running, succeeded, failed, halt, reason,
	started_at, run_time, cpu_time, peak_memory, retry_key, revision, stored, evictions, lost_time, evicted_for, gang_attempt, joined_at, spec`

func (c *conn) putJob(j *core.Job) {
	changing := []any{
		j.Total, j.ItemBytes, j.Sealed, j.Results, j.Next, j.Waiting, j.Running, j.Succeeded, j.Failed, int64(j.Halt), j.Reason,
		j.StartedAt, j.RunTime, j.CPUTime, j.PeakMemory, j.RetryKey, j.Revision, j.Stored, j.Evictions, j.LostTime, j.EvictedFor, int64(j.GangAttempt), j.JoinedAt,
	}
	shared := len(j.Spec.GetReaders())+len(j.Spec.GetControllers()) > 0
	if j.StoredRevision < 0 {
		fixed := []any{j.ID, j.User, j.Key, j.Environment, j.SubmittedAt, j.EndedAt, j.Removed}
		c.exec(`INSERT INTO jobs (`+jobColumns+`, project, shared)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			slices.Concat(fixed, changing, []any{c.wire(j.Spec), j.Spec.GetProject(), shared})...)
	} else {
		c.exec(`UPDATE jobs SET total = ?, item_bytes = ?, sealed = ?, results = ?, next = ?, waiting = ?, running = ?, succeeded = ?, failed = ?,
			halt = ?, reason = ?, started_at = ?, run_time = ?, cpu_time = ?, peak_memory = ?, retry_key = ?, revision = ?,
			stored = ?, evictions = ?, lost_time = ?, evicted_for = ?, gang_attempt = ?, joined_at = ? WHERE id = ?`, append(changing, j.ID)...)
		// Setting an indexed column rewrites its index, even to the same value.
		c.exec(`UPDATE jobs SET ended_at = ?1, removed = ?2 WHERE id = ?3 AND (ended_at <> ?1 OR removed <> ?2)`, j.EndedAt, j.Removed, j.ID)
		if j.StoredRevision != j.Revision {
			c.exec(`UPDATE jobs SET spec = ?, project = ?, shared = ? WHERE id = ?`, c.wire(j.Spec), j.Spec.GetProject(), shared, j.ID)
		}
	}
	j.StoredRevision = j.Revision
}

// jobs yields the jobs that the end of a query selects.
func (c *conn) jobs(where string, args ...any) iter.Seq[*core.Job] {
	return func(yield func(*core.Job) bool) {
		var j core.Job
		var spec []byte
		for range c.query(`SELECT `+jobColumns+` FROM jobs `+where, args...).each(
			&j.ID, &j.User, &j.Key, &j.Environment, &j.SubmittedAt, &j.EndedAt, &j.Removed,
			&j.Total, &j.ItemBytes, &j.Sealed, &j.Results, &j.Next, &j.Waiting, &j.Running, &j.Succeeded, &j.Failed, (*int32)(&j.Halt), &j.Reason,
			&j.StartedAt, &j.RunTime, &j.CPUTime, &j.PeakMemory, &j.RetryKey, &j.Revision,
			&j.Stored, &j.Evictions, &j.LostTime, &j.EvictedFor, &j.GangAttempt, &j.JoinedAt, &spec) {
			j.Spec, j.StoredRevision = unwire[api.JobSpec](c, spec), j.Revision
			if !yield(new(j)) {
				return
			}
		}
	}
}

// job returns a job that has not been removed, or fails with ErrNotFound.
func (c *conn) job(id int64) *core.Job {
	for job := range c.jobs(`WHERE id = ? AND NOT removed`, id) {
		return job
	}
	c.ok(ErrNotFound)
	return nil
}

// Job returns a job as it was last committed.
func (s *Store) Job(ctx context.Context, id int64) (job *core.Job, err error) {
	err = s.snapshot(ctx, func(c *conn) { job = c.job(id) })
	return job, err
}

// WriterJob is Job for the writer, which must not wait for a reader.
func (s *Store) WriterJob(id int64) (*core.Job, error) {
	job := s.writer.job(id)
	return job, s.writer.takeError()
}

// JobByKey returns the number of the job that was submitted with a key, or 0. It belongs to the writer.
func (s *Store) JobByKey(user, key string) (id int64, err error) {
	s.writer.query(`SELECT id FROM jobs WHERE request_key = ? AND request_key <> '' AND owner = ?`, key, user).first(&id)
	return id, s.writer.takeError()
}

// HasJobs says whether any job that has not been removed is in a project.
func (s *Store) HasJobs(ctx context.Context, project string) (has bool, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		has = c.query(`SELECT 1 FROM jobs WHERE project = ? AND NOT removed LIMIT 1`, project).first(new(int))
	})
	return has, err
}

// pageRows bounds what one snapshot reads, so that none holds a reader, or the log, for long.
const pageRows = 1024

// recentJobs is how many ended jobs count as recent.
const recentJobs = 20

// JobQuery selects the jobs that someone may see.
type JobQuery struct {
	// Unless Anyone is set, only jobs of User, of Projects, or that are shared with somebody are looked at.
	Anyone   bool
	User     string
	Projects []string
	// Wanted has the last word on each.
	Wanted func(*core.Job) bool
}

// mayBeSeen takes a query's arguments as ?1 to ?3.
const mayBeSeen = `(?1 OR owner = ?2 OR shared OR project IN (SELECT value FROM json_each(?3))) AND NOT removed`

func (c *conn) visibleJobs(q JobQuery, where string, args ...any) iter.Seq[*core.Job] {
	return c.jobs(`WHERE `+mayBeSeen+` AND `+where, append([]any{q.Anyone, q.User, c.json(q.Projects)}, args...)...)
}

// Jobs returns the selected jobs of a page after a number, in order, and where the next page begins, or 0. Unless all is
// set it has only those that have not ended.
func (s *Store) Jobs(ctx context.Context, q JobQuery, after int64, all bool) (jobs []*core.Job, next int64, err error) {
	where := `id > ?4 ORDER BY id LIMIT ?5`
	if !all {
		where = `ended_at = 0 AND ` + where
	}
	err = s.snapshot(ctx, func(c *conn) {
		if jobs = slices.Collect(c.visibleJobs(q, where, after, pageRows)); len(jobs) == pageRows {
			next = jobs[pageRows-1].ID
		}
	})
	return slices.DeleteFunc(jobs, func(job *core.Job) bool { return !q.Wanted(job) }), next, err
}

// RecentJobs returns the last few of the selected jobs to have ended, in order of their numbers.
func (s *Store) RecentJobs(ctx context.Context, q JobQuery) (jobs []*core.Job, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		for job := range c.visibleJobs(q, `ended_at > 0 ORDER BY ended_at DESC`) {
			if !q.Wanted(job) {
				continue
			}
			if jobs = append(jobs, job); len(jobs) == recentJobs {
				break
			}
		}
	})
	slices.SortFunc(jobs, func(a, b *core.Job) int { return cmp.Compare(a.ID, b.ID) })
	return jobs, err
}

// Environment returns the environment with a hash.
func (s *Store) Environment(ctx context.Context, hash string) (environment *api.Environment, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		var data []byte
		if !c.query(`SELECT environment FROM environments WHERE hash = ?`, hash).first(&data) {
			c.ok(ErrNotFound)
		}
		environment = unwire[api.Environment](c, data)
	})
	return environment, err
}

// ItemPage returns the page that holds a job's item at a position.
func (s *Store) ItemPage(ctx context.Context, job, position int64) (page Page, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		if !c.query(`SELECT first, last, size, blob, blob_start, data FROM items WHERE job = ? AND last >= ? ORDER BY last LIMIT 1`,
			job, position).first(&page.First, &page.Last, &page.Size, &page.Blob, &page.Start, &page.Data) {
			c.ok(ErrNotFound)
		}
	})
	return page, err
}
