package core

import (
	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/sched"
	"github.com/skep/skep/internal/spec"
)

// User is what one user has on the cluster. Name and Stored are stored.
type User struct {
	Name string
	// Stored is the bytes of their jobs, and Uploaded those of their files.
	Stored, Uploaded int64

	// jobs counts those that have not ended.
	jobs     int64
	standing int64
	// hosts is set once some node has been theirs alone.
	hosts bool
	// histories is by the name of the job.
	histories map[string]*sched.History
	// pace is that of their single jobs.
	pace pace

	// These follow the policy. full is whether they have stored more than they may.
	limits              *api.Limits
	account             *api.Account
	holdings, allotment *sched.Budget
	full                bool

	touched bool
}

func (c *Core) user(name string) *User {
	user := c.users[name]
	if user == nil {
		user = &User{Name: name}
		c.users[name] = user
		c.limit(user)
	}
	return user
}

// limit applies the policy to a user, whose jobs must be out of the view.
func (c *Core) limit(user *User) {
	declared := c.policy.User(user.Name)
	user.limits = c.policy.Limits(user.Name)
	user.account = &api.Account{User: user.Name, Unix: declared.GetUnix(), PrivateUid: declared.GetPrivateUid()}
	user.holdings, user.allotment = newBudget("the limit of user "+user.Name, user.limits), nil
	if allotted := user.limits.GetAllotment(); allotted != nil {
		limits := &api.Limits{MilliCpus: allotted.MilliCpus, Memory: allotted.Memory, MilliGpus: allotted.MilliGpus}
		user.allotment = newBudget("what "+user.Name+" may hold beyond eviction", limits)
	}
	user.full = user.roomToStore() < 0
}

func newBudget(name string, limits *api.Limits) *sched.Budget {
	if limits == nil {
		limits = &api.Limits{}
	}
	return &sched.Budget{Name: name, Limit: sched.Resources{
		MilliCPUs: bound(limits.MilliCpus), Memory: bound(limits.Memory), MilliGPUs: bound(limits.MilliGpus), Disk: bound(limits.Disk), Named: limits.GetNamed(),
	}}
}

func bound(limit *int64) int64 {
	if limit == nil {
		return sched.Unlimited
	}
	return *limit
}

func (u *User) roomToStore() int64 {
	if u.limits == nil {
		return sched.Unlimited
	}
	return bound(u.limits.Stored) - u.Stored - u.Uploaded
}

// RoomToStore returns how many more bytes a user may store, and refuses if that is fewer than so many.
func (c *Core) RoomToStore(name string, bytes int64) (int64, error) {
	user := c.user(name)
	if room := user.roomToStore(); room >= bytes {
		return room, nil
	}
	return 0, user.errFull(bytes)
}

func (u *User) errFull(more int64) error {
	has, limit := spec.FormatSize(u.Stored+u.Uploaded), spec.FormatSize(u.limits.GetStored())
	if more > 0 {
		return exhausted("this does not fit in what %s may store: the limit is %s, of which %s is taken; `skep rm` frees the space of old jobs, and an admin can raise it", u.Name, limit, has)
	}
	return exhausted("%s has %s stored, and the limit is %s; `skep rm` frees the space of old jobs", u.Name, has, limit)
}

// checkJobs refuses a user one more unfinished job, if that is past their limit.
func (u *User) checkJobs(more int64) error {
	if u.limits != nil && more > 0 && u.jobs > bound(u.limits.Jobs)-more {
		return exhausted("%s has %s, and the limit is %d; wait for some, or put many tasks into one job with --array or --each-line",
			u.Name, spec.Count(u.jobs, "unfinished job"), bound(u.limits.Jobs))
	}
	return nil
}

// store counts bytes that are kept for a job.
func (c *Core) store(job *Job, bytes int64) {
	if !job.Removed {
		job.Stored += bytes
		c.storeFor(job.User, bytes)
		if bytes > 0 {
			c.tabOf(job).Stored += float64(bytes)
		}
	}
}

func (c *Core) storeFor(name string, bytes int64) {
	user := c.user(name)
	user.Stored += bytes
	c.touchUser(user)
}

// Upload counts files that a user has added or, for negative bytes, no longer has.
func (c *Core) Upload(name string, bytes int64) {
	user := c.user(name)
	user.Uploaded += bytes
	c.touchUser(user)
	if bytes > 0 {
		c.tab(TabKey{User: name}).Stored += float64(bytes)
	}
}

func (c *Core) touchUser(user *User) {
	if !user.touched {
		user.touched, c.pending.Users = true, append(c.pending.Users, user)
	}
	if full := user.roomToStore() < 0; full != user.full {
		user.full = full
		for job := range c.jobsOf(user.Name) {
			c.staleJob(job)
		}
	}
}

// maxHistories is how many names of jobs a user's run times are kept for.
const maxHistories = 64

func (u *User) history(name string) *sched.History {
	history := u.histories[name]
	if history == nil {
		history = new(sched.History)
		if u.histories == nil || len(u.histories) == maxHistories {
			u.histories = map[string]*sched.History{}
		}
		u.histories[name] = history
	}
	return history
}

// Describe fills in what a user holds and stores.
func (c *Core) Describe(status *api.UserStatus) {
	if user := c.users[status.GetUser().GetName()]; user != nil {
		status.Held, status.Jobs, status.Stored = wire(user.holdings.Held), user.jobs, user.Stored+user.Uploaded
	}
}

// CancelAll cancels a user's jobs, and deletes their standing ones.
func (c *Core) CancelAll(user string) {
	for _, s := range c.AllStanding("") {
		if s.Declaration.GetOwner() == user {
			c.Delete(s)
		}
	}
	for job := range c.jobsOf(user) {
		c.Cancel(job, false)
	}
}
