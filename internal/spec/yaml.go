package spec

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
)

// readYAML returns the documents of a user's file that are not empty. They are syntax trees rather than values,
// so that 1e-3, 0.10 and 007 stay as they were written.
func readYAML(file string, stdin io.Reader, limit int64) (bodies []ast.Node, err error) {
	r, err := open(file, stdin)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	source, err := io.ReadAll(io.LimitReader(decode(r), limit+1))
	switch {
	case err != nil:
		return nil, withoutPath(err)
	case int64(len(source)) > limit:
		return nil, fmt.Errorf("it may take at most %s", FormatSize(limit))
	case slices.Contains(source, 0):
		return nil, errors.New("it holds NUL bytes; save it as UTF-8")
	}
	tree, err := parser.ParseBytes([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(source))), 0)
	if syntaxErr, ok := errors.AsType[yaml.Error](err); ok {
		return nil, fmt.Errorf("line %d: %s", syntaxErr.GetToken().Position.Line, syntaxErr.GetMessage())
	} else if err != nil {
		return nil, err
	}
	for _, document := range tree.Docs {
		if document.Body != nil {
			bodies = append(bodies, document.Body)
		}
	}
	if len(bodies) == 0 {
		return nil, errors.New("it is empty")
	}
	return bodies, nil
}

// lineError is an error that already names its line.
type lineError struct{ error }

// eachKey reads the entries of a mapping, and adds the place to an error.
func eachKey(mapping *ast.MappingNode, read func(key string, value ast.Node) error) error {
	seen := map[string]bool{}
	for _, entry := range mapping.Values {
		token := entry.Key.GetToken()
		key, err := normalKey(token.Value), errors.New("the key is given twice")
		if !seen[key] {
			seen[key], err = true, read(key, entry.Value)
		}
		if _, placed := errors.AsType[lineError](err); placed {
			return err
		} else if err != nil {
			return lineError{fmt.Errorf("line %d: %s: %w", token.Position.Line, token.Value, err)}
		}
	}
	return nil
}

// assignments returns a mapping as K=V.
func assignments(pairs *ast.MappingNode) ([]string, error) {
	var texts []string
	for _, pair := range pairs.Values {
		text, err := scalar(pair.Value)
		if err != nil {
			return nil, err
		}
		texts = append(texts, pair.Key.GetToken().Value+"="+text)
	}
	return texts, nil
}

// scalars returns the text of one value, or of each in a list.
func scalars(node ast.Node) ([]string, error) {
	nodes := []ast.Node{node}
	if list, ok := node.(*ast.SequenceNode); ok {
		nodes = list.Values
	}
	texts := make([]string, len(nodes))
	for i, node := range nodes {
		var err error
		if texts[i], err = scalar(node); err != nil {
			return nil, err
		}
	}
	return texts, nil
}

func scalar(node ast.Node) (string, error) {
	switch node := node.(type) {
	case *ast.LiteralNode:
		return node.Value.Value, nil
	case *ast.NullNode:
		return "", errors.New("a value is missing")
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		return node.GetToken().Value, nil
	case *ast.MappingNode:
		return "", errors.New(`want text; a placeholder that begins a value must be quoted, as in "{}"`)
	}
	return "", fmt.Errorf("want text, not a YAML %s", strings.ToLower(node.Type().YAMLName()))
}
