package home

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// These are fcntl locks, since the kernel will say which process holds one. A file of process ids could
// be stale, and name some other process.

// ErrLocked means that another process holds a folder.
var ErrLocked = errors.New("already running")

// Lock creates a private folder and takes it for this process, until the file is closed or the process
// ends. It waits up to patience for another holder.
func Lock(dir string, patience time.Duration) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
		}
		if time.Now().After(deadline) {
			pid, _ := Holder(dir)
			return nil, errors.Join(fmt.Errorf("%w, as process %d", ErrLocked, pid), file.Close())
		}
	}
}

// Holder returns the other process that holds a folder, if any. Its id is 0 if it is in another pid
// namespace. A process must not ask about a folder that it holds: that would release it.
func Holder(dir string) (pid int, held bool) {
	file, err := os.Open(filepath.Join(dir, "lock"))
	if err != nil {
		return 0, false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil || lock.Type == unix.F_UNLCK {
		return 0, false
	}
	return int(lock.Pid), true
}
