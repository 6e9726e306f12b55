package server

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/spec"
)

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
