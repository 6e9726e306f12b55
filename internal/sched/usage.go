package sched

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// MeterKey names a project or, with a user, that user's work in it.
type MeterKey struct{ Project, User string }

// Meter is past usage, at all priorities together: parts of the cluster times nanoseconds, fading with time.
type Meter struct {
	MeterKey
	// Usage is as of At.
	Usage float64
	At    int64

	held amount
	// unsaved is set if it holds or has held anything since Unsaved last returned it.
	unsaved bool
}

// Meter returns a meter, making it if need be.
func (v *View) Meter(key MeterKey) *Meter {
	m := v.meters[key]
	if m == nil {
		m = &Meter{MeterKey: key, At: v.now}
		v.meters[key] = m
	}
	return m
}

// Unsaved returns the meters that have changed by more than fading since it was last called, in order.
func (v *View) Unsaved() []*Meter {
	var changed []*Meter
	for m := range maps.Values(v.meters) {
		if m.unsaved {
			m.read(v)
			changed, m.unsaved = append(changed, m), m.held[0] > 0
		}
	}
	slices.SortFunc(changed, func(a, b *Meter) int { return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.User, b.User)) })
	return changed
}

// meanLife is how long usage counts on average.
func (v *View) meanLife() float64 { return float64(v.Settings.HalfLife) / math.Ln2 }

func (m *Meter) read(v *View) float64 {
	if v.now > m.At {
		faded := -math.Expm1(-float64(v.now-m.At) / v.meanLife())
		m.Usage += (m.held.part(v.total)*v.meanLife() - m.Usage) * faded
	}
	m.At = v.now
	return m.Usage
}

func (m *Meter) add(v *View, held amount, sign float64) {
	m.read(v)
	m.held, m.unsaved = m.held.plus(held, sign), true
}

// average is the part that it would have had to hold all along to come to its usage.
func (m *Meter) average(v *View) float64 { return m.read(v) / v.meanLife() }
