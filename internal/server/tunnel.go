package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/store"
	"github.com/skep/skep/internal/tunnel"
)

// tunnels joins clients to nodes. It reads the store, and asks nothing of the loop.
type tunnels struct {
	mu sync.Mutex
	// nodes has where to send summons, tickets who waits for an answer, and open how many each user has.
	nodes   map[string]chan *api.Summons
	tickets map[[2]string]chan answer
	open    map[string]int
}

// answer is a node's end, and what ends when the node is revoked.
type answer struct {
	*tunnel.Conn
	valid context.Context
}

const (
	maxTunnels   = 2048
	answerWithin = 10 * time.Second
)

func (t *tunnels) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

// serveNode returns the summons for a node's stream, until that calls done.
func (t *tunnels) serveNode(node string) (summons chan *api.Summons, done func()) {
	summons = make(chan *api.Summons, 256)
	t.locked(func() { put(&t.nodes, node, summons) })
	return summons, func() {
		t.locked(func() {
			if t.nodes[node] == summons {
				delete(t.nodes, node)
			}
		})
	}
}

// handleTunnel makes a handler of a function that refuses as the API does.
func handleTunnel(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := invalid(errors.New("a tunnel is asked for over HTTP/1.1, with the header Upgrade: " + tunnel.Protocol))
		if r.ProtoMajor == 1 && r.Header.Get("Upgrade") == tunnel.Protocol {
			err = serve(w, r)
		}
		if err != nil {
			_ = connect.NewErrorWriter().Write(w, r, withCause(r.Context(), err)) // it fails only if the caller has gone
		}
	}
}

func upgrade(w http.ResponseWriter, headers string) (*tunnel.Conn, error) {
	conn, buffer, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ", tunnel.Protocol, "\r\n", headers, "\r\n")
	return tunnel.NewConn(conn, buffer.Reader), nil
}

func (s *Server) serveTunnel(w http.ResponseWriter, r *http.Request) error {
	t, ctx, query, user := &s.tunnels, r.Context(), r.URL.Query(), caller(r.Context()).Name
	var count int
	t.locked(func() { count = t.open[user] + 1; put(&t.open, user, count) })
	defer t.locked(func() { t.open[user]-- })
	if count > maxTunnels {
		return connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("%s has %d tunnels open, which is the limit", user, maxTunnels))
	}
	id, err := strconv.ParseInt(query.Get("job"), 10, 64)
	var index *int64
	if query.Has("index") && err == nil {
		index = new(int64)
		*index, err = strconv.ParseInt(query.Get("index"), 10, 64)
	}
	if err != nil {
		return invalid(errors.New("a tunnel needs a job's number"))
	}
	run, found, err := s.findRunning(ctx, id, index, query.Has("wait"))
	if err != nil {
		return err
	}
	far, err := t.summon(ctx, id, run)
	if err != nil {
		return err
	}
	defer far.Close()
	near, err := upgrade(w, fmt.Sprint(tunnel.TaskHeader, ": ", found, "\r\n"))
	if err != nil {
		return err
	}
	// The request's own context would end as soon as the client had no more to send.
	for _, life := range []context.Context{caller(ctx).valid, far.valid, s.term} {
		defer context.AfterFunc(life, func() { _, _ = near.Close(), far.Close() })()
	}
	tunnel.Splice(near, far.Conn)
	return nil
}

// findRunning returns a task that is in a share, and its index. Without an index it is a job's first such.
func (s *Server) findRunning(ctx context.Context, id int64, index *int64, wait bool) (run store.Run, found int64, err error) {
	err = s.await(ctx, id, func(job *core.Job) (bool, error) {
		chosen, err := s.choose(ctx, id, index)
		if err != nil {
			return false, err
		}
		live := false
		if index == nil && job.Total > 1 {
			chosen.State = api.State_STATE_PAUSED
			if job.Running > 0 {
				chosen.State = api.State_STATE_RUNNING
			}
		}
		err = s.eachPage(ctx, chosen.TaskQuery, func(runs []store.Run) error {
			live = live || slices.ContainsFunc(runs, func(r store.Run) bool { return r.Live })
			if i := slices.IndexFunc(runs, func(r store.Run) bool { return r.Share != 0 }); i >= 0 {
				run, found = runs[i], chosen.tasks.Index(runs[i].First)
				return errEnough
			}
			return nil
		})
		switch {
		case errors.Is(err, errEnough):
			return true, nil
		case err == nil && index == nil && job.EndedAt != 0:
			err = connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("job %d has ended", id))
		case err == nil && index != nil && (job.EndedAt != 0 || !live):
			err = connect.NewError(connect.CodeFailedPrecondition, errors.New("that task has ended"))
		case err == nil && !wait:
			err = connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("it is not running yet; `skep why %d` says why", id))
		}
		return false, err
	})
	return run, found, err
}

// summon returns a connection from the node that has a task.
func (t *tunnels) summon(ctx context.Context, job int64, run store.Run) (answer, error) {
	summons, answered := &api.Summons{Ticket: rand.Text(), Share: run.Share, Job: job, Position: run.First}, make(chan answer, 1)
	key, sent := [2]string{run.Attempt.GetNode(), summons.GetTicket()}, false
	t.locked(func() {
		put(&t.tickets, key, answered)
		sent = offer(t.nodes[key[0]], summons)
	})
	defer t.locked(func() {
		delete(t.tickets, key)
		if len(answered) > 0 {
			_ = (<-answered).Close() // it came too late
		}
	})
	if sent {
		select {
		case far := <-answered:
			return far, nil
		case <-ctx.Done():
		case <-time.After(answerWithin):
		}
	}
	return answer{}, connect.NewError(connect.CodeUnavailable, cmp.Or(ctx.Err(), fmt.Errorf("node %s does not answer", key[0])))
}

func (s *Server) serveAnswer(w http.ResponseWriter, r *http.Request) error {
	t, by := &s.tunnels, caller(r.Context())
	key := [2]string{by.Name, r.URL.Query().Get("ticket")}
	known := false
	t.locked(func() { known = t.tickets[key] != nil })
	if !known {
		return notFound("this node has no such ticket")
	}
	conn, err := upgrade(w, "")
	if err != nil {
		return err
	}
	t.locked(func() {
		if !offer(t.tickets[key], answer{conn, by.valid}) {
			go conn.Close()
		}
		delete(t.tickets, key)
	})
	return nil
}
