package spec

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/skep/skep/api"
)

// Command makes each task's command from a job's.
type Command struct {
	*Tasks
	arguments []template
	script    *script
	collect   []template
}

// NewCommand reads a job's command and its source of items.
func NewCommand(job *api.JobSpec) (*Command, error) {
	tasks, err := NewTasks(job)
	if err != nil {
		return nil, err
	}
	c := &Command{Tasks: tasks}
	if c.collect, err = tasks.parseGlobs(job.GetCollect()); err != nil {
		return nil, err
	}
	switch arguments := job.GetCommand(); {
	case job.GetHasSteps() && (job.GetShell() != "" || len(arguments) > 0 || tasks.HasItems() || job.GetHold() || job.GetGang()):
		return nil, errors.New("a job with steps has no command and no items of its own")
	case job.GetHasSteps():
		return c, nil
	case job.GetShell() != "" && len(arguments) > 0:
		return nil, errors.New("give a command or --shell, not both; the line after --shell must be quoted as one argument")
	case job.GetHold() && (job.GetShell() != "" || len(arguments) > 0 || job.GetWorker()):
		return nil, errors.New("--hold keeps a node without running anything, so it takes no command")
	case job.GetHold():
		return c, nil
	case job.GetShell() != "":
		c.script, err = tasks.parseScript(job.GetShell())
		return c, err
	case len(arguments) == 0 || arguments[0] == "":
		return nil, errors.New("there is no command; put it after --, or give --shell LINE, or in a file `command:` or `shell:`")
	}
	for _, argument := range job.GetCommand() {
		parsed, err := tasks.parse(argument)
		if err != nil {
			return nil, err
		}
		c.arguments = append(c.arguments, parsed)
	}
	for _, i := range shellScripts(job.GetCommand()) {
		if tasks.untrusted() && len(c.arguments[i].values) > 0 {
			return nil, errors.New("an item from a file, or a parameter, would become part of a shell script, where a name such as `a; rm b` runs as code; " +
				"use --shell 'LINE', which passes it safely")
		}
	}
	return c, nil
}

// shellScripts returns the places of the arguments that a shell named among them would run, as in
// `env sh -ec SCRIPT`.
func shellScripts(arguments []string) (scripts []int) {
	inShell, afterC := false, false
	for i, argument := range arguments {
		option := strings.HasPrefix(argument, "-") || strings.HasPrefix(argument, "+")
		switch {
		case !inShell:
			inShell = slices.Contains([]string{"sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish"}, path.Base(argument))
			afterC = false
		case option:
			afterC = afterC || !strings.HasPrefix(argument, "--") && strings.Contains(argument, "c")
		case takesName(arguments[i-1]):
		default:
			if afterC {
				scripts = append(scripts, i)
			}
			inShell = false
		}
	}
	return scripts
}

// takesName says whether a shell's option is followed by the name of another, as in -eo pipefail.
func takesName(option string) bool {
	return len(option) > 1 && strings.ContainsAny(option[:1], "-+") && option[1] != '-' && strings.ContainsAny(option[len(option)-1:], "oO")
}

// UsesItem says whether any placeholder is filled.
func (c *Command) UsesItem() bool {
	if c.script != nil {
		return len(c.script.values) > 0
	}
	return slices.ContainsFunc(c.arguments, func(t template) bool { return len(t.values) > 0 })
}

// Program returns the program that every task runs, unless it depends on the item.
func (c *Command) Program() (string, bool) {
	if c.script != nil {
		return "bash", true
	} else if len(c.arguments) == 0 {
		return "", false
	}
	return c.arguments[0].texts[0], len(c.arguments[0].values) == 0
}

// Fill returns a task's arguments, and the variables that they rely on.
func (c *Command) Fill(item Item) (arguments, variables []string, err error) {
	if c.script != nil {
		variables, err = c.script.variables(item)
		return Bash(c.script.text), variables, err
	}
	arguments = make([]string, len(c.arguments))
	for i, argument := range c.arguments {
		arguments[i] = argument.fill(item)
	}
	return arguments, nil, nil
}

// Show returns a shell line that does what a task would.
func (c *Command) Show(item Item) (string, error) {
	arguments, _, err := c.Fill(item)
	if c.script != nil {
		return c.script.show(item), err
	}
	return Join(arguments), nil
}

// Bash returns the arguments that run a line of shell.
func Bash(line string) []string { return []string{"bash", "-e", "-o", "pipefail", "-c", line} }

// Line is a job's command as its user wrote it.
func Line(job *api.JobSpec) string {
	if job.GetShell() != "" {
		return job.GetShell()
	}
	return Join(job.GetCommand())
}

// Join quotes arguments for a shell.
func Join(arguments []string) string {
	quoted := make([]string, len(arguments))
	for i, argument := range arguments {
		quoted[i] = quote(argument)
	}
	return strings.Join(quoted, " ")
}

func quote(text string) string {
	const plain = alphanumeric + "_-+=./:@%,"
	if text == "{}" || text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
