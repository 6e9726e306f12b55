package spec

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/skep/skep/api"
)

// value gives a placeholder's text for an item.
type value func(Item) string

// template is text with holes: texts[0], values[0], texts[1], ... texts[n].
type template struct {
	texts  []string
	values []value
}

func (t template) fill(item Item) string {
	if len(t.values) == 0 {
		return t.texts[0]
	}
	var filled strings.Builder
	for i, value := range t.values {
		filled.WriteString(t.texts[i])
		filled.WriteString(value(item))
	}
	filled.WriteString(t.texts[len(t.values)])
	return filled.String()
}

// braces yields the place of the opening brace, and the name, of everything in text that might be a
// placeholder. That leaves out ${HOME}, \{word} and {{word}}.
func braces(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		open := -1
		for i := range len(text) {
			switch {
			case text[i] == '{':
				open = i
			case text[i] == '}' && open >= 0:
				before, after := text[max(open-1, 0):open], text[i+1:min(i+2, len(text))]
				passes := before == "$" || before == `\` || before == "{" && after == "}"
				if !passes && !yield(open, text[open+1:i]) {
					return
				}
				open = -1
			}
		}
	}
}

// parse finds the placeholders in text.
func (t *Tasks) parse(text string) (template, error) {
	var parsed template
	done := 0
	for open, name := range braces(text) {
		value, err := t.placeholder(name)
		if err != nil {
			return template{}, err
		}
		if value != nil {
			parsed.texts, parsed.values = append(parsed.texts, text[done:open]), append(parsed.values, value)
			done = open + len(name) + len("{}")
		}
	}
	parsed.texts = append(parsed.texts, text[done:])
	return parsed, nil
}

// placeholder returns what {name} stands for, or nil if it is just text.
func (t *Tasks) placeholder(name string) (value, error) {
	if port, ok := strings.CutPrefix(name, "port."); ok && isWord(port) {
		return t.portNumber(port)
	}
	if text, ok := t.parameters[name]; ok {
		return func(Item) string { return text }, nil
	}
	if !t.hasItems || t.fed {
		if len(t.parameters) > 0 && isWord(name) {
			return nil, fmt.Errorf("{%s} names no parameter. If it is not meant as a placeholder, write { %[1]s }", name)
		}
		return nil, nil
	}
	if column := findColumn(t.Columns, name); column >= 0 {
		return func(item Item) string { return item.Values[column] }, nil
	}
	switch name {
	case "":
		return func(item Item) string { return item.Text }, nil
	case "#":
		return func(item Item) string { return strconv.FormatInt(item.Index, 10) }, nil
	case "/":
		return func(item Item) string { return path.Base(item.Text) }, nil
	case "//":
		return func(item Item) string { return path.Dir(item.Text) }, nil
	case ".":
		return func(item Item) string { return stem(item.Text) }, nil
	case "/.":
		return func(item Item) string { return stem(path.Base(item.Text)) }, nil
	}
	if t.Columns != nil && isWord(name) {
		return nil, fmt.Errorf("{%s} names no column; there are {%s}. If it is not meant as a placeholder, write { %s }",
			name, strings.Join(t.Columns, "}, {"), name)
	}
	return nil, nil
}

func (t *Tasks) portNumber(name string) (value, error) {
	i := slices.IndexFunc(t.ports, func(port *api.Port) bool { return port.GetName() == name })
	if i < 0 {
		return nil, fmt.Errorf("{port.%s} names no port; ask for one with --port %[1]s, or `ports: [%[1]s]`", name)
	}
	return func(item Item) string {
		if i >= len(item.Ports) {
			return "0" // as in a dry run
		}
		return strconv.Itoa(int(item.Ports[i]))
	}, nil
}

// untrusted says whether values may come from somebody other than whoever wrote the command.
func (t *Tasks) untrusted() bool { return t.Width > 0 || len(t.parameters) > 0 }

// stem cuts a path's extension off. The dot that begins a hidden file's name starts none.
func stem(file string) string {
	if extension := path.Ext(file); extension != path.Base(file) {
		return strings.TrimSuffix(file, extension)
	}
	return file
}

// findColumn ignores letter case, unless that would leave a choice.
func findColumn(columns []string, name string) int {
	if name == "" {
		return -1
	}
	if exact := slices.Index(columns, name); exact >= 0 {
		return exact
	}
	like := func(column string) bool { return strings.EqualFold(column, name) }
	first := slices.IndexFunc(columns, like)
	if first >= 0 && slices.ContainsFunc(columns[first+1:], like) {
		return -1
	}
	return first
}

// isWord tells a mistyped column from the braces of awk, regular expressions and JSON.
func isWord(name string) bool {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && (i == 0 || !unicode.IsDigit(r) && r != '-') {
			return false
		}
	}
	return name != ""
}
