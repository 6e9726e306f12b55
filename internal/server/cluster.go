package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/spec"
)

// defaultInvitation is how long an invitation is valid: time to walk to another machine.
const defaultInvitation = time.Hour

// GetCluster describes the server, and says who the caller is.
func (s *Server) GetCluster(ctx context.Context, _ *api.GetClusterRequest) (*api.Cluster, error) {
	return &api.Cluster{Version: api.Version, User: caller(ctx).Name, Listen: s.listening.String(), Public: !s.listening.IP.IsLoopback()}, nil
}

// ListNodes returns every node.
func (s *Server) ListNodes(ctx context.Context, _ *api.ListNodesRequest) (*api.ListNodesResponse, error) {
	response := &api.ListNodesResponse{}
	return response, s.loop.do(ctx, func(step *step) error {
		response.Nodes = step.core.Nodes()
		return nil
	})
}

// RemoveNode forgets a node and revokes its identity.
func (s *Server) RemoveNode(ctx context.Context, request *api.RemoveNodeRequest) (*api.RemoveNodeResponse, error) {
	return &api.RemoveNodeResponse{}, s.loop.do(ctx, func(step *step) error {
		if err := step.core.RemoveNode(request.GetName()); err != nil {
			return err
		}
		s.keyring.Revoke(func(c auth.Credential) bool { return c.Role == auth.Node && c.Name == request.GetName() })
		return nil
	})
}

// Invite makes a token with which nodes can join.
func (s *Server) Invite(ctx context.Context, request *api.InviteRequest) (*api.TokenResponse, error) {
	if request.GetUses() < 0 {
		return nil, invalid(errors.New("an invitation needs at least one use"))
	}
	return s.token(ctx, auth.Credential{Role: auth.Invited, Uses: cmp.Or(request.GetUses(), 1)}, cmp.Or(request.GetValidNs(), int64(defaultInvitation)))
}

// CreateToken makes another token for the caller. It never outlasts the caller's own.
func (s *Server) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.TokenResponse, error) {
	return s.token(ctx, caller(ctx), request.GetValidNs())
}

func (s *Server) token(ctx context.Context, credential auth.Credential, valid int64) (*api.TokenResponse, error) {
	if valid < 0 || valid > int64(spec.MaxDuration) {
		return nil, invalid(errors.New("a token can be valid for at most ten years"))
	}
	if end := time.Now().UnixNano() + valid; valid > 0 {
		credential.ExpiresAt = min(end, cmp.Or(credential.ExpiresAt, end))
	}
	secret, err := s.issue(ctx, credential)
	if err != nil {
		return nil, err
	}
	token := &api.Token{Secret: secret, Addresses: s.addresses(), Fingerprint: s.fingerprint}
	return &api.TokenResponse{Token: auth.FormatToken(token), ExpiresAt: credential.ExpiresAt}, nil
}

// Join admits a node. Its identity and the use of the invitation are one commit.
func (s *Server) Join(ctx context.Context, request *api.JoinRequest) (*api.JoinResponse, error) {
	if err := spec.ValidateName("node", request.GetName()); err != nil {
		return nil, invalid(err)
	}
	if len(request.GetSecret()) != auth.SecretBytes {
		return nil, invalid(errors.New("the node's secret has the wrong length"))
	}
	response := &api.JoinResponse{}
	return response, s.loop.do(ctx, func(step *step) (err error) {
		hash := auth.Hash(request.GetSecret())
		if known, ok := s.keyring.Find(hash); ok {
			if known.Role != auth.Node {
				return invalid(errors.New("a node needs a secret of its own"))
			}
			response.Name = known.Name
			return nil
		}
		invitation, _ := s.keyring.Find(caller(ctx).Hash)
		if invitation.Uses < 1 {
			return connect.NewError(connect.CodeUnauthenticated, errors.New("this invitation is used up; make another with `skep node invite`"))
		}
		if response.Name, err = step.core.AddNode(request.GetName(), request.GetRename()); err != nil {
			return err
		}
		invitation.Uses--
		step.putCredential(invitation)
		step.putCredential(auth.Credential{Hash: hash, Role: auth.Node, Name: response.Name})
		return nil
	})
}
