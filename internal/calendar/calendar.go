// Package calendar says when a span of time or a line of cron recurs in a named time zone. It knows nothing of what happens then.
package calendar

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a server in a container may have no zones of its own

	"github.com/skep/skep/internal/spec"
)

// Calendar is one window, or one on each of some days of the week.
type Calendar struct {
	// from and to are the window or, if any days are set, have only its times of day and its zone.
	from, to time.Time
	days     [7]bool
}

// Window is the time from Start up to End.
type Window struct{ Start, End time.Time }

func loadZone(name string) (*time.Location, error) {
	location, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, fmt.Errorf("there is no zone %.60q; give a name such as Europe/Vienna or UTC", name)
	} else if name == "" {
		return nil, errors.New("it needs a zone, by a name such as Europe/Vienna or UTC")
	}
	return location, nil
}

// New reads two moments, or two times of day and the days on which the first comes.
func New(from, to string, days []string, zone string) (*Calendar, error) {
	location, err := loadZone(zone)
	if err != nil {
		return nil, err
	}
	c := &Calendar{}
	var okFrom, okTo bool
	if c.from, okFrom = spec.ParseMoment(from, location); okFrom {
		switch c.to, okTo = spec.ParseMoment(to, location); {
		case !okTo || len(days) > 0:
			return nil, errors.New("if from is a date, so must to be, and there are no days")
		case c.from.Year() < 1971 || c.to.Year() > 2200:
			return nil, errors.New("its dates must lie between 1971 and 2200")
		case len(to) == len(time.DateOnly):
			c.to = c.to.AddDate(0, 0, 1)
		}
		if !c.to.After(c.from) {
			return nil, errors.New("it ends before it starts")
		}
		return c, nil
	}
	c.from, okFrom = spec.ParseClock(from, location)
	if c.to, okTo = spec.ParseClock(to, location); !okFrom || !okTo {
		return nil, errors.New("from and to must both be times of day, such as 19:00, or both dates, such as 2030-01-31T06:00")
	}
	if len(days) == 0 {
		days = []string{"mon-sun"}
	}
	for text := range strings.SplitSeq(strings.Join(days, ","), ",") {
		if err := c.addDays(text); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Calendar) addDays(text string) error {
	names := strings.Fields("sunday monday tuesday wednesday thursday friday saturday")
	find := func(name string) int {
		name = strings.ToLower(strings.TrimSpace(name))
		return slices.IndexFunc(names, func(day string) bool { return len(name) >= 3 && strings.HasPrefix(day, name) })
	}
	firstName, lastName, isRange := strings.Cut(text, "-")
	if !isRange {
		lastName = firstName
	}
	first, last := find(firstName), find(lastName)
	if min(first, last) < 0 {
		return fmt.Errorf("%.40q is neither a day such as sat, nor a range such as mon-fri", text)
	}
	for c.days[last] = true; first != last; first = (first + 1) % 7 {
		c.days[first] = true
	}
	return nil
}

// Next returns the first window that ends after a moment, if there is one. One whose end is not later in the day than
// its start ends on the next day.
func (c *Calendar) Next(after time.Time) (Window, bool) {
	if c.days == [7]bool{} {
		return Window{c.from, c.to}, c.to.After(after)
	}
	year, month, today := after.In(c.from.Location()).Date()
	on := func(day int, clock time.Time) time.Time {
		return time.Date(year, month, day, clock.Hour(), clock.Minute(), clock.Second(), 0, clock.Location())
	}
	overnight := 0
	if !c.to.After(c.from) {
		overnight = 1
	}
	for day := today - 1; ; day++ {
		// A window can vanish in the hour that daylight saving skips.
		w := Window{on(day, c.from), on(day+overnight, c.to)}
		if c.days[time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Weekday()] && w.End.After(after) && w.End.After(w.Start) {
			return w, true
		}
	}
}
