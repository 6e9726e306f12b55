package spec

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// script is a --shell line. No value is ever pasted into it: each placeholder becomes a reference to a
// variable, quoted to suit the place where it stands.
type script struct {
	template
	// places has an entry for each of the template's values.
	places []place
	text   string
}

// place is the kind of quoting around a placeholder.
type place int

const (
	nowhere place = iota // a comment, or somewhere else that the shell expands nothing
	bare
	inDouble
	inSingle
	inDollarSingle
	inHereDocument
	inArithmetic
)

const variablePrefix = "SKEP_VALUE_"

func reference(i int) string { return "${" + variablePrefix + strconv.Itoa(i) + "}" }

// stand returns word, which must be fit to stand bare, as it has to be written at a place.
func (p place) stand(word string) string {
	switch p {
	case inSingle:
		return "'" + word + "'"
	case inDollarSingle:
		return "'" + word + "$'"
	default:
		return word
	}
}

func (t *Tasks) parseScript(line string) (*script, error) {
	parsed, err := t.parse(line)
	if err != nil {
		return nil, err
	}
	s := &script{template: parsed, places: make([]place, len(parsed.values)), text: line}
	if len(s.values) == 0 {
		return s, nil
	}
	if err := s.locate(s.join(reference), t.untrusted()); err != nil {
		return nil, fmt.Errorf("--shell: %w", err)
	}
	s.text = s.join(func(i int) string {
		if p := s.places[i]; p == bare || p == inSingle || p == inDollarSingle {
			return p.stand(`"` + reference(i) + `"`)
		}
		return reference(i)
	})
	return s, nil
}

func (s *script) join(hole func(int) string) string {
	var joined strings.Builder
	for i := range s.values {
		joined.WriteString(s.texts[i] + hole(i))
	}
	return joined.String() + s.texts[len(s.values)]
}

// locate parses the line, with a plain reference for each placeholder, and notes where each stands.
func (s *script) locate(marked string, fromFile bool) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(marked), "")
	if parseErr, ok := errors.AsType[syntax.ParseError](err); ok {
		return errors.New(parseErr.Text) // its column would count the references
	} else if err != nil {
		return err
	}
	var path []syntax.Node
	syntax.Walk(file, func(node syntax.Node) bool {
		if node == nil {
			path = path[:len(path)-1]
			return true
		}
		path = append(path, node)
		switch node := node.(type) {
		case *syntax.ParamExp:
			if node.Param != nil {
				s.mark("${"+node.Param.Value+"}", placeOf(path))
			}
		case *syntax.SglQuoted:
			if node.Dollar {
				s.mark(node.Value, inDollarSingle)
			} else {
				s.mark(node.Value, inSingle)
			}
		case *syntax.Lit:
			if strings.Contains(node.Value, "${"+variablePrefix) {
				err = errors.New("a placeholder cannot be filled in a here-document whose end marker is quoted")
			}
		case *syntax.CallExpr:
			if fromFile && runsItem(node) {
				err = errors.New("an item from a file would be run as code by eval or an inner shell; pass it as an argument, as in sh -c 'cat \"$1\"' _ {}")
			}
		}
		return true
	})
	return err
}

func (s *script) mark(text string, p place) {
	for i := range s.places {
		if strings.Contains(text, reference(i)) {
			s.places[i] = p
		}
	}
}

// placeOf classifies the last node of a path from the root.
func placeOf(path []syntax.Node) place {
	found := bare
	for i := len(path) - 2; i >= 0; i-- {
		child := path[i+1]
		switch node := path[i].(type) {
		case *syntax.CmdSubst, *syntax.ProcSubst:
			return found
		case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
			return inArithmetic
		case *syntax.BinaryTest:
			if slices.Contains([]syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}, node.Op) {
				return inArithmetic
			}
		case *syntax.ParamExp:
			if child == node.Index || node.Slice != nil {
				return inArithmetic
			}
		case *syntax.Assign:
			if child == node.Index {
				return inArithmetic
			}
		case *syntax.DblQuoted:
			found = inDouble
		case *syntax.Redirect:
			if child == node.Hdoc {
				return inHereDocument
			}
		}
	}
	return found
}

// runsItem says whether a call hands a placeholder to something that parses it again.
func runsItem(call *syntax.CallExpr) bool {
	words := make([]string, len(call.Args))
	for i, word := range call.Args {
		var printed strings.Builder
		_ = syntax.NewPrinter().Print(&printed, word) // a Builder takes every write
		words[i] = printed.String()
	}
	holdsItem := func(word string) bool { return strings.Contains(word, variablePrefix) }
	if len(words) > 0 && words[0] == "eval" {
		return slices.ContainsFunc(words, holdsItem)
	}
	return slices.ContainsFunc(shellScripts(words), func(i int) bool { return holdsItem(words[i]) })
}

// value returns what is passed for a placeholder. In arithmetic bash would evaluate a variable's contents,
// commands and all, and would take a leading zero for octal.
func (s *script) value(i int, item Item) (string, error) {
	text := s.values[i](item)
	if s.places[i] != inArithmetic {
		return text, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return text, fmt.Errorf("%q is not a whole number, and its placeholder stands in shell arithmetic", text)
	}
	return strconv.FormatInt(number, 10), nil
}

func (s *script) variables(item Item) ([]string, error) {
	variables := make([]string, len(s.values))
	for i := range s.values {
		text, err := s.value(i, item)
		if err != nil {
			return nil, err
		}
		variables[i] = variablePrefix + strconv.Itoa(i) + "=" + text
	}
	return variables, nil
}

func (s *script) show(item Item) string {
	return s.join(func(i int) string {
		text, _ := s.value(i, item) // Fill returns its error
		switch s.places[i] {
		case inDouble:
			return strings.NewReplacer(`\`, `\\`, "$", `\$`, "`", "\\`", `"`, `\"`).Replace(text)
		case inHereDocument:
			return strings.NewReplacer(`\`, `\\`, "$", `\$`, "`", "\\`").Replace(text)
		case inSingle:
			return strings.ReplaceAll(text, "'", `'\''`)
		default:
			return s.places[i].stand(quote(text))
		}
	})
}
