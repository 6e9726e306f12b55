package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/spec"
)

// supply is the state of getting what a share's orders need.
type supply struct {
	premises premises
	// held orders wait for what the first needs, which cancel gives up.
	held   []*api.Order
	cancel context.CancelFunc
	// unpins let go of the files of its last few batches.
	unpins []func()
}

// pinnedBatches is more than can be waiting in a share. A worker reads a call's files as it starts it.
const pinnedBatches = 8

// supply lets a runner's orders through, in order, as what they need is ready.
func (a *agent) supply(r *runner) {
	for len(r.held) > 0 && r.cancel == nil {
		switch order := r.held[0]; {
		case order.GetOpen() != nil:
			a.supplyOpen(r, order.GetShare(), order.GetOpen())
		case len(order.GetBatch().GetFiles()) > 0:
			a.supplyBatch(r, order.GetShare(), order.GetBatch())
		default:
			r.pass()
		}
	}
}

func (r *runner) pass() { r.orders, r.held = append(r.orders, r.held[0]), r.held[1:] }

// await holds a runner's orders while slow runs, on another goroutine that has the first of them to itself.
// Then the owning goroutine calls keep, or drop if the order was given up meanwhile.
func (a *agent) await(r *runner, slow func(context.Context), keep, drop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel = cancel
	go func() {
		slow(ctx)
		a.post(func() {
			if ctx.Err() != nil {
				drop()
				return
			}
			cancel()
			r.cancel = nil
			keep()
			r.pass()
			a.supply(r)
			r.flush(a.patience())
		})
	}()
}

func (a *agent) supplyOpen(r *runner, share int64, open *api.Open) {
	open.Files = a.cache.Dir
	p := premises{login: cmp.Or(r.login, a.accounts.Known(open.GetAccount()))}
	admit := func() {
		r.premises = p
		a.admit(r, open)
	}
	if shipped, home, copies := a.partsOf(open, p.login); p.login != nil && !shipped && !home && !copies {
		admit()
		r.pass()
		return
	}
	a.await(r, func(ctx context.Context) { p = a.prepare(ctx, share, open, p.login) }, admit, func() { go removeFolder(p.folder) })
}

func (a *agent) supplyBatch(r *runner, share int64, batch *api.Batch) {
	get := a.cache.Get
	if copies := r.premises.copies; copies != nil {
		get = copies.Get
	}
	var unpin func()
	a.await(r, func(ctx context.Context) {
		var err error
		if unpin, err = get(ctx, share, batch.GetFiles()); err != nil {
			batch.Error = a.cannotGetFiles(err)
		}
	}, func() {
		if r.unpins = append(r.unpins, unpin); len(r.unpins) > pinnedBatches {
			r.unpins[0]()
			r.unpins = r.unpins[1:]
		}
	}, func() { unpin() })
}

// refuse returns a batch that will never reach the runner.
func (r *runner) refuse(order *api.Order) {
	r.refused = append(r.refused, &api.Event{Share: order.GetShare(), Tasks: order.GetBatch().GetTasks(), Kind: &api.Event_Returned{Returned: true}})
}

// refuseHeld gives up the orders that wait for files.
func (r *runner) refuseHeld() {
	if r.cancel != nil {
		r.cancel()
	}
	for _, order := range r.held {
		if order.GetBatch() != nil {
			r.refuse(order)
		}
	}
	r.held, r.cancel = nil, nil
}

// endSupply lets go of the files of a share that has ended.
func (a *agent) endSupply(r *runner) {
	r.refuseHeld()
	for _, unpin := range r.unpins {
		unpin()
	}
	if folder := r.premises.folder; folder != "" {
		// A worker that was released may use its folder until its grace is over.
		var delay time.Duration
		if !r.gone && !r.commands {
			delay = cmp.Or(r.grace, spec.DefaultGrace) + 2*time.Second
		}
		time.AfterFunc(delay, func() { removeFolder(folder) })
	}
	r.unpins, r.refused, r.premises = nil, nil, premises{}
}
