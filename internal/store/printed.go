package store

import (
	"context"

	"github.com/skep/skep/internal/core"
)

func (c *conn) putPrinted(printed core.Printed, extent Extent) {
	c.exec(`INSERT INTO printed (job, share, instance, stop, size, blob, blob_start, data) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		printed.Job, printed.Share, printed.Instance, printed.GetOffset()+extent.Size, extent.Size, extent.Blob, extent.Start, extent.Data)
	c.useBlob(printed.Job, extent.Blob)
}

// Printed is a chunk of a job's log. Its Stop is the place after it.
type Printed struct {
	Chunk
	Instance int64
}

// Printed returns the first few chunks of a job's log after a place.
func (s *Store) Printed(ctx context.Context, job, after int64) (chunks []Printed, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		var p Printed
		for range c.query(`SELECT id, instance, size, blob, blob_start, data FROM printed WHERE job = ? AND id > ? ORDER BY id LIMIT ?`,
			job, after, chunksPerPage).each(&p.Stop, &p.Instance, &p.Size, &p.Blob, &p.Start, &p.Data) {
			chunks = append(chunks, p)
		}
	})
	return chunks, err
}

// PrintedBefore returns a place after which a job's log has at least so many bytes, or all that it has.
func (s *Store) PrintedBefore(ctx context.Context, job, bytes int64) (place int64, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		var size int64
		for range c.query(`SELECT id - 1, size FROM printed WHERE job = ? ORDER BY id DESC`, job).each(&place, &size) {
			if bytes -= size; bytes <= 0 {
				return
			}
		}
	})
	return place, err
}

// Rotation deletes the start of a job's log, up to a place.
type Rotation struct {
	Job, Through int64
	// Counted is the bytes that were counted for that. Blobs is set by the commit; other jobs may use them too.
	Counted int64
	Blobs   []string
}

// Rotation returns one that frees at least so many bytes, or as many as one commit should.
func (s *Store) Rotation(ctx context.Context, job, bytes int64) (r *Rotation, err error) {
	r = &Rotation{Job: job}
	err = s.snapshot(ctx, func(c *conn) {
		var size int64
		for range c.query(`SELECT id, size FROM printed WHERE job = ? ORDER BY id LIMIT ?`, job, purgeRows).each(&r.Through, &size) {
			if r.Counted += size + core.RowBytes; r.Counted >= bytes {
				return
			}
		}
		// Chunks that a node sent twice were counted twice.
		if r.Counted == 0 {
			r.Counted = bytes
		}
	})
	return r, err
}

func (c *conn) rotate(r *Rotation) {
	var blob string
	for range c.query(`DELETE FROM printed WHERE job = ? AND id <= ? RETURNING blob`, r.Job, r.Through).each(&blob) {
		if blob != "" {
			r.Blobs = append(r.Blobs, blob)
		}
	}
	for _, blob := range r.Blobs {
		c.exec(`DELETE FROM blobs WHERE job = ?1 AND name = ?2 AND NOT EXISTS (SELECT 1 FROM printed WHERE blob = ?2 AND blob <> '' AND job = ?1)`, r.Job, blob)
	}
}
