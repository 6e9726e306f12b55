package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/skep/skep/internal/local"
	"github.com/skep/skep/internal/spec"
)

// durationFlag reads durations as job options do.
type durationFlag struct{ to *time.Duration }

func (f durationFlag) String() string { return "" }
func (f durationFlag) Type() string   { return "DURATION" }

func (f durationFlag) Set(text string) (err error) {
	*f.to, err = spec.ParseDuration(text)
	return err
}

// recorded is a flag that remembers what it was given, so that `skep up` can pass that on.
type recorded struct {
	pflag.Value
	given []string
}

func (r *recorded) Set(text string) error {
	r.given = append(r.given, text)
	return r.Value.Set(text)
}

// record adds flags to a command's, and returns a function that says which were given.
func record(to, flags *pflag.FlagSet) func() local.Flags {
	flags.SortFlags = false
	all := map[string]*recorded{}
	flags.VisitAll(func(flag *pflag.Flag) {
		all[flag.Name] = &recorded{Value: flag.Value}
		flag.Value = all[flag.Name]
		to.AddFlag(flag)
	})
	return func() local.Flags {
		given := local.Flags{}
		for name, flag := range all {
			if flag.given != nil {
				given[name] = flag.given
			}
		}
		return given
	}
}

// fieldFlags returns a function that adds a flag for a field of some message. Those that are given are noted in fields.
func fieldFlags(flags *pflag.FlagSet, fields *[]string) func(name, field, usage string, set func(string) error) {
	return func(name, field, usage string, set func(string) error) {
		flags.Func(name, usage, func(text string) error {
			*fields = append(*fields, field)
			return set(text)
		})
	}
}

// text makes a flag set a string.
func text(to *string) func(string) error {
	return func(value string) error {
		*to = value
		return nil
	}
}
