package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"

	"google.golang.org/protobuf/proto"
)

// conn is a connection with its prepared statements. Its first error sticks: later statements do nothing,
// and transaction returns it. So code within a transaction reads as a list of statements.
type conn struct {
	sql        *sql.Conn
	statements map[string]*sql.Stmt
	err        error
}

func newConn(db *sql.DB) (*conn, error) {
	opened, err := db.Conn(context.Background())
	if err != nil {
		return nil, err
	}
	return &conn{sql: opened, statements: map[string]*sql.Stmt{}}, nil
}

func (c *conn) close() error {
	var errs []error
	for _, statement := range c.statements {
		errs = append(errs, statement.Close())
	}
	return errors.Join(append(errs, c.sql.Close())...)
}

// transaction commits what work does, unless a statement fails.
func (c *conn) transaction(begin string, work func(*conn)) error {
	c.exec(begin)
	work(c)
	c.exec("COMMIT")
	err := c.takeError()
	if err != nil {
		c.exec("ROLLBACK") // fails harmlessly if SQLite has already rolled back
		c.err = nil
	}
	return err
}

func (c *conn) takeError() error {
	err := c.err
	c.err = nil
	return err
}

// ok keeps the first error, and says whether there is none yet.
func (c *conn) ok(err error) bool {
	if c.err == nil {
		c.err = err
	}
	return c.err == nil
}

func (c *conn) prepare(query string) *sql.Stmt {
	statement := c.statements[query]
	if statement == nil && c.err == nil {
		var err error
		if statement, err = c.sql.PrepareContext(context.Background(), query); c.ok(err) {
			c.statements[query] = statement
		}
	}
	return statement
}

// exec runs a statement and returns how many rows it changed.
func (c *conn) exec(query string, args ...any) (changed int64) {
	if statement := c.prepare(query); c.err == nil {
		if result, err := statement.Exec(args...); c.ok(err) {
			changed, err = result.RowsAffected()
			c.ok(err)
		}
	}
	return changed
}

// query returns a sequence that scans each row into the destinations in turn.
func (c *conn) query(query string, args ...any) result { return result{c, query, args} }

type result struct {
	conn  *conn
	query string
	args  []any
}

// each yields once for each row, with the row's number from 1, after scanning it into columns.
func (r result) each(columns ...any) iter.Seq[int] {
	return func(yield func(int) bool) {
		c := r.conn
		statement := c.prepare(r.query)
		if c.err != nil {
			return
		}
		rows, err := statement.Query(r.args...)
		if !c.ok(err) {
			return
		}
		defer rows.Close()
		for n := 1; rows.Next(); n++ {
			if !c.ok(rows.Scan(columns...)) || !yield(n) {
				return
			}
		}
		c.ok(rows.Err())
	}
}

// first scans the first row, and says whether there is one.
func (r result) first(columns ...any) bool {
	for range r.each(columns...) {
		return true
	}
	return false
}

func (c *conn) wire(message proto.Message) []byte {
	data, err := proto.Marshal(message)
	c.ok(err)
	return data
}

func (c *conn) json(value any) string {
	data, err := json.Marshal(value)
	c.ok(err)
	return string(data)
}

// unwire decodes a column that holds a protocol buffer.
func unwire[M any, P interface {
	*M
	proto.Message
}](c *conn, data []byte) P {
	message := P(new(M))
	c.ok(proto.Unmarshal(data, message))
	return message
}
