package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/account"
	"github.com/skep/skep/internal/cgroup"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/scratch"
	"github.com/skep/skep/internal/ship"
)

// premises is what a share has on this node besides its runner.
type premises struct {
	login *api.Login
	// folder holds its shipped files, its scratch folder and its copies, if it has any of them.
	folder, scratch string
	// copies is for a worker that cannot read the cache.
	copies *ship.Copies
	// admitted is set once its runner is ready for it. inputs is the file with those of all its tasks, if any.
	admitted bool
	inputs   string
}

const copiesPart = "files"

// partsOf says what a share's folder must hold.
func (a *agent) partsOf(open *api.Open, login *api.Login) (shipped, home, copies bool) {
	other := login.GetUid() != a.accounts.Own.GetUid()
	return open.GetSpec().GetManifest() != "", other && open.GetAccount().GetUnix() == "", other && open.GetSpec().GetWorker()
}

// prepare finds a share's login unless that is known, and makes its folder. It may take long. If it fails, it
// says why in the order.
func (a *agent) prepare(ctx context.Context, share int64, open *api.Open, login *api.Login) (p premises) {
	var err error
	if p.login = login; login == nil {
		if p.login, err = a.accounts.Find(open.GetAccount()); err != nil {
			open.Error = fmt.Sprintf("node %s %v", a.name, err)
			return p
		}
	}
	if err := a.furnish(ctx, share, open, &p); err != nil {
		open.Error = a.cannotGetFiles(err)
	} else if open.GetShipped()+p.scratch != "" && a.keepFolders > 0 {
		_ = scratch.Watch(p.folder, open.GetJob(), a.keepFolders) // it is then not kept
	}
	return p
}

func (a *agent) cannotGetFiles(err error) string {
	return fmt.Sprintf("node %s cannot get its files: %s", a.name, client.Message(err))
}

func (a *agent) furnish(ctx context.Context, share int64, open *api.Open, p *premises) (err error) {
	shipped, home, copies := a.partsOf(open, p.login)
	if !shipped && !home && !copies {
		return nil
	}
	if p.folder, err = a.scratch.Make(); err != nil {
		return err
	}
	uid, gid := p.login.GetUid(), p.login.GetGid()
	if home {
		p.scratch = filepath.Join(p.folder, scratch.HomePart)
		if err := errors.Join(os.Mkdir(p.scratch, 0o700), scratch.Give(p.scratch, uid, gid)); err != nil {
			return err
		}
	}
	if copies {
		open.Files = filepath.Join(p.folder, copiesPart)
		if p.copies, err = a.cache.NewCopies(open.GetFiles(), int(uid), int(gid)); err != nil {
			return err
		}
	}
	if !shipped {
		return nil
	}
	open.Shipped = filepath.Join(p.folder, scratch.ShippedPart)
	if err := a.cache.Unpack(ctx, share, open.GetSpec().GetManifest(), open.GetShipped()); err != nil {
		return err
	}
	return scratch.Give(open.GetShipped(), uid, gid)
}

// admit completes the order that opens a share, once its premises are ready. A runner runs nothing for an
// order without a confinement.
func (a *agent) admit(r *handle, open *api.Open) {
	var err error
	if open.GetError() == "" {
		err = a.confine(r, open)
	}
	r.record.Holding, r.record.Folder = proto.CloneOf(r.holding), r.premises.folder
	if err = errors.Join(err, r.writeRecord()); err != nil {
		r.spent, open.Confinement, open.Error = true, nil, fmt.Sprintf("node %s cannot confine it: %v", a.name, err)
	}
}

func (a *agent) confine(r *handle, open *api.Open) error {
	login, group, needs := r.premises.login, r.record.GetCgroup(), open.GetSpec().GetNeeds()
	if r.login == nil {
		r.login, r.user, r.record.Uid = login, open.GetAccount().GetUser(), login.GetUid()
		if err := cgroup.Entrust(group, login.GetUid()); err != nil {
			return err
		}
		if err := a.makeDesk(r); err != nil {
			return err
		}
	}
	variables := a.ownVariables
	if login != a.accounts.Own {
		variables = slices.Concat(a.publicVariables, account.Variables(login))
	}
	open.Confinement = &api.Confinement{Login: login, Cgroup: group, Environment: variables, Scratch: r.premises.scratch, Desk: r.desk()}
	old := r.limits
	r.limits = cgroup.Limits{Memory: needs.GetMemory(), MilliCPUs: needs.GetMilliCpus(), Processes: a.maxProcesses}
	return cgroup.Limit(group, old, r.limits)
}

func (r *handle) desk() string { return filepath.Join(r.record.GetDesk(), "desk") }

func (a *agent) makeDesk(r *handle) (err error) {
	if r.record.Desk, err = a.scratch.Make(); err != nil {
		return err
	}
	return cmp.Or(os.Mkdir(r.desk(), 0o700), scratch.Give(r.desk(), r.login.GetUid(), r.login.GetGid()))
}

// sweep removes the folders and cgroups that no runner accounts for: those of shares that ended while no
// agent was running, and what a crash left.
func (a *agent) sweep() {
	used := map[string]bool{}
	for r := range a.runners {
		used[r.id], used[r.premises.folder], used[r.record.GetDesk()] = true, true, true
	}
	for _, folder := range a.scratch.List() {
		if !used[folder] {
			go a.dispose(folder)
		}
	}
	for _, id := range cgroup.Children(a.tree) {
		if !used[id] {
			go trail{id: id, record: &api.RunnerRecord{Uid: a.accounts.Own.GetUid(), Cgroup: cgroup.Child(a.tree, id)}}.end(0)
		}
	}
}

// capTasks holds all tasks together to what the node offers. A lower cap than the last agent's waits for the
// tasks that were started under that one.
func (a *agent) capTasks() {
	if a.capped {
		return
	}
	capacity := a.machine.GetCapacity()
	for _, r := range a.byShare {
		if r.spent && !r.dead && r.record.GetCgroup().GetMemory() == cgroup.Child(a.tree, r.id).GetMemory() && cgroup.Lowers(a.tree, capacity.GetMemory()) {
			return
		}
	}
	a.capped = true
	if err := cgroup.Cap(a.tree, capacity.GetMemory(), capacity.GetMilliCpus()); err != nil {
		slog.Warn("cannot cap all tasks together", "error", err)
	}
}
