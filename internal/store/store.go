// Package store keeps the cluster's state in SQL, as rows. It has one writer, which commits what the core
// changed, and readers that answer questions about history from snapshots. It decides nothing.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/pressly/goose/v3"
	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

//go:embed migrations/*.sql
var migrations embed.FS

// readers bounds the snapshots that are open at once.
const readers = 4

// Store is an open store. The methods that write, and those said to belong to the writer, must be called
// from one goroutine. The others are safe for concurrent use.
type Store struct {
	db      *sql.DB
	lock    *os.File
	writer  *conn
	readers chan *conn
	commits int
}

// Open opens the SQLite file at path, creating or migrating it as needed. It fails if another store has
// it open.
func Open(path string) (*Store, error) {
	s := &Store{readers: make(chan *conn, readers)}
	if err := s.open(path); err != nil {
		return nil, errors.Join(fmt.Errorf("the store %s: %w", path, err), s.Close())
	}
	return s, nil
}

func (s *Store) open(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// SQLite would let others read a file that it creates, and this one holds environments. A file that
	// exists is not opened, because closing it would drop the locks that this process has on it.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if s.lock, err = lock(path + ".lock"); err != nil {
		return err
	}
	// synchronous=FULL syncs the log at every commit; on macOS only fullfsync reaches the disk.
	pragmas := url.Values{"_pragma": {"busy_timeout(10000)", "auto_vacuum(INCREMENTAL)", "journal_mode(WAL)", "synchronous(FULL)", "fullfsync(1)", "journal_size_limit(67108864)", "wal_autocheckpoint(8000)"}}
	if s.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: pragmas.Encode()}).String()); err != nil {
		return err
	}
	if err := migrate(s.db); err != nil {
		return err
	}
	if s.writer, err = newConn(s.db); err != nil {
		return err
	}
	for range readers {
		reader, err := newConn(s.db)
		if err != nil {
			return err
		}
		s.readers <- reader
	}
	return nil
}

// lock waits a moment, since a server that was just killed may not yet have let go.
func lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return file, err
		}
		if time.Now().After(deadline) {
			return file, errors.New("another server is already using it")
		}
	}
}

func migrate(db *sql.DB) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(context.Background())
	if err != nil {
		return err
	}
	if stored > known {
		return fmt.Errorf("its format is version %d, and this skep knows only up to %d; use a newer skep", stored, known)
	}
	_, err = provider.Up(context.Background())
	return err
}

// Close closes the store, once the reads in progress have ended.
func (s *Store) Close() error {
	var errs []error
	if s.writer != nil {
		errs = append(errs, s.writer.close())
	}
	for s.db != nil && s.db.Stats().InUse > 0 {
		errs = append(errs, (<-s.readers).close())
	}
	close(s.readers)
	if s.db != nil {
		errs = append(errs, s.db.Close())
	}
	if s.lock != nil {
		errs = append(errs, s.lock.Close())
	}
	return errors.Join(errs...)
}

// ErrNotFound means that what was asked for is not stored.
var ErrNotFound = errors.New("not found")

// snapshot runs read on one state of the store.
func (s *Store) snapshot(ctx context.Context, read func(*conn)) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case reader, ok := <-s.readers:
		if !ok {
			return errors.New("the store is closed")
		}
		defer func() { s.readers <- reader }()
		return reader.transaction("BEGIN", read)
	}
}

// checkpointEvery is how many commits pass between checkpoints.
const checkpointEvery = 256

// checkpoint has an idle reader copy the log into the database, so that the writer is not held up by that. A log that is
// never at rest starts over only at the writer's own checkpoint, which then has little left to copy.
func (s *Store) checkpoint() {
	if s.commits++; s.commits%checkpointEvery != 0 {
		return
	}
	select {
	case reader := <-s.readers:
		go func() {
			reader.exec("PRAGMA wal_checkpoint(PASSIVE)")
			_ = reader.takeError() // the log is whole, and a lasting fault fails a commit
			s.readers <- reader
		}()
	default:
	}
}

// IsFull says whether an error means that the disk is.
func IsFull(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || ok && (failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_SHMSIZE)
}

// Shrink gives some of the pages that hold nothing back to the disk, and the log's. It belongs to the writer.
func (s *Store) Shrink() error {
	for range s.writer.query(`PRAGMA incremental_vacuum(2048)`).each() {
		continue // each row is a page
	}
	s.writer.exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
	return s.writer.takeError()
}
