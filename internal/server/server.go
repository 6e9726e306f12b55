// Package server drives the core. One goroutine, the loop, applies events and commits their effects; the
// handlers check requests, keep bulk bytes and history away from the loop, and wait for its commits.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/blob"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
	"github.com/skep/skep/internal/tunnel"
	"github.com/skep/skep/internal/web"
)

// Server is one term of a server as the leader.
type Server struct {
	*seat
	blobs   *blob.Store
	keyring auth.Keyring
	// policy is the core's, as it was last committed.
	policy atomic.Pointer[policy.Policy]
	rates  rates
	// owner is the user whose token the home holds. admitting is held while that is replaced.
	owner     string
	admitting sync.Mutex
	loop      *loop
	watch     watchers
	newest    newestPages
	files     fileGuard
	// purgeable is signalled when a removed job has ended, and obsolete when a checkpoint or a job may have become that.
	purgeable, obsolete chan struct{}
	space               space
	// declaring is held from reading standing jobs until their changes are committed.
	declaring sync.Mutex
	// due has the schedules that are, and overgrown the jobs whose logs are. hooked and provided are signalled when a
	// webhook or a provider may have changed.
	due              inbox[core.Firing]
	overgrown        inbox[int64]
	hooked, provided chan struct{}
	// retrying is held from reading which tasks failed until they are committed as waiting.
	retrying sync.Mutex

	surveys surveys
	trend   trend
	commits commitTimes

	// term ends when the server stops leading.
	term        context.Context
	tunnels     tunnels
	reprieve    reprieve
	peers       atomic.Pointer[peers]
	id          string
	fingerprint []byte
}

func newServer(t *seat) *Server {
	s := &Server{seat: t, purgeable: make(chan struct{}, 1), obsolete: make(chan struct{}, 1), hooked: make(chan struct{}, 1), provided: make(chan struct{}, 1)}
	s.due.ready, s.overgrown.ready, s.loop = make(chan struct{}, 1), make(chan struct{}, 1), newLoop(s)
	s.space.ballast = t.config.Store + ".ballast"
	if t.shared() {
		s.space.ballast = filepath.Join(t.config.Home.ServerDir(), "ballast")
	}
	if !blob.InBucket(t.config.Blobs) {
		s.space.blobs = t.config.Blobs
	}
	s.peers.Store(&peers{})
	return s
}

// verifiedFirst is the size up to which a store is read through before it is served. A larger one is read meanwhile.
const verifiedFirst = 16 << 20

// lead serves until ctx ends, or another server may have taken over.
func (s *Server) lead(ctx context.Context) error {
	defer s.store.Resign()
	ctx, cancel := context.WithCancelCause(ctx)
	s.term = ctx
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel(nil)
	if s.store.Size() > verifiedFirst {
		workers.Go(func() {
			if err := s.store.Verify(ctx); errors.Is(err, store.ErrDamaged) {
				cancel(err)
			}
		})
	} else if err := s.store.Verify(ctx); errors.Is(err, store.ErrDamaged) {
		return err
	}
	state, err := s.loop.load()
	if err != nil && s.space.check(err) {
		state, err = s.loop.load()
	}
	if err != nil {
		return err
	}
	if s.blobs, err = s.openBlobs(state.ID); err != nil {
		return err
	}
	s.blobs.Epoch = state.Epoch
	if !s.served {
		if err := s.checkBlobs(ctx, s.blobs); err != nil {
			return err
		}
	}
	if state.New && s.shared() {
		slog.Warn("the store was empty, so this is a new cluster", "store", s.store.String())
	}
	tlsConfig, fingerprint, err := auth.ServerTLS(state.Certificate)
	if err != nil {
		return err
	} else if err := s.trusted.offer(tlsConfig); err != nil {
		return err
	}
	s.id, s.fingerprint, s.owner = state.ID, fingerprint, state.Owner
	tlsConfig.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if !s.store.Leads() {
			return nil, errStandingBy
		}
		return nil, nil
	}

	workers.Go(func() { cancel(s.loop.run(ctx)) })
	if s.shared() {
		if err := s.meetPeers(ctx); err != nil {
			return err
		}
		workers.Go(func() { s.keepPeers(ctx) })
	}
	for _, work := range []func(context.Context){s.purge, s.holdSpace, s.keepWebhooks, s.keepProviders, s.keepTrend} {
		workers.Go(func() { work(ctx) })
	}
	workers.Go(func() { s.due.serve(ctx, s.fire) })
	workers.Go(func() { s.overgrown.serve(ctx, s.rotate) })
	if err := s.admitOwner(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return s.serve(ctx, cancel, tlsConfig)
}

func (s *Server) serve(ctx context.Context, cancel context.CancelCauseFunc, tlsConfig *tls.Config) error {
	local, err := home.Listen(s.config.Home.Socket())
	if err != nil {
		return err
	}
	pages := s.pages()
	all := s.whileLeading(s.api(pages))
	defer s.serveHTTP(local, all, cancel)()
	stopRemote, err := s.serveOn(s.remote, tlsConfig, all, cancel)
	if err != nil {
		return err
	}
	defer stopRemote()
	stopPlain, err := s.serveOn(s.plain, nil, pages, cancel)
	if err != nil {
		return err
	}
	defer stopPlain()
	if s.shared() {
		slog.Info("leading")
	}
	s.ready()
	<-ctx.Done()
	return context.Cause(ctx)
}

// pages is all that is not the API. The dashboard calls that on the socket, as anyone would.
func (s *Server) pages() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", serveHealth)
	mux.HandleFunc("GET /readyz", s.serveReadiness)
	mux.Handle("GET "+auth.Metrics, s.authenticate(http.HandlerFunc(s.serveMetrics)))
	mux.Handle("/", web.New(client.New(client.Target{Socket: s.config.Home.Socket()}, false)))
	return mux
}

func (s *Server) api(rest http.Handler) http.Handler {
	// Compression costs more than it saves on the networks that clusters have.
	options := connect.WithHandlerOptions(connect.WithCompression("gzip", nil, nil), connect.WithReadMaxBytes(api.MaxRequest), connect.WithInterceptors(causes{}),
		connect.WithCodec(strictJSON("json")), connect.WithCodec(strictJSON("json; charset=utf-8")))
	mux := http.NewServeMux()
	mux.Handle(api.NewJobServiceHandler(s, options))
	mux.Handle(api.NewClusterServiceHandler(s, options, connect.WithReadMaxBytes(spec.MaxSpecBytes)))
	mux.Handle(api.NewAdminServiceHandler(s, options, connect.WithReadMaxBytes(2*spec.MaxDeclarationBytes)))
	mux.Handle(api.NewStandingServiceHandler(s, options, connect.WithReadMaxBytes(spec.MaxSpecBytes)))
	mux.Handle(api.NewEventServiceHandler(s, options, connect.WithReadMaxBytes(spec.MaxSpecBytes)))
	mux.Handle(api.NewNodeServiceHandler(s, options, connect.WithReadMaxBytes(api.MaxReport)))
	mux.Handle("POST "+tunnel.Path, handleTunnel(s.serveTunnel))
	mux.Handle("POST "+tunnel.AnswerPath, handleTunnel(s.serveAnswer))
	guarded := s.authenticate(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/skep.") {
			guarded.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}

// serveOn serves on a copy of a listener, so that stopping closes the connections and keeps the port.
func (t *seat) serveOn(listener *net.TCPListener, config *tls.Config, handler http.Handler, failed func(error)) (stop func(), err error) {
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	copied, err := net.FileListener(file)
	if err != nil {
		return nil, err
	} else if config != nil {
		copied = tls.NewListener(copied, config)
	}
	return t.serveHTTP(copied, handler, failed), nil
}

// receiveWindow is what a node can send in each round trip, and the most that net/http allows.
const receiveWindow = 4<<20 - 1

func (t *seat) serveHTTP(listener net.Listener, handler http.Handler, failed func(error)) (stop func()) {
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler:           handler,
		Protocols:         protocols,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		HTTP2: &http.HTTP2Config{
			// A stream to a dead node is closed even while a write to it is blocked.
			SendPingTimeout: t.config.NodeTimeout, PingTimeout: t.config.NodeTimeout,
			MaxReceiveBufferPerConnection: receiveWindow, MaxReceiveBufferPerStream: receiveWindow,
		},
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	var serving sync.WaitGroup
	serving.Go(func() { failed(server.Serve(listener)) })
	return func() {
		_ = server.Close() // its error is the listener's, which is of no more use
		serving.Wait()
	}
}

// coreConfig is the part of the configuration that the core takes.
func (s *Server) coreConfig() core.Config { return core.Config{NodeTimeout: s.config.NodeTimeout} }
