package server

import (
	"context"
	"sync"
	"time"

	"github.com/skep/skep/internal/core"
)

// watchers wakes handlers when a job's change has been committed. They then read the store, so a slow one
// queues nothing and delays nobody.
type watchers struct {
	mu    sync.Mutex
	byJob map[int64]map[watcher]bool
}

// watcher follows one job.
type watcher struct {
	// changed holds a signal if the job has changed since the watcher last waited.
	changed chan struct{}
	began   time.Time
}

// add must be called before the first read, so that no change falls between the two.
func (w *watchers) add(job int64) (added watcher, remove func()) {
	added = watcher{make(chan struct{}, 1), time.Now()}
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
			case waiting.changed <- struct{}{}:
			default:
			}
		}
	}
}

// next returns after the next change.
func (w watcher) next(ctx context.Context) error {
	select {
	case <-w.changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// wait is next for a reader whose look is costly. A job that changes all the time is looked at less often the
// longer it is watched, down to ten times a second, which delays any news by at most a hundredth.
func (w watcher) wait(ctx context.Context) error {
	earliest := time.Now().Add(min(time.Since(w.began)/100, 100*time.Millisecond))
	if err := w.next(ctx); err != nil {
		return err
	}
	if pause := time.Until(earliest); pause > time.Millisecond {
		time.Sleep(pause)
	}
	return nil
}
