package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/show"
)

func setBrake(ctx context.Context, c *client.Client, field string, brakes *api.Brakes) error {
	if _, err := client.Call(ctx, c, c.SetBrakes, &api.SetBrakesRequest{Brakes: brakes, Fields: []string{field}}); err != nil {
		return err
	}
	status, err := client.Call(ctx, c, c.GetStatus, &api.GetClusterRequest{})
	if err == nil {
		say("%s", cmp.Or(show.Printable(strings.Join(status.GetNotices(), " ")), "tasks may start: no brake is on now"))
	}
	return err
}

func freezeCommand() *cobra.Command {
	freeze := &api.Freeze{}
	command := &cobra.Command{
		Use:     "freeze",
		Short:   "Let no task start, or none below a priority",
		Long:    "Let no task start, or none in a class below a priority. Jobs are still accepted. A second freeze replaces the first.",
		Example: "  skep freeze --for 2h --reason 'the file server is down'\n  skep freeze --below 50 --evict",
		Args:    arguments(0, 0),
		RunE: withClient(func(ctx context.Context, c *client.Client) error {
			return setBrake(ctx, c, "freeze", &api.Brakes{Freeze: freeze})
		}),
	}
	command.Flags().Func("below", "only in classes whose priority is below `N`; normal has 50", func(text string) error {
		below, err := strconv.ParseInt(text, 10, 64)
		if freeze.Below = &below; err != nil {
			return errors.New("want a priority, as `skep get class` shows them")
		}
		return nil
	})
	command.Flags().BoolVar(&freeze.Evict, "evict", false, "also evict their running tasks, except those with --no-rerun")
	momentFlag(command, "for", "end by itself after this `DURATION`, or at a time such as 07:00", &freeze.UntilAt)
	command.Flags().StringVar(&freeze.Reason, "reason", "", "the `TEXT` that users are shown")
	return command
}

func thawCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "thaw",
		Short:   "End a freeze, and a guard over silent nodes",
		Example: "  skep thaw",
		Args:    arguments(0, 0),
		RunE:    withClient(func(ctx context.Context, c *client.Client) error { return setBrake(ctx, c, "freeze", &api.Brakes{}) }),
	}
}

func creditsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "credits N|off",
		Short:   "Let only N more tasks start",
		Long:    "Let only N more tasks start, as to try a cluster out after an outage. `skep status` shows how many are left.",
		Example: "  skep credits 5\n  skep credits off",
		Args:    arguments(1, 1),
		RunE: withArguments(func(ctx context.Context, c *client.Client, args []string) error {
			brakes := &api.Brakes{}
			if credits, err := strconv.ParseInt(args[0], 10, 64); err == nil {
				brakes.Credits = &credits
			} else if args[0] != "off" {
				return errors.New("want a number of tasks, or off")
			}
			return setBrake(ctx, c, "credits", brakes)
		}),
	}
}
