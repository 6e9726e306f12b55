package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

// defined is a standing job as the loop had it, for use outside.
type defined struct {
	declaration *api.Declaration
	number      int64
}

func definedAs(s *core.Standing) *defined { return &defined{s.Declaration, s.Current} }

// readDefinition returns the whole declaration.
func (s *Server) readDefinition(ctx context.Context, of *defined) (d *api.Declaration, err error) {
	d = proto.CloneOf(of.declaration)
	d.Job, d.Source, err = s.store.Definition(ctx, policy.KeyOf(d), of.number)
	return d, err
}

// standingPlan is what an Apply does to standing jobs.
type standingPlan struct {
	changes   []*standingChange
	manifests []string
}

type standingChange struct {
	// Both are whole.
	before, after *api.Declaration
	// sub is set if it has a new definition. job is that, encoded.
	sub *submission
	job []byte
}

func (c *standingChange) key() policy.Key { return policy.KeyOf(cmp.Or(c.after, c.before)) }

func (p *standingPlan) release(ctx context.Context, s *Server) {
	for _, change := range p.changes {
		if change.sub != nil {
			s.release(ctx, change.sub)
		}
	}
}

func (p *standingPlan) shown() (changes []*api.Change) {
	for _, change := range p.changes {
		changes = append(changes, &api.Change{Before: change.before, After: change.after})
	}
	return changes
}

// planStanding compares a request with what there is.
func (s *Server) planStanding(ctx context.Context, plan *standingPlan, request *api.ApplyRequest) error {
	all := slices.Concat(request.GetDeclarations(), request.GetDeletions())
	if len(all) == 0 {
		return nil
	}
	existing := map[policy.Key]*defined{}
	if err := s.do(ctx, func(step *step, by *call) error {
		for i, d := range all {
			key := policy.KeyOf(d)
			if _, twice := existing[key]; twice {
				return invalid(fmt.Errorf("%.120s is given twice", key))
			}
			right := map[bool]auth.Right{true: auth.Own, false: auth.Delete}[i < len(request.GetDeclarations())]
			switch found, err := step.standing(by, right, key); {
			case err == nil:
				existing[key] = definedAs(found)
			case right == auth.Delete:
				return err
			case step.core.Standing(key) != nil:
				return invalid(fmt.Errorf("%s is another user's; choose another name", key))
			default:
				existing[key] = nil
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for i, d := range all {
		change, err := &standingChange{}, error(nil)
		if was := existing[policy.KeyOf(d)]; was != nil {
			if change.before, err = s.readDefinition(ctx, was); err != nil {
				return err
			}
		}
		if plan.changes = append(plan.changes, change); i >= len(request.GetDeclarations()) {
			continue
		}
		change.after = d
		if err := s.compare(change, caller(ctx).Name); err != nil {
			return invalid(fmt.Errorf("%.120s: %s", policy.KeyOf(d), client.Message(err)))
		} else if change.sub == nil && proto.Equal(change.before.Body().Interface(), d.Body().Interface()) {
			plan.changes = plan.changes[:len(plan.changes)-1]
		} else if change.sub != nil && !request.GetDryRun() {
			plan.manifests = append(plan.manifests, change.sub.manifests...)
		}
	}
	return nil
}

// compare completes a declaration, and prepares its job unless that is as it was.
func (s *Server) compare(change *standingChange, user string) (err error) {
	d, before := change.after, change.before
	d.Owner, d.DeclaredAt, d.AdminsGroups = user, cmp.Or(before.GetDeclaredAt(), time.Now().UnixNano()), nil
	job := d.GetJob().GetSpec()
	switch err := policy.Validate(d); {
	case err != nil:
		return err
	case job == nil:
		return errors.New("it has no job")
	case len(job.GetAfter()) > 0 || job.GetStartAt() != 0 || job.GetOpen():
		return errors.New("a standing job takes neither `after` nor `at`, and is not open")
	case d.GetService() == nil && job.GetService() != nil:
		return errors.New("only a service has a health")
	case before != nil && before.GetService().GetEveryNode() != d.GetService().GetEveryNode():
		return errors.New("every_node cannot be changed; delete it first, or choose another name")
	case d.GetService() != nil:
		if job.Service = cmp.Or(job.Service, &api.Health{}); d.GetService().GetEveryNode() {
			job.MaxPerNode = 1
		}
	}
	parameters, _ := spec.Parameters(d.GetTemplate(), nil) // it is valid
	d.Job.Key, d.Job.Environment, job.Name = "", cmp.Or(d.Job.Environment, &api.Environment{}), cmp.Or(job.Name, d.GetName())
	setParameters(d.GetJob(), parameters)
	if err := keepSecrets(d.GetJob(), before.GetJob()); err != nil {
		return err
	}
	// What is inherited differs from one terminal to the next, so it is taken only along with some other change.
	if before != nil {
		was := proto.CloneOf(before.GetJob())
		was.Environment.Inherited, was.Environment.Umask = d.Job.Environment.GetInherited(), d.Job.Environment.Umask
		if proto.Equal(was, d.GetJob()) {
			d.Source = before.GetSource()
			return nil
		}
	}
	if change.job, err = proto.Marshal(d.GetJob()); err != nil {
		return err
	}
	change.sub = &submission{}
	return s.prepare(change.sub, user, proto.CloneOf(d.GetJob()))
}

func setParameters(request *api.SubmitRequest, parameters map[string]string) {
	request.Spec.Parameters = parameters
	for _, step := range request.GetSteps() {
		if step.GetSpec() != nil {
			step.Spec.Parameters = parameters
		}
	}
}

// keepSecrets gives the variables that `get` does not show the values that they had.
func keepSecrets(request, before *api.SubmitRequest) error {
	earlier := map[string][]string{}
	for _, step := range before.GetSteps() {
		earlier[step.GetSpec().GetStep()] = step.GetSet()
	}
	keep := func(variables, were []string) error {
		for i, variable := range variables {
			if name, value, _ := strings.Cut(variable, "="); value == api.Kept {
				if !slices.ContainsFunc(were, func(was string) bool { return strings.HasPrefix(was, name+"=") }) {
					return fmt.Errorf("its variable %.100s has no value to keep; write one in place of %s", name, api.Kept)
				}
				variables[i] = name + "=" + spec.Getenv(were, name)
			}
		}
		return nil
	}
	err := keep(request.GetEnvironment().GetSet(), before.GetEnvironment().GetSet())
	for _, step := range request.GetSteps() {
		err = cmp.Or(err, keep(step.GetSet(), slices.Concat(before.GetEnvironment().GetSet(), earlier[step.GetSpec().GetStep()])))
	}
	return err
}

// admit refuses a plan unless all of it can be carried out under a revision, and returns what its user should know.
func (p *standingPlan) admit(s *step, by *call, revision *policy.Revision) (notices []string, err error) {
	var more, bytes int64
	coming := map[policy.Key]bool{}
	for _, change := range p.changes {
		if coming[change.key()] = change.after != nil; change.before == nil {
			more++
		}
		bytes += int64(len(change.job))
	}
	for _, change := range p.changes {
		key := change.key()
		if schedule := change.after.GetSchedule(); schedule != nil && change.before == nil && schedule.GetZone() == "" && !strings.HasPrefix(schedule.GetCron(), "@every") {
			notices = append(notices, key.String()+" has no zone, so its times are in UTC")
		}
		if change.sub == nil {
			continue
		} else if change.before != nil && change.before.GetSource() == change.after.GetSource() {
			notices = append(notices, key.String()+" has other files or items, or other values in its variables")
		}
		notice, err := "", s.checkNeeds(by, change.sub.jobs, coming)
		for _, job := range change.sub.jobs {
			if err == nil && len(revision.Changes) > 0 {
				err = revision.Admit(job.User, job.Spec, time.Now().UnixNano()) // which nodes it then has is for `why` to say
			} else if err == nil {
				notice, err = s.core.Admit(job.User, job.Spec, max(job.Total, 1), 0)
			}
		}
		if err != nil {
			return nil, invalid(fmt.Errorf("%s: %s", key, client.Message(err)))
		} else if notice != "" {
			notices = append(notices, key.String()+": "+notice)
		}
	}
	if bytes == 0 {
		return notices, nil
	}
	return notices, s.core.RoomToDeclare(by.Name, more, bytes)
}

// carryOut returns the new versions of services.
func (p *standingPlan) carryOut(s *step, by *call) (versions map[string]int64) {
	for _, change := range p.changes {
		was := s.core.Standing(change.key())
		if change.after == nil {
			if was != nil {
				s.auditStanding(by, was, "delete")
				s.core.Delete(was)
				s.revoke(func(c auth.Credential) bool {
					return c.Role == auth.Trigger && (policy.Key{Kind: policy.KindTemplate, Name: c.Template}) == change.key()
				})
			}
			continue
		}
		d := concealed(change.after)
		if d.Source = ""; change.sub == nil {
			d.Job = was.Declaration.GetJob()
			s.core.Declare(d)
		} else if made := s.define(d, change, &api.Definition{User: by.Name, Cause: "apply"}); d.GetService() != nil {
			put(&versions, d.GetName(), made.Current)
		}
	}
	return versions
}

// define declares a standing job with a new definition.
func (s *step) define(d *api.Declaration, change *standingChange, definition *api.Definition) *core.Standing {
	key, sub := policy.KeyOf(d), change.sub
	d.Job, definition.Bytes = &api.SubmitRequest{Spec: sub.jobs[0].Spec.Audience()}, int64(len(change.job))
	standing := s.core.Declare(d)
	var instances *core.Job
	if d.GetService() != nil {
		instances = sub.jobs[0]
		defer s.keep(sub)
	}
	for _, old := range s.core.Define(standing, definition, instances) {
		s.commit.Definitions = append(s.commit.Definitions, store.Definition{Key: key, Number: old.GetNumber()})
		if job, err := s.load(old.GetJob()); err == nil && job.EndedAt != 0 {
			_ = s.core.Remove(job) // only a step is refused
		}
	}
	manifests := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(sub.manifests))), func(hash string) bool { return hash == "" })
	s.commit.Definitions = append(s.commit.Definitions, store.Definition{
		Key: key, Number: definition.GetNumber(), Source: change.after.GetSource(), Job: change.job, Manifests: store.FileIDs(d.GetOwner(), manifests...),
	})
	return standing
}

// checkNeeds refuses jobs that need a service which is neither the caller's to see, nor among some that are coming.
func (s *step) checkNeeds(by *call, jobs []*core.Job, coming map[policy.Key]bool) error {
	for _, job := range jobs {
		for _, name := range job.Spec.GetServices() {
			if key := (policy.Key{Kind: policy.KindService, Name: name}); !coming[key] {
				if _, err := s.standing(by, auth.Read, key); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
