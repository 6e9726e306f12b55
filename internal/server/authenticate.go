package server

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
)

type callerKey struct{}

// caller returns the credential with which a request was let in.
func caller(ctx context.Context) auth.Credential {
	credential, _ := ctx.Value(callerKey{}).(auth.Credential)
	return credential
}

// authenticate stands before every handler, on the socket too, and before any body is read.
func (s *Server) authenticate(next http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		credential, err := s.admit(r.Header.Get("Authorization"), r.URL.Path)
		if err != nil {
			_ = refusals.Write(w, r, err) // it fails only if the caller has gone
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, credential)))
	})
}

func (s *Server) admit(authorization, procedure string) (auth.Credential, error) {
	token, err := auth.ParseToken(strings.TrimPrefix(authorization, "Bearer "))
	if err != nil {
		return auth.Credential{}, connect.NewError(connect.CodeUnauthenticated, errors.New("the request needs the header Authorization: Bearer TOKEN"))
	}
	credential, ok := s.keyring.Find(auth.Hash(token.GetSecret()))
	if !ok {
		return credential, connect.NewError(connect.CodeUnauthenticated, errors.New("the cluster does not accept this token: it has expired or was revoked; ask for a new one"))
	}
	if !credential.May(procedure) {
		purpose := map[auth.Role]string{
			auth.User:    "a user's, for `skep login`; a machine joins with one from `skep node invite`",
			auth.Node:    "a node's, and serves only its agent",
			auth.Invited: "an invitation, for `skep agent --join`; `skep login` takes one from `skep user token`",
		}[credential.Role]
		return credential, connect.NewError(connect.CodePermissionDenied, errors.New("this token is "+purpose))
	}
	return credential, nil
}

// admitOwner makes sure that the home holds a valid token, so that whoever can read it acts as the owner.
func (s *Server) admitOwner(ctx context.Context, owner string) error {
	if target, err := client.Local(s.config.Home); err == nil {
		if _, ok := s.keyring.Find(auth.Hash(target.Token.GetSecret())); ok {
			return nil
		}
	}
	secret, err := s.issue(ctx, auth.Credential{Role: auth.User, Name: owner})
	if err != nil {
		return err
	}
	return home.WriteFile(s.config.Home.OwnerToken(), []byte(auth.FormatToken(&api.Token{Secret: secret})+"\n"))
}

// issue stores a credential under a new secret.
func (s *Server) issue(ctx context.Context, credential auth.Credential) ([]byte, error) {
	secret := auth.NewSecret()
	credential.Hash = auth.Hash(secret)
	return secret, s.loop.do(ctx, func(step *step) error {
		step.putCredential(credential)
		return nil
	})
}
