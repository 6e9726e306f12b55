package spec

import (
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// rows reads the rows of a table that are not empty.
type rows struct {
	*csv.Reader
	text string
}

func newRows(text string, separator rune) rows {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord = separator, -1, true
	reader.TrimLeadingSpace = separator != '\t' // it would take empty cells for space
	return rows{reader, text}
}

func (r rows) next() (cells []string, line int, err error) {
	for {
		start := r.InputOffset()
		cells, err = r.Read()
		parseErr, _ := errors.AsType[*csv.ParseError](err)
		switch {
		case parseErr != nil && errors.Is(err, csv.ErrBareQuote):
			// A quote within a cell, as in 5" disk, can only be text. One that opens a cell and is never
			// closed stays an error, because reading on would swallow rows.
			lazy := newRows(r.text[start:r.InputOffset()], r.Comma)
			lazy.LazyQuotes = true
			cells, err = lazy.Read()
			return trimBare(cells, lazy.text), parseErr.StartLine, err
		case parseErr != nil:
			return nil, 0, fmt.Errorf("line %d has a quoted cell that is not closed, or has text after its closing quote", parseErr.StartLine)
		case err != nil:
			return nil, 0, err
		}
		if len(trimEmpty(cells)) > 0 {
			line, _ = r.FieldPos(0)
			return trimBare(cells, r.text[start:r.InputOffset()]), line, nil
		}
	}
}

func trimEmpty(cells []string) []string {
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// trimBare takes the spaces off the cells of a row that are not quoted in its source.
func trimBare(cells []string, source string) []string {
	for i, cell := range cells {
		if trimmed := strings.TrimSpace(cell); trimmed != cell && !strings.Contains(strings.ReplaceAll(source, "\r\n", "\n"), quoteCell(cell)) {
			cells[i] = trimmed
		}
	}
	return cells
}

func quoteCell(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

// FormatRow writes a line of CSV that ReadTable reads back as it was. A cell that a spreadsheet would take
// for a formula gets the apostrophe that spreadsheets use to say otherwise. encoding/csv would leave
// trailing spaces unquoted.
func FormatRow(cells []string) string {
	written := make([]string, len(cells))
	for i, cell := range cells {
		if looksLikeFormula(cell) {
			cell = "'" + cell
		}
		if strings.ContainsAny(cell, "\",;\t|\r\n") || strings.TrimSpace(cell) != cell {
			cell = quoteCell(cell)
		}
		written[i] = cell
	}
	return strings.Join(written, ",") + "\n"
}

func unescapeCell(text string) string {
	if strings.HasPrefix(text, "'") && looksLikeFormula(text) {
		return text[1:]
	}
	return text
}

func looksLikeFormula(text string) bool {
	text = strings.TrimLeft(text, "'")
	if text == "" || !strings.ContainsAny(text[:1], "=+-@\t\r") {
		return false
	}
	_, notNumber := strconv.ParseFloat(text, 64)
	return notNumber != nil
}
