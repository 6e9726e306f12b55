package spec

import (
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "100B": 100, "1k": 1 << 10, "4G": 4 << 30, "4GB": 4 << 30, "4GiB": 4 << 30, "4Gi": 4 << 30, "1.5 m": 3 << 19} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "4000", "-1G", "G", "1,5G", "4X", "99999999P"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "2h30m": 150 * time.Minute, "3d": 72 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour,
		"01:30:00": 90 * time.Minute, "100:00:01": 100*time.Hour + time.Second,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "30", "10:30", "-1s", "-1d", "d", "NaNd", "9999d", "soon"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestParseCPUs(t *testing.T) {
	if got, err := ParseCPUs("0.29"); got != 290 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
	for _, text := range []string{"0", "0.001", "-1", "NaN", "Inf", "two"} {
		if got, err := ParseCPUs(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]time.Duration{
		"now": 0, "+2h": 2 * time.Hour, "now+90s": 90 * time.Second, "13:30": 90 * time.Minute, "11:00": 23 * time.Hour, "12:00:05": 5 * time.Second,
		"2030-02-01": 12 * time.Hour, "2030-01-31 14:00": 2 * time.Hour, "2030-01-31T14:00:00Z": 3 * time.Hour, "1500-01-01": 0,
	} {
		if got, err := ParseTime(text, now); got.Sub(now) != want || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "noon", "01/02/2030", "9999-01-01"} {
		if got, err := ParseTime(text, now); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}
