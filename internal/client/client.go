// Package client reaches a cluster's API, over its local socket or pinned TLS, and rides through lost
// connections. It knows nothing of the server's insides.
package client

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/home"
)

// Target is a cluster and a credential for it.
type Target struct {
	// Socket is the server's local socket. If it is empty, the token says where the server is.
	Socket string
	Token  *api.Token
	// Home, if set, is where the addresses of the cluster's servers are remembered.
	Home home.Home
}

// Local is the server of a home, as its owner. A token that has addresses is that of a server which may be standing by.
func Local(h home.Home) (Target, error) {
	text, err := os.ReadFile(h.OwnerToken())
	if err != nil {
		return Target{}, err
	}
	token, err := auth.ParseToken(string(text))
	if len(token.GetAddresses()) > 0 {
		return Target{Token: token, Home: h}, nil
	}
	return Target{Socket: h.Socket(), Token: token}, err
}

// String says where the cluster is.
func (t Target) String() string {
	if t.Socket != "" {
		return "the local cluster"
	}
	return "the cluster at " + t.Token.GetAddresses()[0]
}

// Client calls a cluster.
type Client struct {
	api.JobServiceClient
	api.ClusterServiceClient
	api.AdminServiceClient
	api.NodeServiceClient
	api.StandingServiceClient
	api.EventServiceClient
	Target Target
	// Notify, if set, is told when the connection has been lost for a while.
	Notify func(message string)

	transport *http.Transport
	route     route
	bearer    string
	// reached is set once the server has been.
	reached atomic.Bool
}

// New returns a client. It speaks HTTP/1.1, which is the cheaper for single calls, unless streams is set,
// which Attach needs.
func New(target Target, streams bool) *Client {
	c := &Client{Target: target, route: route{target: target}, bearer: "Bearer " + auth.FormatToken(&api.Token{Secret: target.Token.GetSecret()})}
	protocols, protocol := &http.Protocols{}, "http/1.1"
	if streams {
		protocol = "h2"
	}
	// Dialling does the TLS, so to the transport both kinds of connection are plain.
	protocols.SetUnencryptedHTTP2(streams)
	protocols.SetHTTP1(!streams)
	c.transport = &http.Transport{
		Protocols:           protocols,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 256,
		// An SDK's job has a client that nobody closes.
		IdleConnTimeout: 10 * time.Second,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := c.route.dial(ctx, protocol)
			if err == nil {
				c.reached.Store(true)
			}
			return conn, err
		},
	}
	const url = "http://skep"
	options := connect.WithClientOptions(connect.WithAcceptCompression("gzip", nil, nil), connect.WithReadMaxBytes(api.MaxRequest))
	c.JobServiceClient = api.NewJobServiceClient(c, url, options)
	c.ClusterServiceClient = api.NewClusterServiceClient(c, url, options)
	c.AdminServiceClient = api.NewAdminServiceClient(c, url, options)
	c.NodeServiceClient = api.NewNodeServiceClient(c, url, options)
	c.StandingServiceClient = api.NewStandingServiceClient(c, url, options)
	c.EventServiceClient = api.NewEventServiceClient(c, url, options)
	return c
}

type bearerKey struct{}

// As has the calls that are made with a context carry another token than their client's.
func As(ctx context.Context, token string) context.Context {
	return context.WithValue(ctx, bearerKey{}, "Bearer "+token)
}

// Do sends a request with the client's credential.
func (c *Client) Do(request *http.Request) (*http.Response, error) {
	bearer, _ := request.Context().Value(bearerKey{}).(string)
	request.Header.Set("Authorization", cmp.Or(bearer, c.bearer))
	response, err := c.transport.RoundTrip(request)
	if err == nil {
		c.Learn(response.Header.Get(ServersHeader))
	}
	return response, err
}

// Close closes the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }
