package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/runner"
	"github.com/skep/skep/internal/spool"
)

// stream is one connection to the server. Reports are delivered in order or it ends.
type stream struct {
	// heard is set once the server has said anything, and full while it says that its disk is.
	heard, full bool

	outbox chan *api.Report
	cancel context.CancelCauseFunc
	// unanswered counts the heartbeats since the server was last heard.
	unanswered int
	// number is that of the last report with events. unstored are those that the server has yet to store.
	number   int64
	unstored []receipt
	// reportBytes is about how large a report may be.
	reportBytes  int64
	environments [api.EnvironmentSlots]*api.Environment
}

// maxPause bounds the back-off, well within the time after which a node is lost.
const maxPause = 2 * time.Second

// stayAttached opens one stream after another.
func (a *agent) stayAttached(ctx context.Context) {
	var pause client.Backoff
	said := ""
	for ctx.Err() == nil {
		began := time.Now()
		err := a.attach(ctx)
		a.client.Close()
		if time.Since(began) > maxPause {
			pause, said = client.Backoff{}, ""
		}
		if code := connect.CodeOf(err); client.Answered(err) && (code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied) {
			a.post(func() {
				a.revoked = true
				a.failure = fmt.Errorf("node %s is no longer in the cluster (%s); join again with a token from `skep node invite`", a.name, client.Message(err))
			})
			return
		}
		if why := client.Message(err); ctx.Err() == nil && why != said {
			slog.Warn("not attached to the server; trying again", "reason", why)
			said = why
		}
		pause.Wait(ctx, maxPause)
	}
}

// attach serves one stream until it ends.
func (a *agent) attach(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	call, err := a.client.Attach(ctx)
	if err != nil {
		return err
	}
	defer call.CloseResponse() //nolint:errcheck // the stream's error has been seen
	defer cancel(nil)
	s := &stream{outbox: make(chan *api.Report, 64), cancel: cancel, reportBytes: spool.MinRead}
	go func() {
		defer call.CloseRequest() //nolint:errcheck // as above
		for {
			select {
			case <-ctx.Done():
				return
			case report := <-s.outbox:
				if call.Send(report) != nil {
					return // Receive learns why
				}
			}
		}
	}()
	a.post(func() { a.hello(s) })
	defer a.post(func() { a.stream = nil })
	for {
		orders, err := call.Receive()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		a.client.Learn(orders.GetServers())
		a.bulk.Learn(orders.GetServers())
		a.post(func() { a.receive(orders) })
	}
}

// hello opens a stream. Whatever the server has not said that it stored is sent again.
func (a *agent) hello(s *stream) {
	a.stream, a.keptTold = s, false
	for r := range a.runners {
		r.sent, r.endSent = r.stored, false
	}
	a.send(&api.Report{Hello: &api.Hello{Protocol: api.Protocol, Machine: a.machine, Instance: a.instance}, Heartbeat: a.holdings()})
}

// send queues a report if there is a stream.
func (a *agent) send(report *api.Report) {
	if a.stream == nil {
		return
	}
	report.Clock, report.Leaving = time.Now().UnixNano(), a.leaving
	select {
	case a.stream.outbox <- report:
	default:
		a.drop(errors.New("the server is not reading"))
	}
}

// drop ends the stream, and has nothing more taken from it or sent on it.
func (a *agent) drop(why error) {
	a.stream.cancel(why)
	a.stream = nil
}

// maxUnanswered is about half the heartbeats after which the server gives a node up. A stream can die
// without a word, and there must be time to open another.
const maxUnanswered = 7

func (a *agent) heartbeat() {
	if a.stream == nil {
		return
	}
	if a.stream.unanswered++; a.stream.unanswered > maxUnanswered {
		a.drop(errors.New("the server is not answering"))
		return
	}
	a.send(&api.Report{Heartbeat: a.holdings()})
}

func (a *agent) holdings() *api.Heartbeat {
	c := a.condition
	beat := &api.Heartbeat{
		Applied: a.applied, IntervalNs: a.terms.GetHeartbeatNs(), Load: c.load, AvailableMemory: c.available, ShortOfMemory: c.short, BusyPorts: c.busyPorts,
		Away: c.away, Fault: c.fault, Folders: a.untoldFolders(),
	}
	for _, r := range a.byShare {
		beat.Holdings = append(beat.Holdings, r.describe())
	}
	for _, offered := range a.machine.GetGpus() {
		beat.Gpus = append(beat.Gpus, a.devices[offered.GetIndex()].use)
	}
	return beat
}

func (a *agent) receive(orders *api.Orders) {
	switch {
	case a.stream == nil:
		return
	case orders.GetEpoch() < a.epoch:
		a.drop(errors.New("the server's epoch is below one that this agent has served"))
		return
	case orders.GetRegister():
		a.drop(errors.New("the server had given this node up"))
		return
	}
	s := a.stream
	a.epoch, s.unanswered, s.heard, s.full = orders.GetEpoch(), 0, true, orders.GetFull()
	if terms := orders.GetTerms(); terms != nil {
		a.agree(terms)
	}
	a.acknowledge(orders.GetStored())
	a.heedShutdown(orders)
	if orders.GetSummons() != nil {
		a.answer(orders.GetSummons())
	}
	for _, order := range orders.GetOrders() {
		if open := order.Opening(); open != nil {
			slot := &s.environments[open.GetEnvironmentSlot()%api.EnvironmentSlots]
			*slot = cmp.Or(open.GetEnvironment(), *slot)
			open.Environment = *slot
		}
		if err := a.obey(order); err != nil {
			// The next heartbeat shows the server that the share is not here.
			slog.Error("cannot start a runner", "error", err)
		}
	}
	for r := range a.runners {
		if a.leaving {
			r.stop()
		}
		r.flush(a.patience())
	}
	if orders.GetSequence() != 0 {
		a.applied = orders.GetSequence()
	}
	if a.ready != nil {
		a.failure = a.noteBoot()
		a.ready()
		a.ready = nil
	}
}

func (a *agent) agree(terms *api.Terms) {
	slog.Info("attached", "node", a.name, "heartbeat", time.Duration(terms.GetHeartbeatNs()).String())
	a.terms = terms
	a.beat.Reset(max(time.Duration(terms.GetHeartbeatNs()), time.Millisecond))
}

// patience is how long a runner may keep a task without an agent. The rest of the timeout allows for the
// heartbeat that was due when the agent died.
func (a *agent) patience() int64 { return a.terms.GetTimeoutNs() * 3 / 4 }

// obey passes an order on to its share's runner.
func (a *agent) obey(order *api.Order) (err error) {
	r := a.byShare[order.GetShare()]
	if open := order.GetOpen(); open != nil && r == nil {
		if r, err = a.takeIdle(open); err != nil {
			return err
		}
		r.holding = runner.HoldingOf(order.GetShare(), open)
		r.grace, r.commands = time.Duration(open.GetSpec().GetGraceNs()), !open.GetSpec().GetWorker()
		a.byShare[order.GetShare()] = r
	}
	if r == nil {
		return nil
	}
	switch kind := order.GetKind().(type) {
	case *api.Order_Batch:
		r.holding.LastBatch = kind.Batch.GetTasks().GetBatch()
		r.grace = max(r.grace, time.Duration(kind.Batch.GetOpen().GetSpec().GetGraceNs())) // any heir may be the one that runs
		if r.dead || r.stopping {
			r.refuse(order)
		}
	case *api.Order_TimeLimitNs:
		r.holding.TimeLimitNs = kind.TimeLimitNs
	case *api.Order_Freeze:
		r.holding.Frozen = kind.Freeze
	case *api.Order_Release:
		a.release(r)
	case *api.Order_Stop:
		r.discarded = order.GetDiscard()
		r.stopWithin(order.GetGraceNs(), order.GetDiscard())
		return nil
	}
	if !r.dead && !r.stopping {
		r.held = append(r.held, order)
		a.supply(r)
	}
	return nil
}
