package server

import (
	"context"
	"log/slog"

	"github.com/skep/skep/internal/store"
)

// purge deletes removed jobs in the background, after any of the given blobs that a crash left unused.
func (s *Server) purge(ctx context.Context, blobs []string) {
	for _, blob := range blobs {
		s.discard(ctx, blob)
	}
	for {
		if err := s.purgeRemoved(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot purge a removed job", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.purgeable:
		}
	}
}

func (s *Server) purgeRemoved(ctx context.Context) error {
	for {
		job, err := s.store.Purgeable(ctx)
		if err != nil || job == 0 {
			return err
		}
		purge := &store.Purge{Job: job}
		for !purge.Done {
			if err := s.loop.do(ctx, func(step *step) error {
				step.commit.Purges = append(step.commit.Purges, purge)
				return nil
			}); err != nil {
				return err
			}
		}
		for _, blob := range purge.Blobs {
			s.discard(ctx, blob)
		}
	}
}
