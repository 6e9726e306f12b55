package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/spec"
)

// identity is who a node is, and in which cluster. The JSON names are stored.
type identity struct {
	Name        string   `json:"name"`
	Secret      []byte   `json:"secret"`
	Fingerprint []byte   `json:"fingerprint"`
	Addresses   []string `json:"addresses"`
	// Local is set if the server is the home's own, and is reached as the owner's commands reach it.
	Local bool `json:"local"`
}

func (i *identity) target(h home.Home) client.Target {
	target := client.Target{Token: &api.Token{Secret: i.Secret, Addresses: i.Addresses, Fingerprint: i.Fingerprint}, Home: h}
	if owner, _ := client.Local(h); i.Local && len(owner.Token.GetAddresses()) == 0 {
		target.Socket = h.Socket()
	}
	return target
}

func identityFile(dir string) string { return filepath.Join(dir, "identity.json") }

func runnersDir(dir string) string { return filepath.Join(dir, "runners") }

// Dir returns the folder of the agent with a name. Without a name it is the only one that there is, or
// else the one named after the machine.
func Dir(h home.Home, name string) (string, error) {
	if known := h.Agents(); name == "" && len(known) == 1 {
		name = known[0]
	}
	name = cmp.Or(name, h.Host)
	return h.AgentDir(name), spec.ValidateName("node", name)
}

// Joined says as what node and where the agent in a folder has joined another home's cluster, if it has.
func Joined(dir string) (name, address string, ok bool) {
	self, err := readIdentity(dir)
	if err != nil || self.Name == "" || self.Local {
		return "", "", false
	}
	return self.Name, self.Addresses[0], true
}

// Probe says why the agent in a folder cannot reach its server, if it cannot.
func Probe(ctx context.Context, h home.Home, dir string) error {
	self, err := readIdentity(dir)
	if err != nil {
		return err
	}
	c := client.New(self.target(h), false)
	defer c.Close()
	// A node may not make this call, but even a refusal is an answer.
	if _, err := client.Call(ctx, c, c.GetCluster, &api.GetClusterRequest{}); !client.Answered(err) {
		return err
	}
	return nil
}

func readIdentity(dir string) (*identity, error) {
	self := &identity{}
	data, err := os.ReadFile(identityFile(dir))
	if errors.Is(err, os.ErrNotExist) {
		return self, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, self); err != nil || len(self.Addresses) == 0 {
		return nil, fmt.Errorf("%s is damaged; remove it and join again", identityFile(dir))
	}
	return self, nil
}

func (i *identity) write(path string) error {
	data, err := json.Marshal(i) //nolint:gosec // keeping the secret is the point of the file
	if err != nil {
		return err
	}
	return home.WriteFile(path, data)
}

// establish returns the node's identity, after joining if it has an invitation or can make itself one.
func establish(ctx context.Context, config Config, dir string) (*identity, error) {
	self, err := readIdentity(dir)
	if err != nil {
		return nil, err
	}
	invitation, local := config.Join, config.Join == "" && (self.Local || self.Name == "")
	if local {
		// The home's store may have been replaced since, so a local agent always asks to be let in.
		if invitation, err = inviteSelf(ctx, config.Home, config.Name); err != nil && self.Name == "" {
			return nil, err
		}
	}
	if invitation == "" {
		return self, nil
	}
	token, err := auth.ParseRemoteToken(invitation)
	if err != nil {
		return nil, err
	}
	if self.Name != "" && bytes.Equal(self.Fingerprint, token.GetFingerprint()) {
		// The same line was pasted again. It may have expired, but it may also know a new address.
		self.Addresses, self.Local = token.GetAddresses(), local
		if err := join(ctx, config, dir, self, token); err != nil && client.Answered(err) && connect.CodeOf(err) != connect.CodeUnauthenticated {
			return nil, err
		}
		return self, self.write(identityFile(dir))
	}
	return joinAnew(ctx, config, dir, token, local)
}

// joinAnew makes an identity in a cluster that the node has not been in.
func joinAnew(ctx context.Context, config Config, dir string, token *api.Token, local bool) (*identity, error) {
	self := &identity{Secret: auth.NewSecret(), Fingerprint: token.GetFingerprint(), Addresses: token.GetAddresses(), Local: local}
	if err := join(ctx, config, dir, self, token); err != nil {
		return nil, fmt.Errorf("cannot join: %s", client.Message(err))
	}
	// The numbers of another cluster's shares would mean something else in this one.
	EndRunners(dir)
	if err := os.RemoveAll(runnersDir(dir)); err != nil {
		return nil, err
	}
	return self, self.write(identityFile(dir))
}

func join(ctx context.Context, config Config, dir string, self *identity, invitation *api.Token) error {
	target := self.target(config.Home)
	target.Token = invitation
	c := client.New(target, false)
	defer c.Close()
	response, err := client.Call(ctx, c, c.Join, &api.JoinRequest{Name: filepath.Base(dir), Rename: config.Name == "", Secret: self.Secret})
	self.Name = cmp.Or(response.GetName(), self.Name)
	return err
}

// inviteSelf uses the owner's token in a home to make an invitation to its server. It fixes the name, if one is
// given, since that is the owner's own word.
func inviteSelf(ctx context.Context, h home.Home, name string) (string, error) {
	// A server that is started at the same moment needs a little time to write the token.
	var target client.Target
	var err error
	var pause client.Backoff
	for range 8 {
		if target, err = client.Local(h); err == nil {
			break
		}
		pause.Wait(ctx, 500*time.Millisecond)
	}
	if err != nil {
		return "", errors.New("this machine has not joined a cluster; give --join TOKEN, from `skep node invite`, or start a server here")
	}
	c := client.New(target, false)
	defer c.Close()
	response, err := client.Call(ctx, c, c.Invite, &api.InviteRequest{Name: name, ValidNs: int64(time.Minute)})
	return response.GetToken(), err
}
