package store

import (
	"context"
)

// File is an uploaded file. Its bytes are always in a blob.
type File struct {
	Hash string
	Extent
}

// Use is a job's reference to a file.
type Use struct {
	Job  int64
	Hash string
	// Manifest is set if the job also uses every file that this one lists.
	Manifest bool
}

func (c *conn) putFiles(commit *Commit) {
	for _, hash := range commit.Forgotten {
		c.exec(`DELETE FROM files WHERE hash = ?`, hash)
	}
	for _, file := range commit.Files {
		c.exec(`INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`, file.Hash, file.Size, file.Blob, file.Start)
	}
	for _, use := range commit.Uses {
		c.exec(`INSERT INTO job_files VALUES (?, ?, ?) ON CONFLICT (job, hash) DO UPDATE SET manifest = manifest OR excluded.manifest`, use.Job, use.Hash, use.Manifest)
	}
}

// Files looks files up, and returns those that are stored and the hashes of the others.
func (s *Store) Files(ctx context.Context, hashes []string) (found []File, missing []string, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		for _, hash := range hashes {
			file := File{Hash: hash}
			if c.query(`SELECT size, blob, blob_start FROM files WHERE hash = ?`, hash).first(&file.Size, &file.Blob, &file.Start) {
				found = append(found, file)
			} else {
				missing = append(missing, hash)
			}
		}
	})
	return found, missing, err
}

// Uses says whether a job refers to a file directly.
func (s *Store) Uses(ctx context.Context, job int64, hash string) (uses bool, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		uses = c.query(`SELECT 1 FROM job_files WHERE job = ? AND hash = ?`, job, hash).first(new(int))
	})
	return uses, err
}

// Manifests returns the hashes of a job's manifests or, for job 0, of every job's.
func (s *Store) Manifests(ctx context.Context, job int64) (hashes []string, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		rows := c.query(`SELECT hash FROM job_files INDEXED BY job_files_manifests WHERE job = ? AND manifest`, job)
		if job == 0 {
			rows = c.query(`SELECT DISTINCT hash FROM job_files INDEXED BY job_files_manifests WHERE manifest`)
		}
		var hash string
		for range rows.each(&hash) {
			hashes = append(hashes, hash)
		}
	})
	return hashes, err
}

// UnusedFiles returns a page of the files, after a hash, that no job refers to directly.
func (s *Store) UnusedFiles(ctx context.Context, after string) (files []File, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		var file File
		for range c.query(`SELECT hash, blob FROM files WHERE hash > ? AND NOT EXISTS (SELECT 1 FROM job_files WHERE job_files.hash = files.hash)
			ORDER BY hash LIMIT ?`, after, pageRows).each(&file.Hash, &file.Blob) {
			files = append(files, file)
		}
	})
	return files, err
}
