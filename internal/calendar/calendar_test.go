package calendar

import (
	"strings"
	"testing"
	"time"
)

func TestNext(t *testing.T) {
	for _, c := range []struct{ from, to, days, after, want string }{
		{"19:00", "07:00", "", "2030-01-02T03:00:00Z", "2030-01-01T18:00:00Z 2030-01-02T06:00:00Z"},
		{"19:00", "07:00", "Fri-Mon", "2030-01-02T03:00:00Z", "2030-01-04T18:00:00Z 2030-01-05T06:00:00Z"},
		{"00:00", "00:00", "sat,sunday", "2030-01-05T23:00:00Z", "2030-01-05T23:00:00Z 2030-01-06T23:00:00Z"},
		// The nights on which daylight saving starts and ends.
		{"22:00", "06:00", "", "2030-03-30T12:00:00Z", "2030-03-30T21:00:00Z 2030-03-31T04:00:00Z"},
		{"22:00", "06:00", "", "2030-10-26T12:00:00Z", "2030-10-26T20:00:00Z 2030-10-27T05:00:00Z"},
		{"02:00", "03:00", "", "2030-03-30T12:00:00Z", "2030-04-01T00:00:00Z 2030-04-01T01:00:00Z"},
		{"2030-07-01", "2030-07-02", "", "2030-01-01T00:00:00Z", "2030-06-30T22:00:00Z 2030-07-02T22:00:00Z"},
		{"2030-07-01", "2030-07-01T06:00", "", "2030-07-01T04:00:00Z", "none"},
		{"2030-07-02", "2030-07-01T06:00", "", "", "it ends before it starts"},
		{"19:00", "07:00", "weekdays", "", "neither a day"},
		{"19:00", "2030-07-01", "", "", "must both be"},
	} {
		got := "none"
		if calendar, err := New(c.from, c.to, strings.Fields(c.days), "Europe/Vienna"); err != nil {
			got = err.Error()
		} else if after, _ := time.Parse(time.RFC3339, c.after); !after.IsZero() {
			if w, ok := calendar.Next(after); ok {
				got = w.Start.UTC().Format(time.RFC3339) + " " + w.End.UTC().Format(time.RFC3339)
			}
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v gave %s", c, got)
		}
	}
}
