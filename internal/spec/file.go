package spec

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/skep/skep/api"
)

// ReadFile takes from a job file whatever the flags have not said.
func (d *Draft) ReadFile(file string, stdin io.Reader) error {
	if err := d.readFile(file, stdin); err != nil {
		return fmt.Errorf("%s: %w", fileName(file), err)
	}
	return nil
}

func (d *Draft) readFile(file string, stdin io.Reader) error {
	documents, err := readYAML(file, stdin, MaxJobFileBytes)
	if err != nil {
		return err
	} else if len(documents) > 1 {
		return fmt.Errorf("a job file holds one job, and this has %s", Count(int64(len(documents)), "document"))
	}
	if documents[0].Kind != yaml.MappingNode {
		return errors.New("a job file is YAML with keys such as `command:`; to run a script, put it after --")
	}
	return d.readKeys(documents[0], nil)
}

// readKeys reads a job or, with a parent, a step. That takes from its parent what it does not say itself.
func (d *Draft) readKeys(keys *yaml.Node, parent *Draft) error {
	var steps *yaml.Node
	err := eachKey(keys, func(key string, value *yaml.Node) (err error) {
		switch name := strings.ReplaceAll(key, "_", "-"); {
		case name == "steps":
			steps = value
		case name == "in-order":
			text, _ := scalar(value)
			d.inOrder, err = ParseBool(text)
		case name == "ports":
			name = "port"
			fallthrough
		case !d.overridden(name) && (name != "name" || parent == nil):
			d.said = append(d.said, saying{name, func(d *Draft) error { return d.readKey(name, value) }})
			err = d.readKey(name, value)
		case name == "name" && parent != nil:
			err = errors.New("a step's name is its key")
		}
		return err
	})
	if err == nil && parent != nil {
		err = d.inherit(parent)
	}
	switch {
	case err != nil:
		return err
	case steps != nil:
		return d.readSteps(steps)
	case d.inOrder:
		return errors.New("in_order is for a job or step that has steps")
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

var errUnknownKey = errors.New("unknown key")

func (d *Draft) readKey(name string, value *yaml.Node) error {
	i := findOption(name)
	if i < 0 && name != "command" {
		return fmt.Errorf("%w; a job has %s, steps and in_order", errUnknownKey, strings.Join(fileKeys(), ", "))
	}
	isList, isMap := value.Kind == yaml.SequenceNode, value.Kind == yaml.MappingNode
	switch {
	case name == "command" && !isList:
		return errors.New("want a list, such as [python, train.py]; for a line of bash use `shell:`")
	case name == "command":
		var err error
		d.job.Command, err = scalars(value)
		return err
	case name == "grid" && isMap:
		return d.readGrid(&options[i], value)
	}
	var texts []string
	var err error
	if isMap && options[i].repeats {
		texts, err = assignments(value)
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

func (d *Draft) readGrid(grid *option, axes *yaml.Node) error {
	for key, node := range entriesOf(axes) {
		name := key.Value
		values, err := scalars(node)
		if err == nil && node.Kind == yaml.SequenceNode {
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
