package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/policy"
)

// ListDeclarations returns them all.
func (s *Server) ListDeclarations(context.Context, *api.ListDeclarationsRequest) (*api.ListDeclarationsResponse, error) {
	return &api.ListDeclarationsResponse{Declarations: s.policy.Load().Declarations()}, nil
}

// Apply changes declarations. The request is checked outside the loop, since any user may send one.
func (s *Server) Apply(ctx context.Context, request *api.ApplyRequest) (*api.ApplyResponse, error) {
	for {
		current, by := s.policy.Load(), caller(ctx)
		revision, err := current.Revise(request, by.isAdmin(current), time.Now().UnixNano())
		if err != nil {
			return nil, invalid(err)
		}
		for _, change := range revision.Changes {
			if err := by.permit(current, auth.Declare, auth.Change{Change: change, Next: revision.Policy}); err != nil {
				return nil, err
			}
			// Its jobs would be out of the sight of the owners above.
			if name := change.GetBefore().GetName(); change.GetAfter() == nil && !by.isAdmin(current) {
				if has, err := s.store.HasJobs(ctx, name); has || err != nil {
					return nil, cmp.Or(err, invalid(fmt.Errorf("project %s still has jobs; give it an end, or `skep rm` them first", name)))
				}
			}
		}
		if len(revision.Changes) == 0 {
			return &api.ApplyResponse{}, nil
		}
		var response *api.ApplyResponse
		if err := s.do(ctx, func(step *step, by *call) error {
			if step.core.Policy() == current { // or else someone was quicker, and it is checked again
				response = &api.ApplyResponse{Changes: revision.Changes, Effects: step.effects(revision)}
				if !request.GetDryRun() {
					step.revise(by, revision)
				}
			}
			return nil
		}); err != nil || response != nil {
			return response, err
		}
	}
}

func (s *step) revise(by *call, revision *policy.Revision) {
	s.core.SetPolicy(revision.Policy)
	s.commit.Declared, s.commit.Members = append(s.commit.Declared, revision.Changes...), append(s.commit.Members, revision.Moved...)
	for _, change := range revision.Changes {
		action := "apply"
		if change.GetAfter() == nil {
			action = "delete"
		}
		s.audit(by, action, "%s", changed(policy.KeyOfChange(change), change.GetBefore().Body(), change.GetAfter().Body()))
	}
}

// effects says what follows from a revision that its changes do not show.
func (s *step) effects(next *policy.Revision) (effects []string) {
	say := func(format string, args ...any) { effects = append(effects, fmt.Sprintf(format, args...)) }
	touched := map[string]bool{}
	for _, change := range next.Changes {
		if name := change.GetAfter().GetName(); change.GetAfter().GetPool() != nil {
			if touched[name] = true; !next.Granted(name) {
				say("no project is granted pool %s, so only an admin's --pool reaches it", name)
			}
		}
	}
	groups := map[string]bool{}
	for _, user := range next.Users() {
		for _, group := range user.GetGroups() {
			groups[group] = true
		}
	}
	for _, change := range next.Changes {
		before, after := change.GetBefore().GetProject(), change.GetAfter().GetProject()
		for _, group := range after.GetGroups() {
			if !groups[group] && !slices.Contains(before.GetGroups(), group) {
				say("nobody is in group %s yet", group)
			}
		}
		if before != nil && after.GetQuota() != nil && !proto.Equal(before.GetQuota(), after.GetQuota()) {
			say("tasks of project %s that are running past its new quota go on", change.GetAfter().GetName())
		}
	}
	for _, node := range s.core.Nodes() {
		pool := next.PoolOf(node.GetName(), node.GetSettings()).Name
		if pool != node.GetPool() {
			say("node %s moves from pool %s to pool %s", node.GetName(), node.GetPool(), pool)
		}
		if claimed := next.PoolByLabels(node.GetMachine().GetLabels()); claimed != nil && claimed.Name != pool && touched[claimed.Name] {
			say("node %s gives itself the labels of pool %s, which does not count; `skep node set %[1]s --label K=V` does", node.GetName(), claimed.Name)
		}
	}
	for _, user := range next.Moved {
		say("the default project of %s becomes %s", user.GetName(), cmp.Or(user.GetProject(), policy.Default))
	}
	if tasks := s.core.Displaced(next.Policy); tasks > 0 {
		say("%d running tasks are no longer granted their nodes, and are evicted", tasks)
	}
	return effects
}
