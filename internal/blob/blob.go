// Package blob keeps bulk bytes, which would bloat the store and stall its writer. A blob is written once
// and never changed. What it holds, and whether it is still needed, is the store's to know.
package blob

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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

// Put has write fill a new blob, and returns its name. The blob is on disk by then.
func (f *Folder) Put(write func(io.Writer) error) (name string, err error) {
	name = rand.Text() + ".blob"
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	if err = write(buffer); err == nil {
		err = errors.Join(buffer.Flush(), file.Sync(), f.sync())
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		_ = f.Delete(name) // failing that, it is found at the next start
		return "", err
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

// Open opens a blob for reading.
func (f *Folder) Open(name string) (*os.File, error) { return os.Open(f.path(name)) }

// Read returns size bytes of a blob.
func (f *Folder) Read(name string, start, size int64) ([]byte, error) {
	file, err := f.Open(name)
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
