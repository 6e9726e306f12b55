package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skep/skep"
	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
)

func TestUsersAreImportedFromAUnixGroup(t *testing.T) {
	account, group := unixAccount(t)
	s := newSite(t)
	s.skep("up", "--cpus", "1")
	imported := strings.Fields(s.skep("user", "import", group))
	theirs := newSite(t).through("env SKEP_TOKEN=" + imported[len(imported)-1])
	if name := theirs.skep("run", "--cwd", "/", "--", "id", "-un"); name != account {
		t.Errorf("the task ran as %s", name)
	}
	contains(t, s.skep("user", "list"), account, group)
	if again := s.skep("user", "import", group); strings.Contains(again, "skep_") {
		t.Errorf("a second import made tokens: %s", again)
	}
}

func TestOneUsersRequestsStallNobodyElse(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server()
	hasty := client.New(client.Target{Token: s.token("user", "add", "hasty", "--limit", "requests=1")}, false)
	defer hasty.Close()
	calm := s.member("calm", "")
	method := api.File_cluster_service_proto.Services().Get(0).Methods().ByName("GetCluster")
	s.until("hasty is refused", func() bool {
		code, answer := call(t, hasty, method, "{}")
		return code == "resource_exhausted" && strings.Contains(answer, "1 request")
	})
	calm.skep("jobs")
}

func TestSDKIsRefusedBeforeItUploads(t *testing.T) {
	s := newSite(t)
	s.server()
	t.Setenv("SKEP_HOME", s.home.Dir)
	t.Chdir(s.dir)
	must(t, os.WriteFile(filepath.Join(s.dir, "data"), []byte("bytes"), 0o600))
	for _, option := range []string{"project", "pool"} {
		_, executorErr := skep.NewExecutor(t.Context(), skep.With(option, "typo"))
		_, submitErr := skep.Submit(t.Context(), []string{"true"}, skep.With(option, "typo"), skep.With("ship", "data"))
		contains(t, fmt.Sprint(executorErr), option, "typo")
		contains(t, fmt.Sprint(submitErr), option, "typo")
	}
	contains(t, s.skep("user", "list", "--json"), `"stored": 0`)
}
