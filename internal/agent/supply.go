package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/runner"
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
func (a *agent) supply(r *handle) {
	for len(r.held) > 0 && r.cancel == nil {
		switch order := r.held[0]; {
		case order.GetOpen() != nil && r.premises.admitted:
			a.supplyInputs(r, order.GetShare(), order.GetOpen())
		case order.GetOpen() != nil:
			a.supplyOpen(r, order.GetShare(), order.GetOpen())
		case len(order.GetBatch().GetFiles()) > 0 || order.GetBatch().GetProvided():
			a.supplyBatch(r, order.GetShare(), order.GetBatch())
		default:
			r.pass()
		}
	}
}

func (r *handle) pass() { r.orders, r.held = append(r.orders, r.held[0]), r.held[1:] }

// await holds a runner's orders while slow runs, on another goroutine that has the first of them to itself.
// Then the owning goroutine calls keep, or drop if the order was given up meanwhile.
func (a *agent) await(r *handle, slow func(context.Context), keep, drop func()) {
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
			a.supply(r)
			r.flush(a.patience())
		})
	}()
}

func (a *agent) supplyOpen(r *handle, share int64, open *api.Open) {
	open.Files = a.cache.Dir
	p := premises{login: cmp.Or(r.login, a.accounts.Known(open.GetAccount()))}
	admit := func() {
		r.premises = p
		a.admit(r, open)
		r.premises.admitted = true
		if !open.GetProvided() || open.GetError() != "" {
			r.pass()
		}
	}
	if shipped, home, copies := a.partsOf(open, p.login); p.login != nil && !shipped && !home && !copies {
		admit()
		return
	}
	a.await(r, func(ctx context.Context) { p = a.prepare(ctx, share, open, p.login) }, admit, func() { go removeFolder(p.folder) })
}

// supplyInputs comes after supplyOpen, since it needs the runner's desk.
func (a *agent) supplyInputs(r *handle, share int64, open *api.Open) {
	file, uid := runner.Provision(r.desk(), &api.Slice{Batch: share}), r.record.GetUid()
	r.premises.inputs = file
	var err error
	a.await(r, func(ctx context.Context) { err = a.provide(ctx, &api.ProvideRequest{Share: share}, file, uid) }, func() {
		if err != nil {
			open.Confinement, open.Error = nil, a.cannotGetFiles(err)
		}
		r.pass()
	}, func() { _ = os.Remove(file) })
}

func (a *agent) supplyBatch(r *handle, share int64, batch *api.Batch) {
	get := a.cache.Get
	if copies := r.premises.copies; copies != nil {
		get = copies.Get
	}
	tasks, desk, uid := batch.GetTasks(), r.desk(), r.record.GetUid()
	provided := batch.GetProvided() && r.record.GetDesk() != ""
	var unpin func()
	var files []string
	release := func() {
		unpin()
		for _, file := range files {
			_ = os.Remove(file) // it goes with the desk at the latest
		}
	}
	a.await(r, func(ctx context.Context) {
		var err error
		unpin, err = get(ctx, share, batch.GetFiles())
		for position := tasks.GetFirst(); provided && err == nil && position < tasks.GetFirst()+tasks.GetCount(); position++ {
			files = append(files, runner.Provision(desk, &api.Slice{Batch: tasks.GetBatch(), First: position}))
			err = a.provide(ctx, &api.ProvideRequest{Share: share, Position: &position}, files[len(files)-1], uid)
		}
		if err != nil {
			batch.Error = a.cannotGetFiles(err)
		}
	}, func() {
		if r.unpins = append(r.unpins, release); len(r.unpins) > pinnedBatches {
			r.unpins[0]()
			r.unpins = r.unpins[1:]
		}
		r.pass()
	}, release)
}

// provide puts what the server has for some tasks in a file of their user's, if it has anything. It outlasts a lost connection.
func (a *agent) provide(ctx context.Context, request *api.ProvideRequest, path string, uid uint32) error {
	for pause := (client.Backoff{}); ; pause.Wait(ctx, maxPause) {
		err := a.download(ctx, request, path, uid)
		if _, remote := errors.AsType[*connect.Error](err); !remote || client.Answered(err) || ctx.Err() != nil {
			return err
		}
	}
}

func (a *agent) download(ctx context.Context, request *api.ProvideRequest, path string, uid uint32) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.bulk.Provide(ctx, request)
	if err != nil {
		return err
	} else if !stream.Receive() {
		return stream.Err()
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for more := true; more && err == nil; more = stream.Receive() {
		_, err = file.Write(stream.Msg().GetData())
	}
	return cmp.Or(err, stream.Err(), file.Chown(int(uid), -1), file.Close())
}

// refuse returns a batch that will never reach the runner.
func (r *handle) refuse(order *api.Order) {
	r.refused = append(r.refused, &api.Event{Share: order.GetShare(), Tasks: order.GetBatch().GetTasks(), Kind: &api.Event_Returned{Returned: true}})
}

// refuseHeld gives up the orders that wait for files.
func (r *handle) refuseHeld() {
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
func (a *agent) endSupply(r *handle) {
	r.refuseHeld()
	for _, unpin := range r.unpins {
		unpin()
	}
	if r.premises.inputs != "" {
		_ = os.Remove(r.premises.inputs) // it goes with the desk at the latest
	}
	if folder := r.premises.folder; folder != "" {
		// A worker that was released may use its folder until its grace is over.
		var delay time.Duration
		if !r.gone && !r.commands {
			delay = cmp.Or(r.grace, spec.DefaultGrace) + 2*time.Second
		}
		time.AfterFunc(delay, func() { a.dispose(folder) })
	}
	r.unpins, r.refused, r.premises = nil, nil, premises{}
}
