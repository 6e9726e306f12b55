// Package scratch makes and removes the folders that shares have on a node. An agent that is root does this
// among files that users control, so a share's folder stays the agent's, and only its parts are the user's:
// a user can replace neither, and the agent never follows a path through a part that it has given away.
package scratch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/skep/skep/internal/process"
)

// Space is where one agent keeps its shares' folders. Others may use the same place.
type Space struct {
	Dir string
	// prefix begins the names of this agent's.
	prefix string
}

// Open makes the place if it is missing. If it is shared with other accounts, they must be able to reach it,
// and unable to swap it or anything in it.
func Open(dir, prefix string, shared bool) (*Space, error) {
	if err := os.MkdirAll(dir, 0o711); err != nil { //nolint:gosec // other accounts pass through it
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	for above := dir; shared; above = filepath.Dir(above) {
		info, err := os.Lstat(above)
		switch {
		case err != nil:
			return nil, err
		case !mine(info) || info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0:
			return nil, fmt.Errorf("others could replace what is in %s; it must be root's, and either sticky or writable by root alone", above)
		case info.Mode()&0o001 == 0:
			return nil, fmt.Errorf("other accounts cannot enter %s", above)
		}
		shared = above != filepath.Dir(above)
	}
	return &Space{dir, prefix + "-"}, nil
}

func owner(info fs.FileInfo) (uid, gid uint32) {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stat.Uid, stat.Gid
}

func mine(info fs.FileInfo) bool {
	uid, _ := owner(info)
	return int(uid) == os.Geteuid()
}

// Free returns the bytes that users may still write.
func (s *Space) Free() int64 {
	free, _ := process.Disk(s.Dir)
	return free
}

// Make makes a share's folder, under a name that nobody can have prepared.
func (s *Space) Make() (string, error) {
	folder, err := os.MkdirTemp(s.Dir, s.prefix)
	if err != nil {
		return "", err
	}
	return folder, os.Chmod(folder, 0o711) //nolint:gosec // its parts are private
}

// List returns the folders that this agent, or an earlier run of it, has made.
func (s *Space) List() (folders []string) {
	entries, _ := os.ReadDir(s.Dir) // what cannot be listed cannot be removed
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), s.prefix) {
			folders = append(folders, filepath.Join(s.Dir, entry.Name()))
		}
	}
	return folders
}

// Give hands a part of a share's folder, which only the agent can enter so far, to a user. The part itself
// goes last, so the user can change nothing while this walks it.
func Give(part string, uid, gid uint32) error {
	if int(uid) == os.Geteuid() {
		return nil
	}
	err := filepath.WalkDir(part, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == part {
			return err
		}
		return os.Lchown(path, int(uid), int(gid)) //nolint:gosec // nobody else can enter it yet
	})
	if err != nil {
		return err
	}
	return os.Lchown(part, int(uid), int(gid))
}

// Remove removes a share's folder. Each part is emptied with its owner's rights, so whatever a task has
// linked or moved into it, nothing goes that the task could not have removed.
func Remove(folder string) (err error) {
	// If the folder has gone, anyone may have made another under its name.
	if info, err := os.Lstat(folder); err != nil || !info.IsDir() || !mine(info) {
		return nil //nolint:nilerr // there is nothing of ours
	}
	parts, err := os.ReadDir(folder)
	for _, entry := range parts {
		err = errors.Join(err, removePart(filepath.Join(folder, entry.Name())))
	}
	return errors.Join(err, os.Remove(folder))
}

func removePart(part string) error {
	info, err := os.Lstat(part)
	if err != nil || os.Remove(part) == nil {
		return err
	}
	if uid, gid := owner(info); mine(info) {
		err = Empty(part)
	} else {
		err = process.WithFileRights(uid, gid, func() error { return Empty(part) })
	}
	return errors.Join(err, os.Remove(part))
}

// Empty removes what is in a folder, even folders that a task has made read-only.
func Empty(dir string) error {
	_ = os.Chmod(dir, 0o700) //nolint:gosec // a folder; the removal says if this failed
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	names, err := os.ReadDir(dir)
	for _, entry := range names {
		if root.RemoveAll(entry.Name()) == nil {
			continue
		}
		_ = fs.WalkDir(root.FS(), entry.Name(), func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // as above
			}
			return nil
		})
		err = errors.Join(err, root.RemoveAll(entry.Name()))
	}
	return err
}
