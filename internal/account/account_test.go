package account

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/skep/skep/api"
)

// The stand-ins know an account that /etc/passwd lacks, as they would with a directory server.
func TestFindAsksTheSystem(t *testing.T) {
	dir := t.TempDir()
	for name, script := range map[string]string{
		"getent": `echo >> "$0.asked"; case $2 in remote|5000|0) echo 'remote:*:5000:600:R:/net/remote:/bin/zsh' ;; down) exit 1 ;; *) exit 2 ;; esac`,
		"id":     "echo 600 700",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
	d := &Directory{Own: &api.Login{Name: "root"}, known: map[key]answer{}}
	for range 2 {
		login, err := d.Find(&api.Account{User: "u", Unix: "remote"})
		if err != nil || login.GetUid() != 5000 || login.GetHome() != "/net/remote" || !slices.Equal(login.GetGroups(), []uint32{600, 700}) {
			t.Fatalf("got %v, %v", login, err)
		}
	}
	if asked, _ := os.ReadFile(filepath.Join(dir, "getent.asked")); len(asked) != 1 {
		t.Errorf("getent was asked %d times", len(asked))
	}
	for want, account := range map[string]*api.Account{
		`no Unix account "gone"`: {User: "u", Unix: "gone"},
		`no Unix account "0"`:    {User: "u", Unix: "0"},
		"cannot look up":         {User: "u", Unix: "down"},
		`its account "remote"`:   {User: "u", PrivateUid: 5000},
		"was not told":           nil,
	} {
		if login, err := d.Find(account); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, %v", account, login, err)
		}
	}
}
