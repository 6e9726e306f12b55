// Package blob keeps bulk bytes, which would bloat the store and stall its writer. A blob is written once
// and never changed. What it holds, and whether it is still needed, is the store's to know.
package blob

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// Folder is a blob store in a folder.
type Folder struct {
	dir string
}

// Open creates the folder if need be.
func Open(dir string) (*Folder, error) {
	return &Folder{dir}, os.MkdirAll(dir, 0o700)
}

// Put writes parts, one after another, as a new blob and returns its name. The blob is on disk by then.
func (f *Folder) Put(parts [][]byte) (name string, err error) {
	name = rand.Text() + ".blob"
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	for _, part := range parts {
		if _, err = file.Write(part); err != nil {
			break
		}
	}
	if err = errors.Join(err, file.Sync(), file.Close(), f.sync()); err != nil {
		return "", errors.Join(err, f.Delete(name))
	}
	return name, nil
}

// sync makes a new file's name survive a power loss.
func (f *Folder) sync() error {
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Read returns size bytes of a blob.
func (f *Folder) Read(name string, start, size int64) ([]byte, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, size)
	if _, err := file.ReadAt(data, start); err != nil {
		return nil, fmt.Errorf("reading %s: %w", file.Name(), err)
	}
	return data, nil
}

// Delete removes a blob, if it exists.
func (f *Folder) Delete(name string) error {
	if err := os.Remove(f.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// List returns the names of all blobs. Other files in the folder are none of its business.
func (f *Folder) List() ([]string, error) {
	entries, err := os.ReadDir(f.dir)
	isBlob := regexp.MustCompile(`^[A-Z2-7]{26,}\.blob$`)
	var names []string
	for _, entry := range entries {
		if isBlob.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name) }
