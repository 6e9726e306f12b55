package spec

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decode honours a byte order mark. Without one, bytes pass unchanged, since a file name need not be text.
func decode(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// byteOrderMark also turns up within files that were joined or converted.
const byteOrderMark = "\ufeff"

// list gathers the values of items, within the limits.
type list struct {
	values       []string
	items, bytes int64
}

// add takes the item that was found on a line.
func (l *list) add(line int, values ...string) error {
	size, err := checkItem(values)
	if err != nil {
		return fmt.Errorf("line %d %w", line, err)
	}
	l.items++
	// A value also costs its framing in a request, which matters in a wide table of short ones.
	l.bytes += size + 2*int64(len(values))
	switch {
	case l.items > MaxListedItems:
		return errTooManyItems
	case l.bytes > MaxListBytes:
		return errListTooLarge
	}
	l.values = append(l.values, values...)
	return nil
}

var errListTooLarge = errors.New("a list may take at most 200 MiB; split it")

// ReadLines returns the lines that are not blank, exactly as they are. If limit is positive it stops
// reading after that many.
func ReadLines(r io.Reader, limit int64) ([]string, error) {
	lines := bufio.NewScanner(decode(r))
	lines.Buffer(nil, 2*MaxItemBytes)
	lines.Split(scanLine)
	var items list
	number := 1
	for ; (limit <= 0 || items.items < limit) && lines.Scan(); number++ {
		if line := strings.TrimLeft(lines.Text(), byteOrderMark); strings.TrimSpace(line) != "" {
			if err := items.add(number, line); err != nil {
				return nil, err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d %w", number, errItemTooLong)
	}
	return items.values, lines.Err()
}

// scanLine is bufio.ScanLines, except that a carriage return alone also ends a line.
func scanLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}
