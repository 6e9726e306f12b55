package cli

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/agent"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/home"
	"github.com/skep/skep/internal/local"
	"github.com/skep/skep/internal/server"
)

func upCommand() *cobra.Command {
	var options local.Options
	command := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster on this machine, or join one, in the background",
		Long: `Start a server and an agent in the background or, with --join, only an agent. The flags are remembered for
the next start. Giving other flags to a running cluster applies them, and disturbs no task.`,
		Example: "  skep up --cpus 8\n  skep up --listen :7457\n  skep up --join TOKEN",
		Args:    arguments(0, 0),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Join, "join", "", "the `TOKEN` from skep node invite; - is standard input")
	serverFlags, agentFlags := pflag.NewFlagSet("", 0), pflag.NewFlagSet("", 0)
	addServerFlags(serverFlags, &server.Config{})
	addAgentFlags(agentFlags, &agent.Config{})
	addStoreFlags(serverFlags, &server.Config{}, true)
	addLogFlag(serverFlags, func(slog.Handler) {})
	forAgent, forServer := record(flags, agentFlags), record(flags, serverFlags)
	command.RunE = func(command *cobra.Command, _ []string) error {
		h, err := home.Find()
		if err != nil {
			return err
		}
		if options.Join, err = readSecret(options.Join); err != nil {
			return err
		}
		options.Server, options.Agent = forServer(), forAgent()
		if format := options.Server["log-format"]; format != nil {
			if options.Agent["log-format"] = format; options.Join != "" {
				delete(options.Server, "log-format")
			}
		}
		started, err := local.Up(command.Context(), h, options)
		if err != nil {
			return err
		}
		return announceUp(command.Context(), h, started)
	}
	return command
}

func announceUp(ctx context.Context, h home.Home, started local.Started) error {
	is := "is"
	if !started.Server && !started.Agent {
		is = "is already"
	}
	if name, address, joined := agent.Joined(started.AgentDir); joined {
		if err := agent.Probe(ctx, h, started.AgentDir); err != nil {
			return fmt.Errorf("the agent is running, but %w; if the server has moved, join again with a new token", err)
		}
		say("this machine %s node %s of the cluster at %s; `skep down` takes it out", is, name, address)
		return nil
	}
	target, err := client.Local(h)
	if err != nil {
		return err
	}
	c := client.New(target, false)
	cluster, err := client.Call(ctx, c, c.GetCluster, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	reach := "for this machine only"
	if cluster.GetPublic() {
		reach = "listening on " + cluster.GetListen()
	}
	say("the cluster %s up, %s; `skep down` stops it", is, reach)
	if started.Moved {
		say("nodes and logins that know only its old address, if there are any, need a new token")
	}
	if other, configured, _ := client.Configured(h); configured && other.Token != nil {
		say("commands still go to %s, until `skep logout`", other)
	}
	return nil
}

func downCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:     "down",
		Short:   "Stop this machine's server and agent",
		Long:    "Stop this machine's server and agent. Jobs and their output are kept, and waiting tasks run after the next start.",
		Example: "  skep down\n  skep down --force",
		Args:    arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			h, err := home.Find()
			if err != nil {
				return err
			}
			stopped, err := local.Down(command.Context(), h, force)
			if err == nil && !stopped {
				say("nothing was running")
			}
			return err
		},
	}
	command.Flags().BoolVar(&force, "force", false, "end this machine's running tasks, which will run again")
	return command
}

// recorded is a flag that remembers what it was given, so that `skep up` can pass that on.
type recorded struct {
	pflag.Value
	given []string
}

func (r *recorded) Set(text string) error {
	r.given = append(r.given, text)
	return r.Value.Set(text)
}

// record adds flags to a command's, and returns a function that says which were given.
func record(to, flags *pflag.FlagSet) func() local.Flags {
	flags.SortFlags = false
	all := map[string]*recorded{}
	flags.VisitAll(func(flag *pflag.Flag) {
		all[flag.Name] = &recorded{Value: flag.Value}
		flag.Value = all[flag.Name]
		to.AddFlag(flag)
	})
	return func() local.Flags {
		given := local.Flags{}
		for name, flag := range all {
			if flag.given != nil {
				given[name] = flag.given
			}
		}
		return given
	}
}
