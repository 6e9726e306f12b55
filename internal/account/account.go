// Package account finds out whom a user's tasks run as on this node. It asks the system's own programs,
// since a static binary cannot load the modules through which LDAP and SSSD answer.
package account

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/user"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/skep/skep/api"
)

// freshFor is how long an answer is reused, and so how late a change of someone's groups may take effect.
const freshFor = 30 * time.Second

// Directory resolves accounts for one agent. It is safe for concurrent use.
type Directory struct {
	// Own is the agent's login. It is the very value that is returned for tasks that run as the agent does.
	Own *api.Login

	asking singleflight.Group
	mu     sync.Mutex
	known  map[key]answer
}

// key is an Account that can be compared.
type key struct {
	user, unix string
	privateUID uint32
}

func keyOf(a *api.Account) key { return key{a.GetUser(), a.GetUnix(), a.GetPrivateUid()} }

type answer struct {
	login *api.Login
	at    time.Time
}

// NewDirectory looks up the account of this process.
func NewDirectory() *Directory {
	return &Directory{Own: describe(uint32(os.Geteuid())), known: map[key]answer{}}
}

// Root says whether the agent can run tasks as others.
func (d *Directory) Root() bool { return d.Own.GetUid() == 0 }

// Known returns an account's login if that takes no asking, and otherwise nil.
func (d *Directory) Known(account *api.Account) *api.Login {
	if !d.Root() || account.GetUnix() == d.Own.GetName() {
		return d.Own
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.known[keyOf(account)]; time.Since(known.at) < freshFor {
		return known.login
	}
	return nil
}

// Find returns an account's login, and may wait for a directory server. Its errors say what is wrong with
// the node, and follow its name.
func (d *Directory) Find(account *api.Account) (*api.Login, error) {
	if login := d.Known(account); login != nil {
		return login, nil
	}
	k := keyOf(account)
	// Many shares of one job open at once.
	found, err, _ := d.asking.Do(fmt.Sprintf("%#v", k), func() (any, error) {
		login, err := resolve(k)
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.known[k] = answer{login, time.Now()}
		}
		return login, err
	})
	login, _ := found.(*api.Login)
	return login, err
}

// patience is how long the system may take over one account.
const patience = 20 * time.Second

func resolve(k key) (*api.Login, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if k.unix == "" {
		return private(ctx, k)
	}
	login, err := byName(ctx, k.unix)
	if errors.Is(err, errUnknown) {
		return nil, fmt.Errorf("has no Unix account %q; create it there, or have an admin run `skep user set %s --unix ACCOUNT`, "+
			"or with --unix '' for a private uid", k.unix, k.user)
	} else if err != nil {
		return nil, fmt.Errorf("cannot look up the Unix account %q: %w", k.unix, err)
	}
	return login, nil
}

func private(ctx context.Context, k key) (*api.Login, error) {
	// To the kernel, the highest id means "stay as you are".
	if k.privateUID == 0 || k.privateUID == math.MaxUint32 {
		return nil, errors.New("runs as root, and was not told whose job this is; run the same version of skep on the server")
	}
	switch other, err := byUID(ctx, k.privateUID); {
	case err == nil:
		return nil, fmt.Errorf("has given the private uid of %s, %d, to its account %q; have an admin run `skep user set %s --unix ACCOUNT`",
			k.user, k.privateUID, other.GetName(), k.user)
	case !errors.Is(err, errUnknown):
		return nil, fmt.Errorf("cannot check that uid %d is free: %w", k.privateUID, err)
	}
	return &api.Login{Uid: k.privateUID, Gid: k.privateUID, Name: k.user, Shell: "/bin/sh"}, nil
}

// Name returns the name of the account with a uid, or else the number.
func Name(uid uint32) string { return describe(uid).GetName() }

// describe returns the uid, name and home of an account, as far as they can be found.
func describe(uid uint32) *api.Login {
	number := strconv.FormatUint(uint64(uid), 10)
	if local, err := user.LookupId(number); err == nil {
		return &api.Login{Uid: uid, Name: local.Username, Home: local.HomeDir}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	login, _ := byUID(ctx, uid) // a container may have no entry for it
	return &api.Login{Uid: uid, Name: cmp.Or(login.GetName(), number), Home: login.GetHome()}
}

// Variables returns those that say who a login is.
func Variables(login *api.Login) []string {
	variables := []string{"HOME=" + cmp.Or(login.GetHome(), "/"), "USER=" + login.GetName(), "LOGNAME=" + login.GetName()}
	if shell := login.GetShell(); shell != "" {
		variables = append(variables, "SHELL="+shell)
	}
	return variables
}
