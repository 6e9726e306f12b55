package policy

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/calendar"
)

// The actions of a downtime.
const (
	Offline  = "offline"
	Shutdown = "shutdown"
)

type downtime struct {
	*api.Declaration
	calendar *calendar.Calendar
}

func calendarOf(d *api.Downtime) (*calendar.Calendar, error) {
	return calendar.New(d.GetFrom(), d.GetTo(), d.GetDays(), d.GetZone())
}

// Over says whether a valid downtime has no window left.
func Over(d *api.Downtime, now time.Time) bool {
	calendar, _ := calendarOf(d)
	_, more := calendar.Next(now)
	return !more
}

func validateDowntime(d *api.Downtime) error {
	_, err := calendarOf(d)
	switch {
	case len(d.GetNodes())+len(d.GetPools()) == 0:
		return errors.New("it names neither nodes nor pools")
	case !slices.Contains([]string{"", Offline, Shutdown}, d.GetAction()):
		return errors.New("its action must be offline or shutdown")
	}
	return cmp.Or(err, validateNames("node", d.GetNodes()))
}

func (p *Policy) compileDowntimes() {
	p.downtimes = map[Key][]*downtime{}
	for _, name := range p.names(KindDowntime) {
		d := &downtime{Declaration: p.declared[Key{KindDowntime, name}]}
		if d.calendar, _ = calendarOf(d.GetDowntime()); d.calendar == nil {
			continue // its zone has been abolished
		}
		for kind, names := range map[string][]string{"": d.GetDowntime().GetNodes(), KindPool: d.GetDowntime().GetPools()} {
			for _, name := range names {
				p.downtimes[Key{kind, name}] = append(p.downtimes[Key{kind, name}], d)
			}
		}
	}
}

// Window is a node's present or next downtime. It is the zero value if there will be none.
type Window struct {
	Name       string
	Start, End int64
	// ShutdownAt is when a shutdown that is in force began, or was declared if that was later.
	ShutdownAt int64
	// ChangesAt is when to ask again.
	ChangesAt int64
}

// Downtime returns the window of a node in a pool, with those that overlap it or follow without a gap.
func (p *Policy) Downtime(node string, pool *Pool, now int64) (w Window) {
	if len(p.downtimes) == 0 {
		return w
	}
	all := slices.Clip(p.downtimes[Key{Name: node}])
	for ; pool != nil; pool = pool.parent {
		all = append(all, p.downtimes[Key{KindPool, pool.Name}]...)
	}
	for _, d := range all {
		next, ok := d.calendar.Next(time.Unix(0, now))
		if !ok {
			continue
		}
		start, end := next.Start.UnixNano(), next.End.UnixNano()
		if w.Start == 0 || start < w.Start {
			w.Name, w.Start, w.End = d.GetName(), start, end
		}
		if start > now {
			w.ChangesAt = shorter(w.ChangesAt, start)
		} else if w.ChangesAt = shorter(w.ChangesAt, end); d.GetDowntime().GetAction() == Shutdown {
			w.ShutdownAt = shorter(w.ShutdownAt, max(start, d.GetDeclaredAt()))
		}
	}
	// Windows can follow each other for ever, so the end that is told is at most a fortnight on.
	for grown := w.Start != 0; grown && w.End-max(w.Start, now) < int64(14*24*time.Hour); {
		grown = false
		for _, d := range all {
			if next, ok := d.calendar.Next(time.Unix(0, w.End)); ok && next.Start.UnixNano() <= w.End {
				w.End, grown = next.End.UnixNano(), true
			}
		}
	}
	return w
}
