package api

import "slices"

// Definition returns the one with a number, or nil.
func (c *Course) Definition(number int64) *Definition {
	if i := slices.IndexFunc(c.GetDefinitions(), func(d *Definition) bool { return d.GetNumber() == number }); i >= 0 {
		return c.Definitions[i]
	}
	return nil
}

// InForce returns the current definition.
func (c *Course) InForce() *Definition { return c.Definition(c.GetCurrent()) }

// Latest returns the last that was made, which is not in force if its roll-out failed.
func (c *Course) Latest() *Definition {
	if n := len(c.GetDefinitions()); n > 0 {
		return c.Definitions[n-1]
	}
	return nil
}
