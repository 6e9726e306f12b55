package ship

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
)

// Copies is a folder of cached files for one share, whose account must not see the others in the cache. The
// folder stays the agent's, so the user can plant nothing in it. It is safe for concurrent use.
type Copies struct {
	cache *Cache
	dir   string
	uid   int

	mu   sync.Mutex
	pins map[string]int
}

// NewCopies makes the folder. The user's group may pass through it, and only the user can read a file.
func (c *Cache) NewCopies(dir string, uid, gid int) (*Copies, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	err := errors.Join(os.Chown(dir, -1, gid), os.Chmod(dir, 0o710)) //nolint:gosec // a folder
	return c.Copies(dir, uid), err
}

// Copies takes over a folder that NewCopies made.
func (c *Cache) Copies(dir string, uid int) *Copies {
	return &Copies{cache: c, dir: dir, uid: uid, pins: map[string]int{}}
}

// Get is as Cache.Get. A call must have returned before the next is made.
func (c *Copies) Get(ctx context.Context, share int64, hashes []string) (unpin func(), err error) {
	c.pin(hashes, 1)
	unpin = sync.OnceFunc(func() { c.pin(hashes, -1) })
	release, err := c.cache.Get(ctx, share, hashes)
	defer release()
	if err != nil {
		return unpin, err
	}
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return unpin, err
	}
	defer root.Close()
	for _, hash := range hashes {
		if _, err := root.Lstat(hash); err == nil {
			continue
		}
		// It gets its name last, so that the next agent does not take a part for the whole.
		const partial = ".new"
		_ = root.Remove(partial) // there is one only after a failure
		if err := errors.Join(c.cache.Copy(hash, root, partial, 0o400), root.Lchown(partial, c.uid, -1)); err != nil {
			return unpin, err
		}
		if err := root.Rename(partial, hash); err != nil {
			return unpin, err
		}
	}
	return unpin, nil
}

func (c *Copies) pin(hashes []string, change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hash := range hashes {
		if c.pins[hash] += change; c.pins[hash] == 0 {
			delete(c.pins, hash)
			_ = os.Remove(filepath.Join(c.dir, hash)) // failing that, it goes with the folder
		}
	}
}
