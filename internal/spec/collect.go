package spec

import (
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

func (t *Tasks) parseGlobs(globs []string) (parsed []template, err error) {
	for _, glob := range globs {
		template, err := t.parse(glob)
		if err != nil {
			return nil, fmt.Errorf("--collect: %w", err)
		}
		if sample := strings.Join(template.texts, "x"); !filepath.IsLocal(sample) || !doublestar.ValidatePattern(sample) {
			return nil, fmt.Errorf("--collect %.100q: want a pattern within the working folder, such as 'out/*.csv' or '**/*.png'", glob)
		}
		for i, value := range template.values {
			template.values[i] = func(item Item) string { return globEscapes.Replace(value(item)) }
		}
		parsed = append(parsed, template)
	}
	return parsed, nil
}

// globEscapes keeps an item text.
var globEscapes = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`, `,`, `\,`)

// Globs returns the patterns of the files that a task brings back.
func (c *Command) Globs(item Item) (globs []string) {
	for _, template := range c.collect {
		globs = append(globs, path.Clean(template.fill(item)))
	}
	return globs
}
