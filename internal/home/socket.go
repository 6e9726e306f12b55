package home

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

// maxSocketPath is the shorter of the limits of Linux and macOS.
const maxSocketPath = 103

// Listen makes a private Unix socket, in place of any that a dead process left. Closing the listener
// leaves the file.
func Listen(path string) (*net.UnixListener, error) {
	if err := Remove(path); err != nil {
		return nil, err
	}
	listener, err := viaShortPath(path, func(address *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", address) })
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial connects to a Unix socket.
func Dial(path string) (net.Conn, error) {
	return viaShortPath(path, func(address *net.UnixAddr) (net.Conn, error) { return net.Dial("unix", address.Name) })
}

// viaShortPath reaches a socket whose path is too long through a descriptor of its folder.
func viaShortPath[T any](path string, use func(*net.UnixAddr) (T, error)) (none T, err error) {
	if len(path) > maxSocketPath {
		if runtime.GOOS != "linux" {
			return none, fmt.Errorf("%s is too long for a socket; set SKEP_HOME to a shorter path", path)
		}
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return none, err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}
