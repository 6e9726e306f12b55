package store

import (
	"cmp"
	"math"
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
)

// Extent is where some bulk bytes are: in Data, or else in a blob.
type Extent struct {
	Size  int64
	Blob  string
	Start int64
	Data  []byte
}

// Page is the stored values of the listed items from First to Last.
type Page struct {
	First, Last int64
	Extent
}

// Commit is one transaction: what the core changed, and what is stored beside that.
type Commit struct {
	*core.Changes
	// Environments holds, by hash, those of the new jobs.
	Environments map[string][]byte
	// Items holds new pages, by job.
	Items map[int64][]Page
	// Extents says where the bytes of each of the core's chunks are.
	Extents map[*api.Chunk]Extent
	Admin
	// Files were uploaded, Uses are jobs' new references to files, and Forgotten files have none.
	Files     []File
	Uses      []Use
	Forgotten []FileID
	// Purges are carried one step further.
	Purges      []*Purge
	Drops       []*Drop
	Rotations   []*Rotation
	Definitions []Definition
	Deliveries  []*api.Delivery
	// ExpiredEvents, if set, is the last of those that are deleted.
	ExpiredEvents int64
}

// Commit returns when everything is on disk. If there is nothing to store, but there are orders, it makes sure
// that this server still leads.
func (s *Store) Commit(commit *Commit) error {
	if !commit.Durable() && commit.empty() && commit.ExpiredEvents == 0 &&
		len(commit.Rotations)+len(commit.Deliveries)+len(commit.Purges)+len(commit.Drops)+len(commit.Files)+len(commit.Uses)+len(commit.Forgotten) == 0 {
		if !s.Leads() || slices.ContainsFunc(commit.Mail, func(m core.Mail) bool { return len(m.Orders.GetOrders()) > 0 || m.Orders.GetShutdownAt() != 0 }) {
			s.writer.sync()
		}
		return s.writer.takeError()
	}
	defer s.afterCommit(s.readers)
	err := s.writer.transaction(true, func(c *conn) {
		c.putAdmin(&commit.Admin)
		for _, user := range commit.Users {
			c.exec(`UPDATE users SET stored = ? WHERE name = ?`, user.Stored, user.Name)
		}
		for _, meter := range commit.Meters {
			c.exec(`INSERT INTO meters VALUES (?, ?, ?, ?) ON CONFLICT (project, owner) DO UPDATE SET usage = excluded.usage, read_at = excluded.read_at`,
				meter.Project, meter.User, meter.Usage, meter.At)
		}
		for i := range commit.Bookings {
			c.putBooking(&commit.Bookings[i])
		}
		if commit.BookedAt != 0 {
			c.exec(`UPDATE cluster SET booked_at = ?`, commit.BookedAt)
		}
		for _, node := range commit.Nodes {
			c.putNode(node)
		}
		for _, purge := range commit.Purges {
			c.purge(purge) // before the environments, one of which it may delete
		}
		for hash, environment := range commit.Environments {
			c.exec(`INSERT INTO environments VALUES (?, ?) ON CONFLICT DO NOTHING`, hash, environment)
		}
		for _, job := range commit.Jobs {
			c.putJob(job)
		}
		for _, job := range commit.Removed {
			c.exec(`UPDATE jobs SET removed = TRUE WHERE id > ? AND id <= ?`, job.ID, job.Last)
		}
		if commit.Brakes != nil {
			c.exec(`UPDATE cluster SET brakes = ?`, c.wire(commit.Brakes))
		}
		for job, pages := range commit.Items {
			for _, page := range pages {
				c.exec(`INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)`, job, page.First, page.Last, page.Size, page.Blob, page.Start, page.Data)
				c.useBlob(job, page.Blob)
			}
		}
		slices.SortFunc(commit.Shares, byRow)
		for _, share := range commit.Shares {
			c.putShare(share)
		}
		for _, change := range commit.Waiting {
			c.putWaiting(change)
		}
		for _, tasks := range commit.Reopened {
			ended := isFailed
			if tasks.Succeeded {
				ended = `state IN (4, 5)`
			}
			c.exec(`UPDATE attempts SET state = ? WHERE job = ? AND position >= ? AND position < ? AND `+ended,
				int64(api.State_STATE_WAITING), tasks.Job, tasks.First, tasks.First+tasks.Count)
			c.reopenResults(tasks)
		}
		for _, attempt := range commit.Attempts {
			c.exec(`INSERT INTO attempts VALUES (?, ?, ?, ?, ?)
				ON CONFLICT (job, position, number) DO UPDATE SET state = excluded.state, attempt = excluded.attempt`,
				attempt.Job, attempt.Position, int64(attempt.GetNumber()), int64(attempt.State), c.wire(attempt.Attempt))
		}
		for _, chunk := range commit.Chunks {
			c.putChunk(chunk, commit.Extents[chunk.Chunk])
		}
		for _, result := range commit.Results {
			c.putResult(result, commit.Extents[result.Answers])
		}
		for _, printed := range commit.Printed {
			c.putPrinted(printed, commit.Extents[printed.Chunk])
		}
		for _, rotation := range commit.Rotations {
			c.rotate(rotation)
		}
		c.putStanding(commit)
		c.putEvents(commit)
		c.putArchives(commit)
		c.putFiles(commit)
	})
	return s.explain(err)
}

// isFailed must be spelled as in the index that serves it.
const isFailed = `state = 5`

func (c *conn) putNode(node *core.Node) {
	if node.Gone {
		c.exec(`DELETE FROM nodes WHERE name = ?`, node.Name)
		return
	}
	c.exec(`INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (name) DO UPDATE SET state = excluded.state, seen_at = excluded.seen_at, machine = excluded.machine, settings = excluded.settings,
		closure = excluded.closure`,
		node.Name, int64(node.State), node.SeenAt, c.wire(node.Machine), c.wire(node.Settings), c.wire(node.Closure))
}

// byRow orders shares so that each page is visited once. One that was lost and taken back is there twice, and its deletion
// must come first.
func byRow(a, b *core.Share) int {
	switch {
	case a.ID != b.ID || a.JobID != b.JobID || a.Gone == b.Gone:
		return cmp.Or(cmp.Compare(a.JobID, b.JobID), cmp.Compare(a.ID, b.ID))
	case a.Gone:
		return -1
	}
	return 1
}

func (c *conn) putShare(share *core.Share) {
	if share.Gone {
		c.exec(`DELETE FROM shares WHERE job = ? AND id = ?`, share.JobID, share.ID)
		return
	}
	first, last := int64(math.MaxInt64), int64(-1)
	for _, batch := range share.Batches {
		first, last = min(first, batch.First), max(last, batch.First+batch.Count-1)
	}
	c.exec(`INSERT INTO shares VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (job, id) DO UPDATE SET first = excluded.first, last = excluded.last, passage = excluded.passage, calls = excluded.calls, init_time = excluded.init_time, stopping = excluded.stopping,
		evicted = excluded.evicted, frozen_at = excluded.frozen_at, batches = excluded.batches`,
		share.JobID, share.ID, min(first, last+1), last, share.Node, c.json(&share.Slice), c.json(&share.Passage), share.Revision, int64(share.Calls), share.InitTime, share.Stopping, share.Evicted,
		share.FrozenAt, c.json(share.Batches))
}

func (c *conn) putWaiting(change core.WaitingChange) {
	if change.Waiting == nil {
		c.exec(`DELETE FROM waiting WHERE job = ? AND last = ?`, change.Job, change.Last)
		return
	}
	c.exec(`INSERT INTO waiting VALUES (?, ?, ?)`, change.Job, change.Last, c.json(change.Waiting))
}

func (c *conn) putChunk(chunk core.Chunk, extent Extent) {
	c.exec(`INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		chunk.Job, chunk.Position, int64(chunk.Attempt), int64(chunk.GetStream()), chunk.GetOffset()+extent.Size,
		extent.Size, extent.Blob, extent.Start, extent.Data)
	c.useBlob(chunk.Job, extent.Blob)
}

func (c *conn) useBlob(job int64, name string) {
	if name != "" {
		c.exec(`INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING`, job, name)
	}
}
