package agent

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/spec"
)

// supply is the state of getting a share's files.
type supply struct {
	// held orders wait for the files of the first, which cancel gives up.
	held   []*api.Order
	cancel context.CancelFunc
	// unpins let go of the files of its last few batches.
	unpins []func()
}

// pinnedBatches is more than can be waiting in a share. A worker reads a call's files as it starts it.
const pinnedBatches = 8

func (a *agent) shippedDir(share int64) string {
	return filepath.Join(a.shipped, strconv.FormatInt(share, 10))
}

// supply lets a runner's orders through, in order, as the files that they need arrive.
func (a *agent) supply(r *runner) {
	for len(r.held) > 0 && r.cancel == nil {
		order := r.held[0]
		if open := order.GetOpen(); open != nil {
			open.Files = a.cache.Dir
		}
		if order.GetOpen().GetSpec().GetManifest() == "" && len(order.GetBatch().GetFiles()) == 0 {
			r.orders, r.held = append(r.orders, order), r.held[1:]
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		r.cancel = cancel
		go func() {
			unpin := a.fetch(ctx, order)
			a.post(func() { a.fetched(ctx, r, order, unpin) })
		}()
	}
}

// fetch completes an order with where its files are, or why they are not. Nothing else has the order meanwhile.
func (a *agent) fetch(ctx context.Context, order *api.Order) (unpin func()) {
	var err error
	var problem *string
	if open := order.GetOpen(); open != nil {
		open.Shipped, problem, unpin = a.shippedDir(order.GetShare()), &open.Error, func() {}
		err = a.cache.Unpack(ctx, order.GetShare(), open.GetSpec().GetManifest(), open.Shipped)
	} else {
		problem = &order.GetBatch().Error
		unpin, err = a.cache.Get(ctx, order.GetShare(), order.GetBatch().GetFiles())
	}
	if err != nil {
		*problem = fmt.Sprintf("node %s cannot get its files: %s", a.name, client.Message(err))
	}
	return unpin
}

func (a *agent) fetched(ctx context.Context, r *runner, order *api.Order, unpin func()) {
	if ctx.Err() != nil {
		if unpin(); order.GetOpen() != nil {
			go removeAll(a.shippedDir(order.GetShare()))
		}
		return
	}
	r.cancel()
	r.cancel, r.orders, r.held = nil, append(r.orders, order), r.held[1:]
	if r.unpins = append(r.unpins, unpin); len(r.unpins) > pinnedBatches {
		r.unpins[0]()
		r.unpins = r.unpins[1:]
	}
	a.supply(r)
	r.flush(a.patience())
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
	r.unpins, r.refused = nil, nil
	if dir := a.shippedDir(r.holding.GetShare()); home.Exists(dir) {
		// A worker that was released may use its folder until its grace is over.
		var delay time.Duration
		if !r.gone && !r.commands {
			delay = cmp.Or(r.grace, spec.DefaultGrace) + 2*time.Second
		}
		time.AfterFunc(delay, func() { removeAll(dir) })
	}
}

// sweepShipped removes the folders of shares that ended while no agent was running.
func (a *agent) sweepShipped() {
	entries, _ := os.ReadDir(a.shipped) // there is none until a job ships files
	for _, entry := range entries {
		if share, _ := strconv.ParseInt(entry.Name(), 10, 64); a.byShare[share] == nil {
			go removeAll(filepath.Join(a.shipped, entry.Name()))
		}
	}
}

// removeAll also removes folders that a task has made read-only.
func removeAll(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	root, err := os.OpenRoot(dir)
	if err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // the removal says if this failed
			}
			return nil
		})
	}
	if err := os.RemoveAll(dir); err != nil {
		slog.Warn("cannot remove a share's folder", "error", err)
	}
}
