// Package archive writes tasks' files as tar streams, and reads them back into a folder. Whoever calls it acts with the
// rights of the files' owner, and nothing in a stream can lead out of the folder.
package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// Write adds files, folders and links, which are named as seen from dir. Each file is taken as long as it was when opened, and one that then shrinks is an error.
func Write(to io.Writer, dir string, names []string) error {
	w := tar.NewWriter(to)
	for _, name := range names {
		if err := add(w, filepath.Join(dir, name), name); err != nil {
			return fmt.Errorf("%s: %w", name, cmp.Or(errors.Unwrap(err), err))
		}
	}
	return w.Flush() // its end needs no mark
}

func add(w *tar.Writer, file, name string) error {
	if target, err := os.Readlink(file); err == nil {
		return w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target})
	}
	// The open file is what is described, so one that is replaced meanwhile is still whole.
	contents, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer contents.Close()
	info, err := contents.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755})
	case !info.Mode().IsRegular():
		return nil
	}
	if err := w.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(1e9)}); err != nil {
		return err
	}
	_, err = io.CopyN(w, contents, info.Size())
	return err
}

// Each calls visit with the header and the contents of all in a stream that has a name within its folder.
func Each(from io.Reader, visit func(*tar.Header, io.Reader) error) error {
	for r := tar.NewReader(from); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// A sparse file could make a small stream vast.
		_, sparse := header.PAXRecords["GNU.sparse.size"]
		if _, newer := header.PAXRecords["GNU.sparse.realsize"]; sparse || newer || header.Typeflag == tar.TypeGNUSparse || !filepath.IsLocal(header.Name) {
			continue
		}
		if err := visit(header, r); err != nil {
			return err
		}
	}
}

// Extract writes a stream into a folder, over what is there, and counts its files and their bytes. rename, if set,
// gives each another name, or none to leave it out.
func Extract(from io.Reader, dir string, rename func(string) string) (files, bytes int64, err error) {
	var root *os.Root
	sizes := map[string]int64{} // a later file replaces one of the same name
	err = Each(from, func(header *tar.Header, contents io.Reader) (err error) {
		name := path.Clean(header.Name)
		if rename != nil {
			name = rename(name)
		}
		if name == "" {
			return nil
		}
		if root == nil {
			if err = os.MkdirAll(dir, 0o777); err == nil { //nolint:gosec // the umask decides
				root, err = os.OpenRoot(dir)
			}
		}
		if err == nil && header.Typeflag != tar.TypeDir {
			bytes, sizes[name] = bytes-sizes[name]+header.Size, header.Size
		}
		return cmp.Or(err, place(root, name, header, contents))
	})
	if root != nil {
		_ = root.Close() // it is only a folder
	}
	return int64(len(sizes)), bytes, err
}

func place(root *os.Root, name string, header *tar.Header, contents io.Reader) error {
	if root == nil {
		return nil
	} else if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o777)
	}
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if header.Typeflag == tar.TypeSymlink {
		return root.Symlink(header.Linkname, name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode).Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return cmp.Or(err, file.Close(), root.Chtimes(name, header.ModTime, header.ModTime))
}
