package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/spec"
)

// defaultInvitation is how long an invitation is valid: time to walk to another machine.
const defaultInvitation = time.Hour

// GetCluster describes the server, and says who the caller is.
func (s *Server) GetCluster(ctx context.Context, _ *api.GetClusterRequest) (*api.Cluster, error) {
	return &api.Cluster{
		Version: api.Version, User: caller(ctx).Name, Admin: caller(ctx).isAdmin(s.policy.Load()),
		Listen: s.listening.String(), Public: !s.listening.IP.IsLoopback(),
	}, nil
}

// ListNodes returns every node.
func (s *Server) ListNodes(ctx context.Context, _ *api.ListNodesRequest) (*api.ListNodesResponse, error) {
	response := &api.ListNodesResponse{}
	return response, s.loop.do(ctx, func(step *step) error {
		response.Nodes = step.core.Nodes()
		return nil
	})
}

// ListEntitlements says how the cluster is divided.
func (s *Server) ListEntitlements(ctx context.Context, _ *api.ListEntitlementsRequest) (*api.ListEntitlementsResponse, error) {
	response := &api.ListEntitlementsResponse{}
	return response, s.loop.do(ctx, func(step *step) error {
		response.Entitlements = step.core.Entitlements()
		return nil
	})
}

// SetNode changes what an admin says about a node.
func (s *Server) SetNode(ctx context.Context, request *api.SetNodeRequest) (*api.SetNodeResponse, error) {
	response := &api.SetNodeResponse{}
	return response, s.do(ctx, func(step *step, by *call) error {
		node, err := step.core.Node(request.GetName())
		if err != nil {
			return err
		}
		before := node.Settings
		after := proto.CloneOf(cmp.Or(before, &api.NodeSettings{}))
		if err := spec.CopyFields(after, request.GetSettings(), request.GetFields(), "labels", "pool", "owner", "reserved", "roles", "self_named"); err != nil {
			return invalid(err)
		}
		if err := step.checkSettings(request.GetSettings()); err != nil {
			return err
		}
		step.core.SetNode(node, after)
		step.audit(by, "node set", "%s", changed(node.Name, before.ProtoReflect(), after.ProtoReflect()))
		response.Pool = step.core.Policy().PoolOf(node.Name, after).Name
		return nil
	})
}

func (s *step) checkSettings(settings *api.NodeSettings) error {
	current := s.core.Policy()
	if pool := settings.GetPool(); pool != "" && current.Pool(pool) == nil {
		return notFound("there is no pool %.100q; `skep get pool` shows them", pool)
	}
	err := spec.ValidateFields(settings.ProtoReflect())
	if settings.GetOwner() != "" {
		err = cmp.Or(err, current.CheckUser(settings.GetOwner()))
	}
	for _, role := range slices.Sorted(maps.Keys(settings.GetRoles())) {
		err = cmp.Or(err, spec.ValidateName("role", role))
	}
	if err != nil {
		return invalid(err)
	}
	return nil
}

// RemoveNode forgets a node and revokes its identity, which ends its stream.
func (s *Server) RemoveNode(ctx context.Context, request *api.RemoveNodeRequest) (*api.RemoveNodeResponse, error) {
	return &api.RemoveNodeResponse{}, s.do(ctx, func(step *step, by *call) error {
		node, err := step.core.Node(request.GetName())
		if err == nil {
			err = step.core.RemoveNode(node, request.GetForce())
		}
		if err != nil {
			return err
		}
		step.revoke(func(c auth.Credential) bool { return c.Role == auth.Node && c.Name == node.Name })
		delete(step.links, node.Name)
		step.audit(by, "node remove", "%s", node.Name)
		return nil
	})
}

// Invite makes a token with which nodes can join.
func (s *Server) Invite(ctx context.Context, request *api.InviteRequest) (response *api.TokenResponse, err error) {
	if request.Uses = cmp.Or(request.GetUses(), 1); request.GetUses() < 0 || request.GetUses() > 1 && request.GetName() != "" {
		return nil, invalid(errors.New("an invitation needs at least one use, and can have only one if it fixes a name"))
	}
	if err := spec.ValidateName("node", request.GetName()); err != nil && request.GetName() != "" {
		return nil, invalid(err)
	}
	err = s.do(ctx, func(step *step, by *call) error {
		if err := step.checkSettings(request.GetSettings()); err != nil {
			return err
		}
		response, err = step.issue(auth.Credential{Role: auth.Invited, Name: by.Name, Invitation: request}, cmp.Or(request.GetValidNs(), int64(defaultInvitation)))
		if err == nil {
			what := fmt.Sprintf("token %s for %s", response.GetId(), cmp.Or(request.GetName(), spec.Count(request.GetUses(), "node")))
			step.audit(by, "node invite", "%s", changed(what, nil, request.GetSettings().ProtoReflect()))
		}
		return err
	})
	return response, err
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
	return response, s.do(ctx, func(step *step, by *call) (err error) {
		hash := auth.Hash(request.GetSecret())
		if known, _, ok := s.keyring.Find(hash); ok {
			if known.Role != auth.Node {
				return invalid(errors.New("a node needs a secret of its own"))
			}
			response.Name = known.Name
			return nil
		}
		credential, _, _ := s.keyring.Find(by.Hash)
		invitation := proto.CloneOf(credential.Invitation)
		if invitation.GetUses() < 1 {
			return connect.NewError(connect.CodeUnauthenticated, errors.New("this invitation is used up; make another with `skep node invite`"))
		}
		fixed := invitation.GetName() != ""
		if response.Name, err = step.core.FreeName(cmp.Or(invitation.GetName(), request.GetName()), request.GetRename() && !fixed); err != nil {
			return err
		}
		settings := proto.CloneOf(cmp.Or(invitation.GetSettings(), &api.NodeSettings{}))
		settings.Inviter, settings.SelfNamed = by.Name, !fixed && step.core.Policy().Lists(response.GetName())
		step.core.AddNode(response.GetName(), settings)
		invitation.Uses--
		credential.Invitation = invitation
		step.putCredential(credential)
		step.putCredential(auth.Credential{Hash: hash, Role: auth.Node, Name: response.GetName(), CreatedAt: time.Now().UnixNano()})
		step.audit(by, "node join", "%s", response.GetName())
		return nil
	})
}
