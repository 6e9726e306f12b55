package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// ResultPrefix begins the names of the columns that `skep tasks --csv` adds to the items. They are no
// part of an item when the table is submitted again, unless the command names them.
const ResultPrefix = "skep_"

// ReadTable returns a table's columns and its values, row after row. command is the text in which
// placeholders stand: the columns that it names tell the header from a title, and the separator from
// punctuation. If limit is positive, only that many rows are taken.
func ReadTable(r io.Reader, command string, limit int64) (columns, values []string, err error) {
	var whole strings.Builder
	if _, err := io.Copy(&whole, io.LimitReader(decode(r), MaxListBytes+1)); err != nil {
		return nil, nil, err
	}
	text := strings.TrimLeft(whole.String(), byteOrderMark)
	if len(text) > MaxListBytes {
		return nil, nil, errListTooLarge
	}
	if hasNUL(text) {
		return nil, nil, errors.New("it holds NUL bytes, so it is not a table in plain text; save it as CSV in UTF-8")
	}
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	var named []string
	for _, name := range braces(command) {
		named = append(named, name)
	}
	shape, err := findLayout(text, named)
	if err != nil {
		return nil, nil, err
	}
	return shape.read(text, named, limit)
}

// layout is one way of reading a table, with the evidence for it.
type layout struct {
	separator rune
	// header is the line of the header, and width its number of cells.
	header, width int
	// named counts the header's cells that the command names, and ragged the rows that do not fit it.
	named, ragged int
	// guess is set if nothing shows that the lines above the header are a title.
	guess bool
}

// sampleRows is how far into a table its layout is judged.
const sampleRows = 50

func findLayout(text string, named []string) (layout, error) {
	var layouts []layout
	separators := ",\t;|"
	if hint, ok := strings.CutPrefix(text, "sep="); ok && hint != "" && strings.Contains(separators, hint[:1]) {
		separators = hint[:1] // Excel's way of naming it, in a line that then reads as a padded title
	}
	for _, separator := range separators {
		if l, ok := judge(text, separator, named); ok {
			layouts = append(layouts, l)
		}
	}
	if len(layouts) == 0 {
		return layout{}, errors.New("it is empty")
	}
	better := func(a, b layout) int {
		return cmp.Or(cmp.Compare(b.named, a.named), cmp.Compare(b.tier(), a.tier()), cmp.Compare(a.ragged, b.ragged))
	}
	slices.SortStableFunc(layouts, better)
	best := layouts[0]
	switch {
	case best.guess:
		return layout{}, fmt.Errorf("the header could be line %d under a title, with %q as the separator, or the one cell above it; "+
			"name a column in the command, as in {NAME}", best.header, best.separator)
	case len(layouts) > 1 && best.width > 1 && better(best, layouts[1]) == 0:
		return layout{}, fmt.Errorf("both %q and %q could be its separator; name a column in the command, or quote the cells", best.separator, layouts[1].separator)
	}
	return best, nil
}

// tier ranks a table of several columns above one that may be, and that above a single column.
func (l layout) tier() int {
	switch {
	case l.width == 1:
		return 0
	case l.guess:
		return 1
	}
	return 2
}

// sampleRow is a row as it looks with some separator.
type sampleRow struct {
	line int
	// cells counts all, width those up to the last that is filled, and named those that the command names.
	cells, width, filled, named int
}

func readSample(text string, separator rune, named []string) (sample []sampleRow) {
	for rows := newRows(text, separator); len(sample) < sampleRows; {
		cells, line, err := rows.next()
		if err != nil {
			break
		}
		row := sampleRow{line: line, cells: len(cells), width: len(trimEmpty(cells))}
		for _, cell := range cells {
			if cell = strings.TrimSpace(cell); cell != "" {
				row.filled++
				if slices.ContainsFunc(named, func(name string) bool { return strings.EqualFold(name, cell) }) {
					row.named++
				}
			}
		}
		sample = append(sample, row)
	}
	return sample
}

// judge finds the header that a separator would give: the first row with the most named columns, or
// else the first with several cells filled, since a title fills only one.
func judge(text string, separator rune, named []string) (layout, bool) {
	sample := readSample(text, separator, named)
	if len(sample) == 0 {
		return layout{}, false
	}
	header, guess := 0, false
	for i, row := range sample {
		if row.named > sample[header].named {
			header = i
		}
	}
	first := slices.IndexFunc(sample, func(row sampleRow) bool { return row.filled > 1 })
	if sample[header].named == 0 && first > 0 && !slices.ContainsFunc(sample[first:], func(row sampleRow) bool { return row.cells == 1 }) {
		// What is above may also be the header of one column whose values hold the separator, unless it
		// is padded to the table's width or set off by an empty row.
		above := sample[first-1]
		header, guess = first, above.cells == 1 && above.line+1 == sample[first].line
	}
	found := layout{separator: separator, header: sample[header].line, width: sample[header].width, named: sample[header].named, guess: guess}
	for _, row := range sample[header:] {
		if row.width > found.width {
			found.ragged++
		}
	}
	return found, true
}

func (l layout) read(text string, named []string, limit int64) (columns, values []string, err error) {
	rows := newRows(text, l.separator)
	var kept []int
	var items list
	for limit <= 0 || items.items < limit {
		cells, line, err := rows.next()
		switch {
		case errors.Is(err, io.EOF):
			return columns, items.values, nil
		case err != nil:
			return nil, nil, err
		case line < l.header:
			continue
		case line == l.header:
			if columns, kept, err = readHeader(cells[:l.width], named); err != nil {
				return nil, nil, fmt.Errorf("line %d: %w", line, err)
			}
			continue
		case len(cells) < l.width || len(trimEmpty(cells)) > l.width:
			return nil, nil, fmt.Errorf("line %d has %s where the header on line %d has %d, taking %q as the separator; quote any cell that holds it",
				line, Count(int64(len(cells)), "cell"), l.header, l.width, l.separator)
		}
		for i, cell := range kept {
			cells[i] = unescapeCell(cells[cell])
		}
		if err := items.add(line, cells[:len(kept)]...); err != nil {
			return nil, nil, err
		}
	}
	return columns, items.values, nil
}

// readHeader returns the names and places of the columns that make up an item.
func readHeader(cells, named []string) (columns []string, kept []int, err error) {
	for i, cell := range cells {
		name := unescapeCell(strings.TrimSpace(cell))
		if name == "" || strings.HasPrefix(name, ResultPrefix) && !slices.Contains(named, name) {
			continue
		}
		if slices.Contains(columns, name) {
			return nil, nil, fmt.Errorf("two columns are named %q", name)
		}
		columns, kept = append(columns, name), append(kept, i)
	}
	if len(columns) == 0 {
		return nil, nil, errors.New("the header names no column")
	}
	return columns, kept, nil
}
