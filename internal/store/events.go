package store

import (
	"context"
	"slices"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/policy"
)

func (c *conn) putEvents(commit *Commit) {
	for events := range slices.Chunk(commit.Happenings, pageRows) {
		last := events[len(events)-1]
		c.exec(`INSERT INTO events VALUES (?, ?, ?)`, last.GetSequence(), last.GetAt(), c.wire(&api.Happenings{Events: events}))
	}
	if through := commit.ExpiredEvents; through != 0 {
		c.exec(`DELETE FROM events WHERE last <= ?`, through)
	}
	for _, delivery := range commit.Deliveries {
		c.exec(`INSERT INTO deliveries VALUES (?, ?) ON CONFLICT (webhook) DO UPDATE SET delivery = excluded.delivery`, delivery.GetWebhook(), c.wire(delivery))
	}
	for _, change := range commit.Declared {
		if key := policy.KeyOfChange(change); key.Kind == policy.KindWebhook && change.GetAfter() == nil {
			c.exec(`DELETE FROM deliveries WHERE webhook = ?`, key.Name)
		}
	}
}

// Events returns a page of the events after one.
func (s *Store) Events(ctx context.Context, after int64) (events []*api.Happening, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		var data []byte
		for range c.query(`SELECT events FROM events WHERE last > ? ORDER BY last`, after).each(&data) {
			if events = append(events, unwire[api.Happenings](c, data).GetEvents()...); len(events) >= pageRows {
				return
			}
		}
	})
	return slices.DeleteFunc(events, func(e *api.Happening) bool { return e.GetSequence() <= after }), err
}

// EventBefore returns the sequence of the last event that is kept and was told before a time, or 0.
func (s *Store) EventBefore(ctx context.Context, at int64) (sequence int64, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		// Times rise with sequences, so this is a binary search, and they need no index.
		var low, high, last, toldAt int64
		for c.query(`SELECT coalesce(max(last), 0) FROM events`).first(&high); low < high; {
			middle := (low + high + 1) / 2
			if c.query(`SELECT last, told_at FROM events WHERE last >= ? ORDER BY last LIMIT 1`, middle).first(&last, &toldAt) && toldAt < at {
				low, sequence = last, last
			} else {
				high = middle - 1
			}
		}
	})
	return sequence, err
}

// ExpiredEvents returns how far one commit should delete the events from before a time, or 0. The latest always stay, since
// the sequence goes on from them.
func (s *Store) ExpiredEvents(ctx context.Context, before int64) (through int64, err error) {
	err = s.snapshot(ctx, func(c *conn) {
		c.query(`SELECT coalesce(max(last), 0) FROM (SELECT last, told_at FROM events WHERE last < (SELECT max(last) FROM events) ORDER BY last LIMIT ?) AS oldest
			WHERE told_at < ?`, purgeRows, before).first(&through)
	})
	return through, err
}

// Deliveries returns how far each webhook has got.
func (s *Store) Deliveries(ctx context.Context) (deliveries map[string]*api.Delivery, err error) {
	deliveries = map[string]*api.Delivery{}
	err = s.snapshot(ctx, func(c *conn) {
		var data []byte
		var last int64
		c.query(`SELECT coalesce(max(last), 0) FROM events`).first(&last)
		for range c.query(`SELECT delivery FROM deliveries`).each(&data) {
			d := unwire[api.Delivery](c, data)
			deliveries[d.GetWebhook()], d.Behind = d, last-d.GetAfter()
		}
	})
	return deliveries, err
}
