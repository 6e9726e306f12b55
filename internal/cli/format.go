package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// printable keeps users' text from acting on a terminal, or from breaking a table.
func printable(text string) string {
	text = strings.ReplaceAll(text, "\t", " ")
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return text
	}
	return strconv.QuoteToGraphic(text)
}

// fit shortens text to a number of characters.
func fit(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:max(width-1, 0)]) + "…"
	}
	return text
}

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

func addJSONFlag(command *cobra.Command, to *bool) {
	command.Flags().BoolVar(to, "json", false, "print JSON")
}

func newEncoder(out io.Writer) *json.Encoder {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder
}

func printJSON(value any) error {
	encoder := newEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// jsonList streams an array, with a line for each element.
type jsonList struct {
	out     *bufio.Writer
	element strings.Builder
	count   int
}

func newJSONList(out *bufio.Writer) *jsonList { return &jsonList{out: out} }

func (l *jsonList) add(value any) error {
	l.element.Reset()
	if err := newEncoder(&l.element).Encode(value); err != nil {
		return err
	}
	before := ",\n  "
	if l.count++; l.count == 1 {
		before = "[\n  "
	}
	_, err := l.out.WriteString(before + strings.TrimSuffix(l.element.String(), "\n"))
	return err
}

// end leaves its error to the writer's Flush.
func (l *jsonList) end() {
	closing := "\n]\n"
	if l.count == 0 {
		closing = "[]\n"
	}
	_, _ = l.out.WriteString(closing)
}

// orNull makes a zero value null in JSON.
func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

// merged overlays maps, and is never null in JSON.
func merged[V any](all ...map[string]V) map[string]V {
	result := map[string]V{}
	for _, m := range all {
		maps.Copy(result, m)
	}
	return result
}

type resourcesJSON struct {
	CPUs      float64          `json:"cpus"`
	Mem       int64            `json:"mem"`
	GPUs      float64          `json:"gpus"`
	Disk      int64            `json:"disk"`
	Resources map[string]int64 `json:"resources"`
}

func newResourcesJSON(r *api.Resources) resourcesJSON {
	return resourcesJSON{float64(r.GetMilliCpus()) / 1000, r.GetMemory(), float64(r.GetMilliGpus()) / 1000, r.GetDisk(), merged(r.GetNamed())}
}

func showResources(r *api.Resources) string {
	var parts []string
	for _, entry := range spec.Entries(r.ProtoReflect()) {
		if bytes := map[string]int64{"mem": r.GetMemory(), "disk": r.GetDisk()}[entry.Key]; bytes > 0 {
			parts = append(parts, entry.Key+": "+spec.FormatSize(bytes))
		} else {
			parts = append(parts, spec.Lines(spec.Mapping{entry})...)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), none)
}

func jsonTime(at int64) *time.Time {
	if at == 0 {
		return nil
	}
	return new(time.Unix(0, at).UTC().Truncate(time.Microsecond))
}

func seconds(ns int64) float64 { return time.Duration(ns).Round(time.Microsecond).Seconds() }

// none stands in a table for a value that there is not.
const none = "-"

func showDuration(ns int64) string {
	if ns <= 0 {
		return none
	}
	return spec.FormatDuration(max(time.Duration(ns), time.Millisecond))
}

func showSize(bytes int64) string {
	if bytes == 0 {
		return none
	}
	return spec.FormatSize(bytes)
}

func showTime(at int64) string {
	if at == 0 {
		return none
	}
	return time.Unix(0, at).Format(time.DateTime)
}

// since is the time from one moment to another or, if that is zero, to now.
func since(from, to int64) int64 {
	if from == 0 {
		return 0
	} else if to == 0 {
		to = time.Now().UnixNano()
	}
	return to - from
}
