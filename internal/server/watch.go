package server

import (
	"context"
	"sync"

	"github.com/skep/skep/internal/core"
)

// watchers wakes handlers when a job's change has been committed. They then read the store, so a slow one
// queues nothing and delays nobody.
type watchers struct {
	mu    sync.Mutex
	byJob map[int64]map[watcher]bool
}

// watcher holds a signal if its job has changed since it last waited.
type watcher chan struct{}

// add must be called before the first read, so that no change falls between the two.
func (w *watchers) add(job int64) (added watcher, remove func()) {
	added = make(watcher, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byJob[job] == nil {
		put(&w.byJob, job, map[watcher]bool{})
	}
	w.byJob[job][added] = true
	return added, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.byJob[job], added); len(w.byJob[job]) == 0 {
			delete(w.byJob, job)
		}
	}
}

func (w *watchers) wake(jobs []*core.Job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, job := range jobs {
		for waiting := range w.byJob[job.ID] {
			select {
			case waiting <- struct{}{}:
			default:
			}
		}
	}
}

func (w watcher) wait(ctx context.Context) error {
	select {
	case <-w:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
