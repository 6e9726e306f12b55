package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/store"
)

// link is the server's end of one agent's stream. Mail is delivered in order or the stream ends, so the
// agent never sees an order without all that went before it.
type link struct {
	node   string
	outbox chan core.Mail
	// ctx ends when the link is closed.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// These belong to the goroutine that sends.
	items itemReader
	// environments has the hash of what the agent has in each slot, and sent counts those that it was sent.
	environments [api.EnvironmentSlots]string
	sent         int
}

// outboxSize is how far an agent may fall behind before its stream is closed and it must say hello again.
const outboxSize = 256

var errReplaced = connect.NewError(connect.CodeUnavailable, errors.New("the server has closed this stream"))

func (l *link) close() { l.cancel(errReplaced) }

// post never blocks, since the loop calls it.
func (l *link) post(mail core.Mail) {
	if l.ctx.Err() == nil && !offer(l.outbox, mail) {
		l.close()
	}
}

// Attach serves an agent's stream.
func (s *Server) Attach(ctx context.Context, stream *connect.BidiStream[api.Report, api.Orders]) error {
	l := &link{node: caller(ctx).Name, outbox: make(chan core.Mail, outboxSize), items: itemReader{server: s}}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	defer l.close()
	go func() {
		l.cancel(s.receive(l, stream))
		// This comes after the link's last report, so it cannot be undone by one.
		_ = s.loop.do(context.WithoutCancel(ctx), func(step *step) error {
			if step.links[l.node] == l {
				delete(step.links, l.node)
				step.core.Detach(l.node)
			}
			return nil
		}) // a failed commit detaches every node
	}()
	// A heartbeat can be stuck behind output on a slow network, so the agent needs other signs of life.
	quiet := time.NewTicker(s.config.NodeTimeout / 6)
	defer quiet.Stop()
	var summoned chan *api.Summons
	for epoch, spoke, told := int64(0), true, ""; ; {
		var err error
		select {
		case <-l.ctx.Done():
			err = context.Cause(l.ctx)
		case summons := <-summoned:
			err = stream.Send(&api.Orders{Epoch: epoch, Full: s.space.short.Load(), Summons: summons})
		case mail := <-l.outbox:
			if summoned == nil { // its hello has been taken
				var done func()
				summoned, done = s.tunnels.serveNode(l.node)
				defer done()
			}
			if servers := s.peers.Load().header; servers != told {
				mail.Orders.Servers, told = servers, servers
			}
			epoch, spoke, err = mail.Orders.GetEpoch(), true, s.send(l, stream, mail)
		case <-quiet.C:
			if !spoke && epoch != 0 && s.store.Leads() {
				err = stream.Send(&api.Orders{Epoch: epoch, Full: s.space.short.Load()})
			}
			spoke = false
		}
		if err != nil {
			return err
		}
	}
}

func (s *Server) receive(l *link, stream *connect.BidiStream[api.Report, api.Orders]) error {
	for {
		report, err := stream.Receive()
		if machine := report.GetHello().GetMachine(); machine != nil && machine.GetAddress() == "" {
			machine.Address = s.addressOf(stream.Peer().Addr)
		}
		if err == nil {
			err = s.report(l, report)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Server) report(l *link, report *api.Report) error {
	if err := s.spare(l.ctx, report); err != nil {
		return err
	}
	// Archives have blobs of their own, since a checkpoint is deleted long before its job's output is.
	var output, archives []*api.Chunk
	for _, event := range report.GetEvents() {
		if chunk := event.Bulk(); chunk != nil && event.GetArchive() != nil {
			archives = append(archives, chunk)
		} else if chunk != nil {
			output = append(output, chunk)
		}
		if event.Oversized() {
			return invalid(errors.New("a result is larger than any that a runner makes"))
		}
	}
	var extents []store.Extent
	for _, chunks := range [...][]*api.Chunk{output, archives} {
		parts := make([][]byte, len(chunks))
		for i, chunk := range chunks {
			parts[i] = chunk.GetData()
		}
		packed, blob, err := s.pack(parts)
		if err != nil {
			s.space.check(err)
			slog.Error("cannot store output", "node", l.node, "error", err)
			return fmt.Errorf("the server cannot store output: %w", err)
		}
		defer s.discard(l.ctx, blob)
		extents = append(extents, packed...)
	}
	return s.loop.do(l.ctx, func(step *step) error {
		current := step.links[l.node]
		if l.ctx.Err() != nil || current != l && report.GetHello() == nil {
			return errReplaced
		}
		if caller(l.ctx).valid.Err() != nil {
			return errNotAccepted
		}
		if err := step.core.Report(l.node, report); err != nil {
			return err
		}
		if current != l {
			if current != nil {
				current.close()
			}
			step.links[l.node] = l
		}
		for i, chunk := range slices.Concat(output, archives) {
			put(&step.commit.Extents, chunk, extents[i])
		}
		return nil
	})
}

// spare refuses a report with output while the disk is full, so that the output waits on its node. That of cancelled jobs
// is dropped instead, or they could never end and make room.
func (s *Server) spare(ctx context.Context, report *api.Report) error {
	bulky := func(event *api.Event) bool { return event.Bulk() != nil }
	if !s.space.short.Load() || !slices.ContainsFunc(report.GetEvents(), bulky) {
		return nil
	}
	return s.loop.do(ctx, func(step *step) error {
		report.Events = slices.DeleteFunc(report.Events, func(event *api.Event) bool {
			share := step.core.Addressee(event)
			return bulky(event) && (share == nil || share.Discarded() || step.core.Job(share.JobID).Removed)
		})
		if slices.ContainsFunc(report.GetEvents(), bulky) {
			return errDiskFull
		}
		return nil
	})
}

// messageBytes is the size beyond which mail is split over several messages.
const messageBytes = 4 << 20

// send completes mail with what the core does not hold, and sends it.
func (s *Server) send(l *link, stream *connect.BidiStream[api.Report, api.Orders], mail core.Mail) error {
	var orders []*api.Order
	size := 0
	for i, order := range mail.Orders.GetOrders() {
		if err := s.complete(l, order, mail.Jobs[i]); err != nil {
			if err := s.failJob(l.ctx, mail.Jobs[i].ID, err); err != nil {
				return err
			}
			continue
		}
		orders = append(orders, order)
		if size += proto.Size(order); size > messageBytes {
			// Only the last message has the sequence, since it vouches for everything before it.
			if err := stream.Send(&api.Orders{Epoch: mail.Orders.GetEpoch(), Terms: mail.Orders.GetTerms(), Orders: orders}); err != nil {
				return err
			}
			orders, size = nil, 0
		}
	}
	mail.Orders.Orders, mail.Orders.Full = orders, s.space.short.Load()
	return stream.Send(mail.Orders)
}

// failJob ends a job whose orders cannot be completed. Ending the stream instead would only bring the same
// orders again, and keep other jobs' from ever arriving.
func (s *Server) failJob(ctx context.Context, id int64, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if passing(cause) {
		return cause
	}
	slog.Error("cannot read a job's items or environment", "job", id, "error", cause)
	return s.loop.do(ctx, func(step *step) error {
		if job := step.core.Job(id); job != nil {
			step.core.Fail(job, "the server cannot read its items or environment: "+cause.Error())
		}
		return nil
	})
}

func (s *Server) complete(l *link, order *api.Order, job core.JobRef) (err error) {
	if open := order.Opening(); open != nil {
		slot := slices.Index(l.environments[:], job.Environment)
		if slot < 0 {
			if open.Environment, err = s.store.Environment(l.ctx, job.Environment); err != nil {
				return err
			}
			slot, l.sent = l.sent%len(l.environments), l.sent+1
			l.environments[slot] = job.Environment
		}
		open.EnvironmentSlot = uint32(slot)
	}
	if batch := order.GetBatch(); batch != nil && job.Width > 0 {
		batch.Values, batch.Files, err = l.items.read(l.ctx, job.ID, int64(job.Width), batch.GetTasks().GetFirst(), batch.GetTasks().GetCount())
	}
	return err
}
