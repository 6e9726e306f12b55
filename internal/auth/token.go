// Package auth owns identities and permissions: tokens, the pinned certificate, and who may call what.
// It stores nothing itself.
package auth

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
)

// tokenPrefix lets people and secret scanners recognise a token.
const tokenPrefix = "skep_"

// SecretBytes is the length of every secret.
const SecretBytes = 24

// NewSecret returns a secret that nobody can guess.
func NewSecret() []byte {
	secret := make([]byte, SecretBytes)
	rand.Read(secret)
	return secret
}

// FormatToken writes a token as one word.
func FormatToken(token *api.Token) string {
	wire, _ := proto.Marshal(token) // nothing in a Token can fail to marshal
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(wire)
}

// ParseToken is the inverse of FormatToken.
func ParseToken(text string) (*api.Token, error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), tokenPrefix)
	if !ok {
		return nil, errors.New("that is not a token: they begin with " + tokenPrefix)
	}
	token := &api.Token{}
	wire, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || proto.Unmarshal(wire, token) != nil || len(token.GetSecret()) != SecretBytes {
		return nil, errDamagedToken
	}
	return token, nil
}

// ParseRemoteToken is ParseToken for a token that must also say where its cluster is.
func ParseRemoteToken(text string) (*api.Token, error) {
	token, err := ParseToken(text)
	if err == nil && (len(token.GetAddresses()) == 0 || len(token.GetFingerprint()) == 0) {
		return nil, errDamagedToken
	}
	return token, err
}

var errDamagedToken = errors.New("the token is damaged; copy it again, whole")
