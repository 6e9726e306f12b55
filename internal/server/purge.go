package server

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/skep/skep/internal/store"
)

// purge deletes removed jobs and unused files in the background, after any of the given blobs that a crash left unused.
func (s *Server) purge(ctx context.Context, blobs []string) {
	for _, blob := range blobs {
		s.discard(ctx, blob)
	}
	// Files are first collected after a removal or an hour, since clients' claims did not survive the start.
	hourly := time.NewTicker(claimLife)
	defer hourly.Stop()
	for err := s.purgeRemoved(ctx); ; err = errors.Join(s.purgeRemoved(ctx), s.collectFiles(ctx)) {
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot delete what is no longer needed", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.purgeable:
		case <-hourly.C:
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
