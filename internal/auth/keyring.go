package auth

import (
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"time"

	"github.com/skep/skep/api"
)

// Role is the kind of bearer that a credential has. The values are stored.
type Role string

// The roles.
const (
	User    Role = "user"
	Node    Role = "node"
	Invited Role = "invited"
)

// Credential is what the server knows of a secret.
type Credential struct {
	Hash string
	Role Role
	// Name is the user's or the node's.
	Name string
	// ExpiresAt is zero for a credential that does not expire.
	ExpiresAt int64
	// Uses is how many more nodes an invitation admits.
	Uses int64
}

// Hash is all that is kept of a secret. Secrets are random, so a fast hash is enough.
func Hash(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// Keyring holds the valid credentials. The zero value is empty, and it is safe for concurrent use.
type Keyring struct {
	byHash sync.Map
}

// Find returns the credential with this hash, unless it has expired.
func (k *Keyring) Find(hash string) (Credential, bool) {
	found, _ := k.byHash.Load(hash)
	credential, ok := found.(Credential)
	return credential, ok && (credential.ExpiresAt == 0 || credential.ExpiresAt > time.Now().UnixNano())
}

// Put adds or replaces a credential.
func (k *Keyring) Put(credential Credential) { k.byHash.Store(credential.Hash, credential) }

// Revoke removes the credentials for which revoked is true.
func (k *Keyring) Revoke(revoked func(Credential) bool) {
	k.byHash.Range(func(hash, value any) bool {
		if credential, _ := value.(Credential); revoked(credential) {
			k.byHash.Delete(hash)
		}
		return true
	})
}

// Reset makes the keyring hold exactly these, without a moment in which one of them is missing.
func (k *Keyring) Reset(credentials []Credential) {
	keep := make(map[string]bool, len(credentials))
	for _, credential := range credentials {
		keep[credential.Hash] = true
		k.Put(credential)
	}
	k.Revoke(func(credential Credential) bool { return !keep[credential.Hash] })
}

// May is the one place that decides who may call a procedure. One that is not listed is open to nobody.
func (c Credential) May(procedure string) bool {
	switch procedure {
	case api.NodeServiceJoinProcedure:
		return c.Role == Invited
	case api.NodeServiceAttachProcedure, api.NodeServiceFetchProcedure:
		return c.Role == Node
	case api.JobServiceSubmitProcedure, api.JobServiceGetJobProcedure, api.JobServiceWatchJobProcedure,
		api.JobServiceListJobsProcedure, api.JobServiceListTasksProcedure, api.JobServiceListAttemptsProcedure,
		api.JobServiceReadOutputProcedure, api.JobServiceWhyProcedure, api.JobServiceCancelProcedure,
		api.JobServiceRetryProcedure, api.JobServiceSetProcedure, api.JobServiceRemoveProcedure,
		api.JobServiceAppendProcedure, api.JobServiceReadResultsProcedure, api.JobServiceFindMissingProcedure,
		api.JobServiceUploadProcedure, api.JobServiceListSharesProcedure,
		api.ClusterServiceGetClusterProcedure, api.ClusterServiceListNodesProcedure, api.ClusterServiceRemoveNodeProcedure,
		api.ClusterServiceInviteProcedure, api.ClusterServiceCreateTokenProcedure:
		return c.Role == User
	}
	return false
}
