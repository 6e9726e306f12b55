package core

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
	"github.com/skep/skep/internal/spec"
)

// sharing says whether an edit changes only who may see a job, which is possible in any state.
func sharing(edit *api.Edit) bool {
	return len(edit.GetFields()) > 0 && !slices.ContainsFunc(edit.GetFields(), func(field string) bool { return field != "readers" && field != "controllers" })
}

// Set changes a live job's spec, and those of its steps, which the caller gives.
func (c *Core) Set(job *Job, edit *api.Edit, steps ...*Job) error {
	over := func(job *Job) bool { return (job.EndedAt != 0 || job.halted()) && !sharing(edit) }
	if over(job) {
		return refuse("job %d has ended; `skep retry %d` takes the same options and runs what did not succeed", job.ID, job.ID)
	}
	jobs := append([]*Job{job}, slices.DeleteFunc(steps, over)...)
	specs, err := c.editAll(jobs, func(each *Job) *api.Edit { return forStep(edit, each != job) })
	if err != nil {
		return err
	}
	for i, each := range jobs {
		c.replaceSpec(each, specs[i])
		if each.EndedAt == 0 && !each.Spec.GetHasSteps() {
			c.limitFailures(each)
		}
		each.tally()
	}
	return nil
}

// Reshare has a version of a service shared as that now is, and leaves its instances alone.
func (c *Core) Reshare(job *Job, service *api.Declaration) {
	edited := proto.CloneOf(job.Spec)
	service.Share(edited)
	if !proto.Equal(job.Spec, edited) {
		c.revive(job)
		job.Spec = edited
		job.Revision++
	}
}

// forStep leaves out of an edit what a step does not take from its parent.
func forStep(edit *api.Edit, isStep bool) *api.Edit {
	if !isStep {
		return edit
	}
	return &api.Edit{Spec: edit.GetSpec(), Fields: slices.DeleteFunc(slices.Clone(edit.GetFields()), func(field string) bool { return field == "name" })}
}

// editAll returns the specs that some jobs would have, unless any is refused.
func (c *Core) editAll(jobs []*Job, editOf func(*Job) *api.Edit) (specs []*api.JobSpec, err error) {
	specs = make([]*api.JobSpec, len(jobs))
	for i := 0; i < len(jobs) && err == nil; i++ {
		specs[i], err = c.edited(jobs[i], editOf(jobs[i]))
	}
	return specs, err
}

func (c *Core) edit(job *Job, edit *api.Edit) error {
	edited, err := c.edited(job, edit)
	if err == nil {
		c.replaceSpec(job, edited)
	}
	return err
}

func (c *Core) edited(job *Job, edit *api.Edit) (*api.JobSpec, error) {
	edited, err := spec.Edit(job.Spec, edit)
	if err == nil {
		err = c.policy.CheckAudience(edited)
	}
	if err != nil {
		return nil, refuse("%v", err)
	} else if sharing(edit) {
		return edited, nil
	}
	// The defaults of today apply only to what is being changed.
	admitted, changed := proto.CloneOf(edited), edit.GetFields()
	if slices.Contains(changed, "needs.milli_cpus") && !slices.Contains(changed, "needs.memory") && c.hasDefaultMemory(job) {
		admitted.Needs.Memory, changed = 0, append(slices.Clip(changed), "needs.memory")
	}
	if err := c.policy.Admit(job.User, admitted, c.now); err != nil {
		return nil, forbidden(err)
	}
	if slices.ContainsFunc(changed, func(field string) bool { return field == "class" || field == "project" || field == "pools" }) {
		changed = append(slices.Clip(changed), "time_limit_ns", "needs.memory") // it may go where those are required
	}
	if err := spec.CopyFields(edited, admitted, changed, changed...); err != nil {
		return nil, refuse("%v", err)
	}
	if _, err := c.checkPossible(job.User, edited, job.Total); err != nil {
		return nil, err
	}
	return edited, c.checkRunning(job, edited)
}

// hasDefaultMemory says whether a job's memory is what it would get by default, which may go by its CPUs.
func (c *Core) hasDefaultMemory(job *Job) bool {
	plain := proto.CloneOf(job.Spec)
	plain.Needs.Memory = 0
	return c.policy.Admit(job.User, plain, c.now) == nil && plain.GetNeeds().GetMemory() == job.Spec.GetNeeds().GetMemory()
}

func (c *Core) replaceSpec(job *Job, edited *api.JobSpec) {
	c.revive(job)
	if edited.GetProject() != job.Spec.GetProject() {
		job.MovedAt = c.now
	}
	retimed := edited.GetTimeLimitNs() != job.Spec.GetTimeLimitNs()
	if !proto.Equal(job.Spec, edited) {
		job.Spec = edited
		job.Revision++
	}
	c.forgetUnfit(job)
	c.respec(job)
	for _, share := range job.shares.Values() {
		if retimed {
			c.orderTimeLimit(share)
		}
		c.recallHeir(share)
	}
}

// checkRunning refuses an edit that would take a job's running tasks past a budget, or past their pool's time.
func (c *Core) checkRunning(job *Job, edited *api.JobSpec) error {
	var held sched.Resources
	for _, share := range job.shares.Values() {
		pool, limit := share.node.entry.Pool, edited.GetTimeLimitNs()
		if pool.MaxTime != 0 && limit != job.Spec.GetTimeLimitNs() && (limit == 0 || limit > pool.MaxTime) {
			return refuse("job %d runs in pool %s, which allows a --time of at most %s", job.ID, pool.Name, spec.WriteDuration(time.Duration(pool.MaxTime)))
		}
		held = held.Plus(share.Needs)
	}
	if job.shares.Len() == 0 {
		return nil
	}
	for _, budget := range c.termsOf(job.User, edited, c.policy.Terms(job.User, edited, c.now)).Budgets {
		if what, limit, _ := budget.Lacks(held); what != "" && !slices.Contains(job.claim.Budgets, budget) {
			return refuse("job %d holds %s, which would go past %s of %s", job.ID, describe(held), budget.Name, quantity(what, limit))
		}
	}
	return nil
}
