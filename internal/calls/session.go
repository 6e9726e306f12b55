package calls

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/ship"
	"github.com/skep/skep/internal/spec"
)

const (
	// Add waits while so many calls, or so many bytes of them, have yet to be sent.
	maxUnsentCalls = 8192
	maxUnsentBytes = 4 << 20
	// keepAlive is well within the time after which a silent client's job counts as abandoned.
	keepAlive = time.Minute
)

// ErrClosed is for a call that is added to a session that was closed.
var ErrClosed = errors.New("the executor is closed")

// Session is an open job. It is safe for concurrent use.
type Session struct {
	Job    int64
	client *client.Client
	// wake is signalled when there is something to send.
	wake chan struct{}
	// appended is signalled with the outcome of a request that adds calls or seals the job.
	appended chan error
	// done is closed once every call has had its result, and no more can be added.
	done chan struct{}
	fail context.CancelCauseFunc

	mu sync.Mutex
	// total counts the calls that were added, and pending has the receiver of each that has no result.
	total   int64
	pending map[int64]func(Result)
	unsent  unsent
	// room is closed when unsent has been taken.
	room   chan struct{}
	closed bool
	// err is why the session ended, if it was not by being closed.
	err error
}

// unsent is what the next requests will carry.
type unsent struct {
	items   *api.Values
	files   []ship.Source
	bytes   int64
	cancels [][2]int64
}

// Prepare makes a draft an open job of a worker. The caller adds the worker's own files to the parcel. Workers
// run in this process's folder on nodes that have it, unless the user ships files.
func Prepare(draft *spec.Draft, command []string) (*api.SubmitRequest, *ship.Parcel, error) {
	job := draft.Spec()
	job.Worker, job.Open, job.PreferCwd = true, true, len(job.GetShip()) == 0
	draft.SetCommand(command)
	request, _, err := draft.Request(strings.NewReader(""))
	if err != nil {
		return nil, nil, err
	}
	parcel, err := ship.NewParcel(job.GetCwd(), job.GetShip())
	return request, parcel, err
}

// Open submits what Prepare made, and starts to follow it. The session ends with ctx, which cancels the
// job. flush, if set, is called after each group of results.
func Open(ctx context.Context, c *client.Client, request *api.SubmitRequest, parcel *ship.Parcel, flush func()) (*Session, error) {
	parcel.For = []*api.JobSpec{request.GetSpec()}
	job, err := ship.Submit(ctx, c, request, []*ship.Parcel{parcel}, nil)
	if err != nil {
		return nil, err
	}
	s := &Session{
		Job: job, client: c, wake: make(chan struct{}, 1), appended: make(chan error, 1), done: make(chan struct{}), room: make(chan struct{}),
		pending: map[int64]func(Result){}, unsent: unsent{items: &api.Values{}},
	}
	ctx, s.fail = context.WithCancelCause(ctx)
	go s.send(ctx)
	go s.follow(ctx, flush)
	return s, nil
}

// Add adds a call, and returns its position. receive is then called exactly once, from any goroutine, and
// must not block. Add does not keep argument.
func (s *Session) Add(ctx context.Context, function Function, argument []byte, receive func(Result)) (int64, error) {
	if len(argument) > maxInlineArgument {
		argument = bytes.Clone(argument)
	}
	part, file := newPart(argument, maxInlineArgument)
	item := function.prefix + mark(file) + part

	s.mu.Lock()
	for !s.closed && (len(s.unsent.items.Values) >= maxUnsentCalls || s.unsent.bytes >= maxUnsentBytes) {
		room := s.room
		s.mu.Unlock()
		select {
		case <-room:
		case <-s.done:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	if s.closed {
		return 0, cmp.Or(s.err, ErrClosed)
	}
	s.unsent.add(item, function.file, file)
	s.pending[s.total] = receive
	s.total++
	s.signal()
	return s.total - 1, nil
}

func (u *unsent) add(item string, function, argument *ship.Source) {
	u.items.Values, u.bytes = append(u.items.Values, item), u.bytes+int64(len(item))
	if function == nil && argument == nil {
		return
	}
	var hashes []string
	for _, file := range []*ship.Source{function, argument} {
		if file == nil {
			continue
		}
		// A large function is mostly one that the server has, and must not leave room for only one call.
		if hashes = append(hashes, file.Hash); !slices.ContainsFunc(u.files, func(f ship.Source) bool { return f.Hash == file.Hash }) {
			u.files, u.bytes = append(u.files, *file), u.bytes+file.Size
			if file == function {
				u.bytes -= max(file.Size-maxUnsentBytes/4, 0)
			}
		}
	}
	u.padFiles()
	u.items.Files[len(u.items.Files)-1] = strings.Join(hashes, " ")
}

func (u *unsent) padFiles() {
	u.items.Files = append(u.items.Files, make([]string, len(u.items.Values)-len(u.items.Files))...)
}

func (s *Session) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Cancel gives up those of some calls that have no result. They get one at once, and their work is ended.
func (s *Session) Cancel(first, count int64, cause error) {
	if !s.deliver(first, count, func(int64) Result { return Result{Err: cause} }) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.unsent.cancels); n > 0 && s.unsent.cancels[n-1][0]+s.unsent.cancels[n-1][1] == first {
		s.unsent.cancels[n-1][1] += count
	} else {
		s.unsent.cancels = append(s.unsent.cancels, [2]int64{first, count})
	}
	s.signal()
}

// deliver gives results to those of some calls that have none yet, and says whether there were any.
func (s *Session) deliver(first, count int64, result func(position int64) Result) (some bool) {
	receivers := make([]func(Result), 0, min(count, 1024))
	for count > 0 {
		receivers = receivers[:min(count, int64(cap(receivers)))]
		s.mu.Lock()
		for i := range receivers {
			receivers[i] = s.pending[first+int64(i)]
			delete(s.pending, first+int64(i))
		}
		s.mu.Unlock()
		for _, receive := range receivers {
			if receive != nil {
				delivered := result(first)
				delivered.Position, some = first, true
				receive(delivered)
			}
			first, count = first+1, count-1
		}
	}
	return some
}

// send has one request on its way at a time, so calls that are added meanwhile share the next.
func (s *Session) send(ctx context.Context) {
	idle := time.NewTicker(keepAlive)
	defer idle.Stop()
	for first, sealed := int64(0), false; ; {
		silent := false
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-idle.C:
			silent = !sealed
		}
		s.mu.Lock()
		next, seal := s.unsent, s.closed && !sealed
		close(s.room)
		s.unsent, s.room = unsent{items: &api.Values{}}, make(chan struct{})
		s.mu.Unlock()

		var err error
		if len(next.items.Files) > 0 {
			next.padFiles()
		}
		if len(next.items.Values) > 0 || seal || silent {
			err = ship.Send(ctx, s.client, next.files, nil, func() error {
				_, err := client.Insist(ctx, s.client, s.client.Append, &api.AppendRequest{Job: s.Job, First: first, Items: next.items, Seal: seal})
				return err
			})
			first, sealed = first+int64(len(next.items.Values)), sealed || seal
			if err != nil || len(next.items.Values) > 0 || seal {
				select {
				case <-s.appended: //nolint:errcheck // an earlier request's, which succeeded
				default:
				}
				s.appended <- err
			}
		}
		for _, tasks := range next.cancels {
			if err == nil {
				_, err = client.Insist(ctx, s.client, s.client.Cancel, &api.CancelRequest{Job: s.Job, Index: new(tasks[0] + 1), Count: tasks[1]})
			}
		}
		if connect.CodeOf(err) == connect.CodeFailedPrecondition {
			return // the job takes no more, and follow says why once it has ended
		} else if err != nil {
			s.fail(err)
			return
		}
	}
}

// follow delivers results until the job has ended, and then ends the session.
func (s *Session) follow(ctx context.Context, flush func()) {
	var err error
	for after := int64(0); ; {
		var job *api.Job
		job, err = Follow(ctx, s.client, s.Job, &after, func(first, count int64, result func(int64) Result) { s.deliver(first, count, result) }, flush)
		if err != nil {
			break
		}
		if err = Ended(job); err != nil || s.finished(job) {
			break
		}
		// The server took this client for gone, and goes on when it gets another call.
		select {
		case <-ctx.Done():
		case err = <-s.appended:
		}
		if err != nil {
			break
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
		stop, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_, _ = client.Call(stop, s.client, s.client.Cancel, &api.CancelRequest{Job: s.Job}) // failing that, it is abandoned in time
	}
	s.fail(err)
	s.mu.Lock()
	s.closed, s.err = true, err
	left := slices.Sorted(maps.Keys(s.pending))
	s.mu.Unlock()
	for _, position := range left {
		s.deliver(position, 1, func(int64) Result { return Result{Err: cmp.Or(err, ErrCancelled)} })
	}
	if flush != nil {
		flush()
	}
	close(s.done)
}

// finished says whether a job that has ended is all that the session will ever make of it.
func (s *Session) finished(job *api.Job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed && job.GetTotal() == s.total
}

// Ended returns why a job was ended early, if it was.
func Ended(job *api.Job) error {
	switch {
	case job.GetReason() == "":
		return nil
	case job.GetState() == api.State_STATE_FAILED:
		return fmt.Errorf("job %d failed, because %s", job.GetId(), job.GetReason())
	}
	return fmt.Errorf("job %d was %w", job.GetId(), ErrCancelled)
}

// Close takes no more calls. The session ends once those that it has have their results.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.signal()
}

// Abort cancels the job, and ends the session for this cause.
func (s *Session) Abort(cause error) { s.fail(cause) }

// Err is why no more calls can be added, or nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		return nil
	}
	return cmp.Or(s.err, ErrClosed)
}

// Wait returns when the session has ended, with why if that was early.
func (s *Session) Wait() error {
	<-s.done
	return s.err
}
