package store

import (
	"context"
	"strings"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/policy"
)

// Definition is one version of what a standing job runs. One without a Job is deleted.
type Definition struct {
	Key       policy.Key
	Number    int64
	Source    string
	Job       []byte
	Manifests []FileID
}

func (c *conn) putStanding(commit *Commit) {
	for _, s := range commit.Standing {
		if key := s.Key(); s.Gone {
			c.exec(`DELETE FROM standing WHERE kind = ? AND name = ?`, key.Kind, key.Name)
			c.exec(`DELETE FROM definitions WHERE kind = ? AND name = ?`, key.Kind, key.Name)
		} else {
			c.exec(`INSERT INTO standing VALUES (?, ?, ?, ?) ON CONFLICT (kind, name) DO UPDATE SET declaration = excluded.declaration, course = excluded.course`,
				key.Kind, key.Name, c.wire(s.Declaration), c.wire(s.Course))
		}
	}
	for _, d := range commit.Definitions {
		c.exec(`DELETE FROM definitions WHERE kind = ? AND name = ? AND number = ?`, d.Key.Kind, d.Key.Name, d.Number)
		var manifests strings.Builder
		for _, id := range d.Manifests {
			manifests.WriteString(string(id) + " ")
		}
		if d.Job != nil {
			c.exec(`INSERT INTO definitions SELECT kind, name, ?, ?, ?, ? FROM standing WHERE kind = ? AND name = ?`, d.Number, manifests.String(), d.Source, d.Job, d.Key.Kind, d.Key.Name)
		}
	}
}

func (c *conn) standing() (all []*core.Standing) {
	var declaration, course []byte
	for range c.query(`SELECT declaration, course FROM standing ORDER BY kind, name`).each(&declaration, &course) {
		all = append(all, &core.Standing{Declaration: unwire[api.Declaration](c, declaration), Course: unwire[api.Course](c, course)})
	}
	return all
}

// Definition returns the job and the source of one.
func (s *Store) Definition(ctx context.Context, key policy.Key, number int64) (job *api.SubmitRequest, source string, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		var data []byte
		if !c.query(`SELECT source, job FROM definitions WHERE kind = ? AND name = ? AND number = ?`, key.Kind, key.Name, number).first(&source, &data) {
			c.ok(ErrNotFound)
		}
		job = unwire[api.SubmitRequest](c, data)
	})
	return job, source, err
}

// definedManifests returns those that definitions ship.
func (c *conn) definedManifests() (ids []FileID) {
	var manifests string
	for range c.query(`SELECT DISTINCT manifests FROM definitions WHERE manifests <> ''`).each(&manifests) {
		for id := range strings.FieldsSeq(manifests) {
			ids = append(ids, FileID(id))
		}
	}
	return ids
}
