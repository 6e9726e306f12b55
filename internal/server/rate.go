package server

import (
	"fmt"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/skep/skep/internal/client"
)

// maxPause is how long a request may be held back. A client that is only a little too quick is slowed, not refused.
const maxPause = 50 * time.Millisecond

// burstSeconds lets a user save up requests, since even one command makes several.
const burstSeconds = 4

// rates holds each user to their limit on requests.
type rates struct {
	byUser sync.Map
}

// pace returns when a user's request may go ahead, or refuses it. perSecond is 0 for no limit.
func (r *rates) pace(user string, perSecond int64) error {
	if perSecond == 0 {
		return nil
	}
	found, _ := r.byUser.Load(user)
	limiter, _ := found.(*rate.Limiter)
	if limiter == nil || limiter.Limit() != rate.Limit(perSecond) {
		limiter = rate.NewLimiter(rate.Limit(perSecond), int(perSecond)*burstSeconds)
		r.byUser.Store(user, limiter)
	}
	turn := limiter.Reserve()
	if pause := turn.Delay(); pause <= maxPause {
		time.Sleep(pause)
		return nil
	}
	turn.Cancel()
	err := connect.NewError(connect.CodeResourceExhausted,
		fmt.Errorf("%s is past their limit of %d requests a second; slow down, or put many tasks into one job", user, perSecond))
	err.Meta().Set(client.RetryAfter, "1")
	return err
}
