package account

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"strconv"
	"strings"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/process"
)

var errUnknown = errors.New("there is no such account")

func byUID(ctx context.Context, uid uint32) (*api.Login, error) {
	return entry(ctx, strconv.FormatUint(uint64(uid), 10), user.LookupId)
}

// byName includes the supplementary groups.
func byName(ctx context.Context, name string) (*api.Login, error) {
	// getent would take a number for a uid, so that "0" would be root, and a dash for an option.
	if strings.HasPrefix(name, "-") || strings.Trim(name, "0123456789+- \t\n\v\f\r") == "" {
		return nil, errUnknown
	}
	login, err := entry(ctx, name, user.Lookup)
	if err != nil {
		return nil, err
	}
	groups, err := process.Output(ctx, "id", "-G", "--", name)
	if err != nil {
		return nil, err
	}
	login.Groups, err = ids(strings.Fields(groups)...)
	return login, err
}

// entry reads an account from the password database. without is for a system that has no getent.
func entry(ctx context.Context, key string, without func(string) (*user.User, error)) (*api.Login, error) {
	const notFound = 2                                        // getent(1)
	line, err := process.Output(ctx, "getent", "passwd", key) // that of musl takes "--" for a key
	fields := strings.Split(strings.TrimSpace(line), ":")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == notFound {
		return nil, errUnknown
	} else if errors.Is(err, exec.ErrNotFound) {
		found, err := without(key)
		if err != nil {
			return nil, errUnknown
		}
		fields = []string{found.Username, "", found.Uid, found.Gid, "", found.HomeDir, ""}
	} else if err != nil {
		return nil, err
	}
	if len(fields) != 7 {
		return nil, errors.New("getent did not answer with one line of passwd(5)")
	}
	numbers, err := ids(fields[2], fields[3])
	if err != nil {
		return nil, err
	}
	return &api.Login{Name: fields[0], Uid: numbers[0], Gid: numbers[1], Home: fields[5], Shell: fields[6]}, nil
}

func ids(words ...string) (numbers []uint32, err error) {
	for _, word := range words {
		number, err := strconv.ParseUint(word, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%q is not an id", word)
		}
		numbers = append(numbers, uint32(number))
	}
	return numbers, nil
}
