package test

import (
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
)

func (s *site) token(args ...string) *api.Token {
	s.t.Helper()
	token, err := auth.ParseRemoteToken(s.skep(args...))
	must(s.t, err)
	return token
}

// Every procedure of the API admits exactly one role, on the socket and over TLS alike.
func TestEveryProcedureNeedsItsCredential(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server()
	invitation, nodeSecret := s.token("node", "invite"), auth.NewSecret()
	_, err := client.New(client.Target{Token: invitation}, false).Join(t.Context(), &api.JoinRequest{Name: "n1", Secret: nodeSecret})
	must(t, err)
	secrets := map[string][]byte{
		"nobody": nil, "stranger": auth.NewSecret(), "expired": s.token("user", "token", "--expires", "1ns").GetSecret(),
		"invited": invitation.GetSecret(), "node": nodeSecret, "user": s.token("user", "token").GetSecret(),
	}
	admitted := map[string]string{api.NodeServiceJoinProcedure: "invited", api.NodeServiceAttachProcedure: "node", api.NodeServiceFetchProcedure: "node"}

	for _, file := range []protoreflect.FileDescriptor{api.File_job_service_proto, api.File_cluster_service_proto, api.File_node_service_proto} {
		service := file.Services().Get(0)
		for i := range service.Methods().Len() {
			procedure := "/" + string(service.FullName()) + "/" + string(service.Methods().Get(i).Name())
			if admitted[procedure] == "" {
				admitted[procedure] = "user"
			}
		}
	}
	for who, secret := range secrets {
		for _, socket := range []string{"", s.home.Socket()} {
			c := client.New(client.Target{Socket: socket, Token: &api.Token{Secret: secret, Addresses: invitation.GetAddresses(), Fingerprint: invitation.GetFingerprint()}}, false)
			for procedure, role := range admitted {
				// Whoever gets past the door is refused for the media type, so nothing is done.
				request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://skep"+procedure, nil)
				must(t, err)
				response, err := c.Do(request)
				must(t, err)
				response.Body.Close()
				if refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden; refused == (who == role) {
					t.Errorf("%s, called by %s, gave %s", procedure, who, response.Status)
				}
			}
			c.Close()
		}
	}
}

func TestTokenPinsItsServer(t *testing.T) {
	t.Parallel()
	s, other, laptop := newSite(t), newSite(t), newSite(t)
	s.server()
	other.server()
	token := s.token("user", "token")
	right := token.GetAddresses()
	token.Addresses = other.token("user", "token").GetAddresses()
	if login := laptop.start("login", auth.FormatToken(token)); login.wait() != 2 || !strings.Contains(login.stderr.String(), "certificate is not the one") {
		t.Errorf("another cluster at the token's address gave: %s", &login.stderr)
	}
	token.Addresses = append(token.Addresses, right...)
	laptop.skep("login", auth.FormatToken(token))
}

func TestTwoHomesNeverShareAStore(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	s.server("--store", "sqlite://"+s.dir+"/shared.db")
	if second := other.start("server", "--store", s.dir+"/shared.db"); second.wait() != 2 || !strings.Contains(second.stderr.String(), "another server") {
		t.Errorf("the second server said: %s", &second.stderr)
	}
}
