package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/local"
)

// connect returns a client for the cluster that commands are meant for: that of $SKEP_TOKEN, of the last
// login, or of this machine. If start is set, the last is started as needed.
func connect(ctx context.Context, start bool) (*client.Client, error) {
	h, err := home.Find()
	if err != nil {
		return nil, err
	}
	target, configured, err := configuredTarget(h)
	if !configured && err == nil {
		target, err = localTarget(ctx, h, start)
	}
	if err != nil {
		return nil, err
	}
	c := client.New(target, false)
	c.Notify = func(message string) { say("%s", message) }
	return c, nil
}

func configuredTarget(h home.Home) (target client.Target, configured bool, err error) {
	source, text := "SKEP_TOKEN", os.Getenv("SKEP_TOKEN")
	if text == "" {
		stored, err := os.ReadFile(h.Login())
		if errors.Is(err, os.ErrNotExist) {
			return target, false, nil
		} else if err != nil {
			return target, true, err
		}
		source, text = h.Login(), string(stored)
	}
	if target.Token, err = auth.ParseRemoteToken(text); err != nil {
		return target, true, fmt.Errorf("%s: %w", source, err)
	}
	return target, true, nil
}

func localTarget(ctx context.Context, h home.Home, start bool) (client.Target, error) {
	if _, serving := home.Holder(h.ServerDir()); !serving {
		if address, ok := local.Joined(h); ok {
			return client.Target{}, fmt.Errorf("this machine is a node of the cluster at %s, and you are not logged in to it; "+
				"run `skep user token` there, and `skep login` here", address)
		}
	}
	if start {
		started, err := local.Ensure(ctx, h)
		if err != nil {
			return client.Target{}, fmt.Errorf("cannot start a local cluster: %w", err)
		}
		if started.Server {
			say("started a local cluster in the background; `skep down` stops it")
		} else if started.Agent {
			say("started the local cluster's agent again")
		}
	}
	target, err := client.Local(h)
	if errors.Is(err, os.ErrNotExist) {
		return target, errors.New("there is no cluster yet; `skep up` starts one here, as does the first job, and `skep login` reaches another")
	}
	return target, err
}

// readSecret returns an argument or, for -, standard input, which other users cannot see.
func readSecret(argument string) (string, error) {
	if argument != "-" {
		return argument, nil
	}
	if isTerminal(os.Stdin) {
		fmt.Fprint(os.Stderr, "Token: ")
		text, err := term.ReadPassword(int(os.Stdin.Fd()))
		fmt.Fprintln(os.Stderr)
		return string(text), err
	}
	text, err := io.ReadAll(io.LimitReader(os.Stdin, 1<<16))
	if err == nil && len(text) == 0 {
		return "", errors.New("there is no token on standard input")
	}
	return string(text), err
}
