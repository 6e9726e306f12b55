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

	"github.com/skep/skep/api"
)

// ReadFile takes from a job file whatever the flags have not said. It reads the syntax tree rather than
// values, so that 1e-3, 0.10 and 007 reach the command as they were written.
func (d *Draft) ReadFile(file string, stdin io.Reader) error {
	if err := d.readFile(file, stdin); err != nil {
		return fmt.Errorf("%s: %w", fileName(file), withoutPath(err))
	}
	return nil
}

func (d *Draft) readFile(file string, stdin io.Reader) error {
	r, err := open(file, stdin)
	if err != nil {
		return err
	}
	defer r.Close()
	source, err := io.ReadAll(io.LimitReader(decode(r), MaxSpecBytes+1))
	switch {
	case err != nil:
		return err
	case len(source) > MaxSpecBytes:
		return fmt.Errorf("a job file may take at most %s", FormatSize(MaxSpecBytes))
	case slices.Contains(source, 0):
		return errors.New("it holds NUL bytes; save it as UTF-8")
	}
	tree, err := parser.ParseBytes([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(source))), 0)
	if syntaxErr, ok := errors.AsType[yaml.Error](err); ok {
		return fmt.Errorf("line %d: %s", syntaxErr.GetToken().Position.Line, syntaxErr.GetMessage())
	} else if err != nil {
		return err
	}
	documents := slices.DeleteFunc(tree.Docs, func(document *ast.DocumentNode) bool { return document.Body == nil })
	if len(documents) == 0 {
		return errors.New("it is empty")
	} else if len(documents) > 1 {
		return fmt.Errorf("a job file holds one job, and this has %s", Count(int64(len(documents)), "document"))
	}
	keys, ok := documents[0].Body.(*ast.MappingNode)
	if !ok {
		return errors.New("a job file is YAML with keys such as `command:`; to run a script, put it after --")
	}
	seen := map[string]bool{}
	for _, entry := range keys.Values {
		key := entry.Key.GetToken()
		name := strings.ReplaceAll(strings.ToLower(key.Value), "_", "-")
		err := errors.New("the key is given twice")
		if !seen[name] {
			seen[name], err = true, d.readKey(name, entry.Value)
		}
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", key.Position.Line, key.Value, err)
		}
	}
	return nil
}

// overridden says whether the flags have settled what a key would.
func (d *Draft) overridden(name string) bool {
	for _, rivals := range [][]string{{"command", "shell"}, {"array", "each-line", "each-row", "grid", "repeat"}} {
		if slices.Contains(rivals, name) {
			return slices.ContainsFunc(rivals, func(rival string) bool { return d.given[rival] })
		}
	}
	return d.given[name] && name != "env"
}

func (d *Draft) readKey(name string, value ast.Node) error {
	i := findOption(name)
	if i < 0 && name != "command" {
		return fmt.Errorf("unknown key; a job has %s", strings.Join(fileKeys(), ", "))
	}
	if d.overridden(name) {
		return nil
	}
	_, isList := value.(*ast.SequenceNode)
	pairs, isMap := value.(*ast.MappingNode)
	switch {
	case name == "command" && !isList:
		return errors.New("want a list, such as [python, train.py]; for a line of bash use `shell:`")
	case name == "command":
		var err error
		d.job.Command, err = scalars(value)
		return err
	case name == "grid" && isMap:
		return d.readGrid(&options[i], pairs)
	}
	var texts []string
	var err error
	if isMap && options[i].repeats {
		texts, err = assignments(pairs)
	} else {
		texts, err = scalars(value)
	}
	if err != nil {
		return err
	}
	if name == "array" {
		texts = []string{strings.Join(texts, ",")}
	} else if isList && !options[i].repeats {
		return errors.New("want one value, not a list")
	}
	// The file's variables go before the flags', so that those win.
	fromFlags := d.variables
	d.variables = nil
	defer func() { d.variables = append(d.variables, fromFlags...) }()
	for _, text := range texts {
		if err := options[i].set(d, text); err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) readGrid(grid *option, axes *ast.MappingNode) error {
	for _, entry := range axes.Values {
		name := entry.Key.GetToken().Value
		values, err := scalars(entry.Value)
		if _, isList := entry.Value.(*ast.SequenceNode); err == nil && isList {
			d.job.Grid = append(d.job.Grid, &api.Axis{Name: name, Values: values})
		} else if err == nil {
			err = grid.set(d, name+"="+values[0])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func fileKeys() []string {
	keys := []string{"command"}
	for _, o := range options {
		keys = append(keys, strings.ReplaceAll(o.name, "-", "_"))
	}
	return keys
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
