package cli

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/skep/skep/internal/show"
)

// table prints rows in columns. A column only ever widens, so any number of rows can stream through.
type table struct {
	out    *bufio.Writer
	rows   [][]string
	widths []int
}

func newTable(out *bufio.Writer, headings ...string) *table {
	t := &table{out: out}
	if len(headings) > 0 {
		t.add(headings...)
	}
	return t
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell))
	}
	if t.rows = append(t.rows, cells); len(t.rows) == 1000 {
		t.write()
	}
}

func (t *table) write() {
	var line []byte
	for _, cells := range t.rows {
		line = line[:0]
		for i, cell := range cells {
			line = fmt.Appendf(line, "%-*s", t.widths[i]+2, cell)
		}
		_, _ = t.out.WriteString(strings.TrimRight(string(line), " ") + "\n") // flush returns its error
	}
	t.rows = t.rows[:0]
}

func (t *table) flush() error {
	t.write()
	return t.out.Flush()
}

const none = show.None

// listing streams things to standard output, as a table or as JSON.
type listing[T any] struct {
	headings []string
	row      func(T) []string
	json     func(T) any
}

// print shows the pages that read gives to its argument.
func (l listing[T]) print(asJSON bool, read func(page func([]T) error) error) error {
	out := bufio.NewWriter(os.Stdout)
	list, rows := newJSONList(out), newTable(out, l.headings...)
	if err := read(func(page []T) error {
		for _, thing := range page {
			if !asJSON {
				rows.add(l.row(thing)...)
			} else if err := list.add(l.json(thing)); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if asJSON {
		list.end()
		return out.Flush()
	}
	return rows.flush()
}
