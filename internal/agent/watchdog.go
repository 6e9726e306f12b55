package agent

import (
	"time"

	"github.com/skep/skep/api"
)

// watchEvery is how often the watchdog looks. A task can exceed its memory for that long.
const watchEvery = 250 * time.Millisecond

// watch does what cgroups would: it marks the shares that are over their memory or, if all together are over
// the node's, the largest that asked for none. Resident sizes are cheap and never too low, so they say when
// the true ones are worth measuring.
func watch(samples []*sample, offered int64) {
	var resident, used, most int64
	for _, s := range samples {
		resident += s.resident
	}
	var largest *sample
	for _, s := range samples {
		if resident <= offered && (s.granted == 0 || s.resident <= s.granted) {
			continue
		}
		footprint := s.footprint()
		if s.granted > 0 && footprint > s.granted {
			s.condemn(footprint)
			continue
		}
		if used += footprint; s.granted == 0 && footprint > most {
			largest, most = s, footprint
		}
	}
	if used > offered && largest != nil {
		largest.condemn(most)
	}
}

func (s *sample) footprint() (bytes int64) {
	for _, p := range s.processes {
		bytes += p.Footprint()
	}
	return bytes
}

func (s *sample) condemn(footprint int64) {
	s.overrun = &api.Overrun{Memory: footprint}
	for _, p := range s.processes {
		if p.Parent == s.pid {
			s.overrun.Pids = append(s.overrun.Pids, int32(p.PID))
		}
	}
}
