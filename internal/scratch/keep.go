package scratch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A folder in which tasks have left files outlasts its share for a while. All that this takes is in the folder, so any
// agent can go on with it: a note with the job and the time to keep it for, which is renamed once it is being kept.
const (
	watchedNote = "watched"
	keptNote    = "kept"
)

// The parts in which tasks write.
const (
	ShippedPart = "shipped"
	HomePart    = "home"
)

// Watch notes that all that is in a share's folder so far is the agent's doing.
func Watch(folder string, job int64, keep time.Duration) error {
	note, text := filepath.Join(folder, watchedNote), fmt.Appendln(nil, job, int64(keep))
	// A file's times come from a clock that ticks every few milliseconds, and the note must be later than any of those.
	var first time.Time
	for range 50 {
		if err := os.WriteFile(note, text, 0o600); err != nil {
			return err
		}
		if at := ChangedAt(note); first.IsZero() {
			first = at
		} else if at.After(first) {
			break
		} else {
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}

// ChangedAt returns when a file was made or last changed in any way, which unlike its time of writing cannot be set.
func ChangedAt(file string) time.Time {
	var stat unix.Stat_t
	if unix.Lstat(file, &stat) != nil {
		return time.Time{}
	}
	return time.Unix(stat.Ctim.Unix())
}

// Kept is a folder that outlasts its share.
type Kept struct {
	Folder string
	// Path is the part of it that its user is told of.
	Path  string
	Job   int64
	Until time.Time
}

func read(folder, name string) (kept Kept, ok bool) {
	info, err := os.Lstat(folder)
	if err != nil || !info.IsDir() || !mine(info) {
		return kept, false
	}
	note := filepath.Join(folder, name)
	text, _ := os.ReadFile(note) // without it, nothing is scanned
	var keep time.Duration
	_, err = fmt.Sscan(string(text), &kept.Job, &keep)
	if kept.Folder, kept.Path, kept.Until = folder, filepath.Join(folder, ShippedPart), ChangedAt(note).Add(keep); ChangedAt(kept.Path).IsZero() {
		kept.Path = filepath.Join(folder, HomePart)
	}
	return kept, err == nil
}

// Kept lists the folders that are being kept, even if their time is over.
func (s *Space) Kept() (all []Kept) {
	for _, folder := range s.List() {
		if kept, ok := read(folder, keptNote); ok {
			all = append(all, kept)
		}
	}
	return all
}

// Dispose removes the folder of a share that has ended, unless it is to be kept, which it says.
func Dispose(folder string) (keeps bool, err error) {
	if watched, ok := read(folder, watchedNote); ok && hasNew(watched.Path, ChangedAt(filepath.Join(folder, watchedNote))) {
		// That also sets the note's time.
		err = os.Rename(filepath.Join(folder, watchedNote), filepath.Join(folder, keptNote))
	}
	if kept, ok := read(folder, keptNote); ok && time.Now().Before(kept.Until) {
		return true, nil
	}
	return false, errors.Join(err, Remove(folder))
}

// hasNew passes over what programs leave for themselves, such as caches.
func hasNew(dir string, since time.Time) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error { // what cannot be read is not counted
		switch {
		case entry == nil:
		case strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__pycache__":
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type().IsRegular() && !ChangedAt(path).Before(since):
			found = true
			return fs.SkipAll
		}
		return nil
	})
	return found
}
