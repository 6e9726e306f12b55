package spec

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
)

// Inheritable returns those of a process's variables that its tasks should get. It leaves out skep's own,
// among which are credentials, and what belongs to one login on one machine.
func Inheritable(variables []string) []string {
	return slices.DeleteFunc(slices.Clone(variables), func(variable string) bool {
		name, _, ok := strings.Cut(variable, "=")
		switch name {
		case "SKEP_HOME":
			return false
		case "TMPDIR", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS",
			"GPG_TTY", "KRB5CCNAME", "TMUX", "TMUX_PANE", "STY", "WINDOWID", "HOSTNAME", "PWD", "OLDPWD", "_":
			return true
		}
		return !ok || strings.HasPrefix(name, "SKEP_") || strings.HasPrefix(name, "SSH_") || strings.HasPrefix(name, "XDG_SESSION_")
	})
}

// NodeEnvironment is this process's environment for a daemon or runner that it starts: what tasks may
// inherit, and the machine's scratch folder.
func NodeEnvironment() []string {
	variables := Inheritable(os.Environ())
	if scratch, ok := os.LookupEnv("TMPDIR"); ok {
		variables = append(variables, "TMPDIR="+scratch)
	}
	return variables
}

// ValidateEnvironment checks a job's environment. Its errors quote no value, since any may be a secret.
func ValidateEnvironment(environment *api.Environment) error {
	if size := proto.Size(environment); size > MaxSpecBytes {
		return fmt.Errorf("the environment takes %s, and the limit is %s; try --env-from node", FormatSize(int64(size)), FormatSize(MaxSpecBytes))
	}
	for _, variable := range slices.Concat(environment.GetInherited(), environment.GetSet()) {
		if strings.IndexByte(variable, '=') < 1 || hasNUL(variable) {
			return errors.New("a variable must be NAME=VALUE, without a NUL byte")
		}
	}
	return nil
}

// ShippedVariable names the folder of a task's shipped files. A program may be given as a path that begins with it.
const ShippedVariable = "SKEP_SHIPPED"
