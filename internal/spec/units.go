package spec

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// ParseCPUs reads a number of CPUs, which may be a fraction, as thousandths.
func ParseCPUs(text string) (int64, error) {
	cpus, err := strconv.ParseFloat(text, 64)
	if err != nil || !(cpus*1000 >= MinMilliCPUs && cpus*1000 <= MaxMilliCPUs) {
		return 0, fmt.Errorf("want a number of CPUs from %s to %s, such as 4 or 0.5", FormatCPUs(MinMilliCPUs), FormatCPUs(MaxMilliCPUs))
	}
	return int64(math.Round(cpus * 1000)), nil
}

// FormatCPUs is the inverse of ParseCPUs.
func FormatCPUs(milli int64) string { return strconv.FormatFloat(float64(milli)/1000, 'f', -1, 64) }

// ParseSize reads a size in bytes. Every unit is binary, as memory is sold: 4G, 4GB and 4GiB are the same.
// A unit is required, since other schedulers read a bare number as megabytes.
func ParseSize(text string) (int64, error) {
	if text == "0" {
		return 0, nil
	}
	lower := strings.ToLower(strings.TrimSpace(text))
	if stem := strings.TrimSuffix(strings.TrimSuffix(lower, "b"), "i"); strings.TrimRight(stem, "kmgtp") != stem {
		lower = stem + "ib"
	}
	size, err := humanize.ParseBytes(lower)
	if err != nil || size > MaxSize || !strings.HasSuffix(lower, "b") || strings.Contains(lower, ",") {
		return 0, errors.New("want a size with a unit, such as 512M or 4G")
	}
	return int64(size), nil
}

// FormatSize writes a size for people.
func FormatSize(bytes int64) string {
	return strings.Replace(humanize.IBytes(uint64(max(bytes, 0))), ".0 ", " ", 1)
}

// WriteSize is the exact inverse of ParseSize.
func WriteSize(bytes int64) string {
	units := "BKMGTP"
	for ; bytes != 0 && bytes%1024 == 0 && len(units) > 1; units = units[1:] {
		bytes /= 1024
	}
	return strconv.FormatInt(bytes, 10) + units[:1]
}

// WriteDuration is the exact inverse of ParseDuration.
func WriteDuration(d time.Duration) string {
	const day = 24 * time.Hour
	text := strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace((d % day).String())
	switch {
	case d < day:
		return text
	case d%day == 0:
		text = ""
	}
	return fmt.Sprintf("%dd%s", d/day, text)
}

// ParseDuration reads 90s, 2h30m, 3d, 1d12h or HH:MM:SS. It refuses a bare number and MM:SS, which mean
// different things to different tools.
func ParseDuration(text string) (time.Duration, error) {
	var days float64
	rest := text
	if before, after, ok := strings.Cut(text, "d"); ok {
		var err error
		if days, err = strconv.ParseFloat(before, 64); err == nil {
			rest = after
		}
	}
	if parts := strings.Split(rest, ":"); len(parts) == 3 {
		rest = parts[0] + "h" + parts[1] + "m" + parts[2] + "s"
	}
	if rest == "" && text != "" {
		rest = "0"
	}
	duration, err := time.ParseDuration(rest)
	if err != nil || duration < 0 || !(days >= 0) {
		return 0, errors.New("want a duration such as 90s, 2h30m, 3d or 01:30:00")
	}
	if days*24+duration.Hours() > MaxDuration.Hours() {
		return 0, errors.New("want at most ten years")
	}
	return duration + time.Duration(days*24*float64(time.Hour)), nil
}

// FormatDuration writes a duration for people, to about three figures.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
}

// ParseTime reads a moment: a date with or without a time, a time of day, which means the next one, or a
// duration from now. Without a zone it is in now's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if text == "now" {
		return now, nil
	}
	if clock, ok := ParseClock(text, time.UTC); ok {
		at := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
		if at.Before(now) {
			at = at.AddDate(0, 0, 1)
		}
		return at, nil
	}
	if at, ok := ParseMoment(text, now.Location()); ok {
		if at.Sub(now) > MaxDuration {
			return time.Time{}, errors.New("want a time within ten years")
		}
		if at.Before(now) {
			return now, nil
		}
		return at, nil
	}
	if delay, err := ParseDuration(strings.TrimPrefix(strings.TrimPrefix(text, "now"), "+")); err == nil {
		return now.Add(delay), nil
	}
	return time.Time{}, errors.New("want a time such as 22:00, 2030-01-31T06:00 or +2h")
}

// ParseClock reads a time of day, where 24:00 is midnight. Its date means nothing.
func ParseClock(text string, zone *time.Location) (time.Time, bool) {
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.ParseInLocation(layout, strings.Replace("^"+text, "^24:00", "^00:00", 1)[1:], zone); err == nil {
			return clock, true
		}
	}
	return time.Time{}, false
}

// ParseMoment reads a date, with or without a time.
func ParseMoment(text string, zone *time.Location) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), zone); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

// Count writes a number with its noun: "1 task", "1,024 tasks".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
