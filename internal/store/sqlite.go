package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// sqliteFile is the embedded engine. Whoever has it open leads.
type sqliteFile struct {
	path string
	db   *sql.DB
	lock *os.File
	// commits belongs to the writer.
	commits int
}

func openSQLite(path string) (f *sqliteFile, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("the store %s: %w", path, err)
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	createPrivate(path)
	f = &sqliteFile{}
	if f.path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	if f.lock, err = lock(f.path + ".lock"); err != nil {
		return nil, err
	}
	// synchronous=FULL syncs the log at every commit; on macOS only fullfsync reaches the disk.
	pragmas := url.Values{"_pragma": {"busy_timeout(" + lockWaitMs + ")", "synchronous(FULL)", "fullfsync(1)", "journal_size_limit(67108864)", "wal_autocheckpoint(8000)"}}
	f.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: f.path, RawQuery: pragmas.Encode()}).String())
	return f, err
}

// createPrivate comes before SQLite, which would let others read a file that holds environments. A file that
// exists is not opened, because closing it would drop the locks that this process has on it.
func createPrivate(path string) {
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	}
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
			return nil, errors.Join(errors.New("another server is already using it"), file.Close())
		}
	}
}

func (f *sqliteFile) String() string         { return f.path }
func (*sqliteFile) Leads() bool              { return true }
func (*sqliteFile) Deposed() <-chan struct{} { return nil }
func (f *sqliteFile) witness() string        { return f.path + ".made" }
func (f *sqliteFile) close() error           { return errors.Join(f.db.Close(), f.lock.Close()) }

func (*sqliteFile) tables() string {
	return `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`
}

func (f *sqliteFile) connect() (session, error) {
	opened, err := f.db.Conn(context.Background())
	if err != nil {
		return nil, sqliteError(err)
	}
	return &sqliteSession{opened, map[string]*sql.Stmt{}}, nil
}

// claim sets the pragmas that are kept in the file, which a store of a newer format is thus spared.
func (f *sqliteFile) claim() (session, error) {
	s, err := f.connect()
	if err != nil {
		return nil, err
	}
	c := &conn{session: s}
	if info, err := os.Stat(f.path); c.ok(err) && info.Size() == 0 {
		c.exec(`PRAGMA auto_vacuum = INCREMENTAL`)
	}
	// Where SQLite cannot use a log it does not fail, but answers with the mode that it keeps.
	var mode string
	if c.query(`PRAGMA journal_mode = WAL`).first(&mode) && mode != "wal" {
		c.ok(errors.New("its file system does not support SQLite's write-ahead log; put the store on a local disk"))
	}
	if c.err != nil {
		return nil, errors.Join(c.err, s.close())
	}
	return s, nil
}

func (f *sqliteFile) beforeMigration(writer *conn, format int) {
	kept := fmt.Sprintf("%s.format-%d", f.path, format)
	_ = os.Remove(kept) // left by a migration that failed
	createPrivate(kept)
	writer.exec(`VACUUM INTO ?`, kept)
}

// sqliteSession is a connection with its prepared statements.
type sqliteSession struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
}

func (s *sqliteSession) prepare(query string) (statement *sql.Stmt, err error) {
	if statement = s.statements[query]; statement == nil {
		if statement, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.statements[query] = statement
		}
	}
	return statement, err
}

func (s *sqliteSession) exec(query string, args []any) error {
	statement, err := s.prepare(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	return sqliteError(err)
}

func (s *sqliteSession) query(query string, args, columns []any, row func() bool) error {
	statement, err := s.prepare(query)
	if err != nil {
		return sqliteError(err)
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return sqliteError(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil || !row() {
			return err
		}
	}
	return sqliteError(rows.Err())
}

func (s *sqliteSession) begin(writes bool) error {
	if writes {
		return s.exec("BEGIN IMMEDIATE", nil)
	}
	return s.exec("BEGIN", nil)
}

func (*sqliteSession) sync() error { return nil }

// rollback fails harmlessly if SQLite has already rolled back.
func (s *sqliteSession) rollback() { _ = s.exec("ROLLBACK", nil) }

func (s *sqliteSession) close() error {
	var errs []error
	for _, statement := range s.statements {
		errs = append(errs, statement.Close())
	}
	return errors.Join(append(errs, s.conn.Close())...)
}

func sqliteError(err error) error {
	if err == nil {
		return nil
	}
	failure, ok := errors.AsType[*sqlite.Error](err)
	switch {
	case !ok:
		return err
	case failure.Code()&0xff == sqlite3.SQLITE_CORRUPT || failure.Code() == sqlite3.SQLITE_NOTADB:
		return fmt.Errorf("%w (%w)", ErrDamaged, err)
	case failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_SHMSIZE:
		return fmt.Errorf("%w: %w", err, unix.ENOSPC)
	}
	return err
}

// IsFull says whether an error means that the disk is.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (f *sqliteFile) Size() int64 {
	if info, err := os.Stat(f.path); err == nil {
		return info.Size()
	}
	return 0
}

func (f *sqliteFile) verify(ctx context.Context) error {
	var verdict string
	err := sqliteError(f.db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&verdict))
	if err == nil && verdict != "ok" {
		err = fmt.Errorf("%w (%q)", ErrDamaged, verdict)
	}
	return err
}

func (f *sqliteFile) remedy() string {
	return fmt.Sprintf("Move %s* to another folder, and run `skep restore FILE` with a backup, or leave that out to begin anew", f.path)
}

// afterImport has nothing to do, since SQLite numbers rows on from the highest by itself.
func (*sqliteFile) afterImport(*conn) {}

// checkpointEvery is how many commits pass between checkpoints.
const checkpointEvery = 256

// afterCommit has an idle reader copy the log into the database, so that the writer is not held up by that. A log that is
// never at rest starts over only at the writer's own checkpoint, which then has little left to copy.
func (f *sqliteFile) afterCommit(readers chan *conn) {
	if f.commits++; f.commits%checkpointEvery != 0 {
		return
	}
	select {
	case reader := <-readers:
		go func() {
			_, _ = f.db.Exec("PRAGMA wal_checkpoint(PASSIVE)") // the log is whole, and a lasting fault fails a commit
			readers <- reader
		}()
	default:
	}
}

// lockWaitMs is how long a statement waits for a lock, and truncateWaitMs how long the log's truncation does.
const lockWaitMs, truncateWaitMs = "10000", "100"

func (*sqliteFile) shrink(writer *conn) error {
	for range writer.query(`PRAGMA incremental_vacuum(2048)`).each() {
		continue // each row is a page
	}
	// Truncating waits for every reader of the log, and a backup reads for long. The writer must not stand still for that.
	writer.exec(`PRAGMA busy_timeout = ` + truncateWaitMs)
	writer.exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
	err := writer.takeError()
	writer.exec(`PRAGMA busy_timeout = ` + lockWaitMs)
	return errors.Join(err, writer.takeError())
}
