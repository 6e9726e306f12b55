package server

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"
)

// inbox passes things from the loop, which must not wait, to handlers that may. One that is added twice before it is
// handled is handled once.
type inbox[T comparable] struct {
	mu     sync.Mutex
	things map[T]bool
	ready  chan struct{}
}

func (b *inbox[T]) add(thing T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	put(&b.things, thing, true)
	offer(b.ready, struct{}{})
}

// serve handles many at a time, so that they share commits. One that fails is for the loop to add again.
func (b *inbox[T]) serve(ctx context.Context, handle func(context.Context, T) error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.ready:
		}
		b.mu.Lock()
		things := b.things
		b.things = nil
		b.mu.Unlock()
		var group errgroup.Group
		group.SetLimit(64)
		for thing := range things {
			group.Go(func() error { return handle(ctx, thing) })
		}
		if err := group.Wait(); err != nil && ctx.Err() == nil {
			slog.Warn("work in the background failed", "error", err)
		}
	}
}
