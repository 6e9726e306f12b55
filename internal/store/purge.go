package store

import (
	"context"
)

// Purge deletes a removed job's rows over as many commits as it takes, so that none of them is long.
type Purge struct {
	Job int64
	// Done is set by the commit that deletes the job itself.
	Done bool
	// Blobs is then the blobs that the job used. Other jobs may use them too.
	Blobs []string
}

// purgeRows is how many rows of a table one step deletes.
const purgeRows = 4096

func (c *conn) purge(purge *Purge) {
	for _, table := range []struct{ name, key string }{
		{"attempts", "job, position, number"},
		{"chunks", "rowid"},
		{"items", "rowid"},
		{"results", "rowid"},
		{"printed", "id"},
		{"job_files", "job, file"},
	} {
		if c.exec(`DELETE FROM `+table.name+` WHERE (`+table.key+`) IN (SELECT `+table.key+` FROM `+table.name+` WHERE job = ? LIMIT ?)`,
			purge.Job, purgeRows) == purgeRows {
			return
		}
	}
	var name, environment string
	for range c.query(`DELETE FROM blobs WHERE job = ? RETURNING name`, purge.Job).each(&name) {
		purge.Blobs = append(purge.Blobs, name)
	}
	c.query(`DELETE FROM jobs WHERE id = ? RETURNING environment`, purge.Job).first(&environment)
	c.exec(`DELETE FROM environments WHERE hash = ? AND NOT EXISTS (SELECT 1 FROM jobs WHERE environment = ?)`, environment, environment)
	c.exec(`UPDATE cluster SET purged_job = ? WHERE purged_job < ?`, purge.Job, purge.Job)
	purge.Done = true
}

// Purgeable returns a job that was removed and has ended, or 0.
func (s *Store) Purgeable(ctx context.Context) (job int64, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		c.query(`SELECT id FROM jobs INDEXED BY jobs_removed WHERE removed AND ended_at <> 0 LIMIT 1`).first(&job)
	})
	return job, err
}

// BlobUsed says whether any job or file has bytes in a blob.
func (s *Store) BlobUsed(ctx context.Context, name string) (used bool, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		used = c.query(`SELECT 1 FROM blobs WHERE name = ? UNION ALL SELECT 1 FROM files WHERE blob = ? LIMIT 1`, name, name).first(new(int))
	})
	return used, err
}
