package agent

import (
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/scratch"
)

// removals joins two removals of one folder, since the last sweep may overtake another.
var removals singleflight.Group

// removeFolder removes a share's folder unless it is to be kept, which it says.
func removeFolder(folder string) bool {
	if folder == "" {
		return false
	}
	kept, err, _ := removals.Do(folder, func() (any, error) { return scratch.Dispose(folder) })
	if err != nil {
		slog.Warn("cannot remove a share's folder", "error", err)
	}
	return kept == true
}

// dispose is removeFolder for a running agent, whose server hears of one that is kept.
func (a *agent) dispose(folder string) {
	if removeFolder(folder) {
		a.reviewKept()
	}
}

// reviewKept removes the folders whose time is over, or that are the oldest of too many. It may be called from any goroutine.
func (a *agent) reviewKept() {
	a.reviewing.Lock()
	defer a.reviewing.Unlock()
	kept := slices.DeleteFunc(a.scratch.Kept(), func(k scratch.Kept) bool { return k.Until.Before(time.Now()) && !removeFolder(k.Folder) })
	slices.SortStableFunc(kept, func(a, b scratch.Kept) int { return b.Until.Compare(a.Until) })
	for ; len(kept) > api.MaxFolders; kept = kept[:len(kept)-1] {
		_ = scratch.Remove(kept[len(kept)-1].Folder) // the next review tries again
	}
	a.post(func() {
		if !slices.Equal(kept, a.kept) {
			a.kept, a.keptTold = kept, false
			a.send(&api.Report{Heartbeat: a.holdings()})
		}
	})
}

// untoldFolders returns those that are kept, unless this stream has had them.
func (a *agent) untoldFolders() *api.Folders {
	if a.keptTold {
		return nil
	}
	a.keptTold = true
	told := &api.Folders{}
	for _, kept := range a.kept {
		told.Folders = append(told.Folders, &api.Folder{Job: kept.Job, Path: kept.Path, LeftNs: int64(time.Until(kept.Until))})
	}
	return told
}
