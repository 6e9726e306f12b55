package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/spec"
)

func nodeCommand() *cobra.Command {
	return parent("node", "List, invite and remove nodes", nodeListCommand(), nodeInviteCommand(), nodeRemoveCommand())
}

// nodeJSON is a node as scripts see it.
type nodeJSON struct {
	Name         string            `json:"name"`
	State        string            `json:"state"`
	CPUs         float64           `json:"cpus"`
	CPUsGranted  float64           `json:"cpus_granted"`
	Mem          int64             `json:"mem"`
	MemGranted   int64             `json:"mem_granted"`
	MemAvailable int64             `json:"mem_available"`
	Shares       int64             `json:"shares"`
	Load         float64           `json:"load"`
	Labels       map[string]string `json:"labels"`
	Host         string            `json:"host"`
	OS           string            `json:"os"`
	Arch         string            `json:"arch"`
	Version      string            `json:"version"`
	SeenAt       *time.Time        `json:"seen_at"`
}

func newNodeJSON(node *api.Node) nodeJSON {
	machine := node.GetMachine()
	shown := nodeJSON{
		Name: node.GetName(), State: node.GetState().Word(),
		CPUs: float64(machine.GetCapacity().GetMilliCpus()) / 1000, CPUsGranted: float64(node.GetGranted().GetMilliCpus()) / 1000,
		Mem: machine.GetCapacity().GetMemory(), MemGranted: node.GetGranted().GetMemory(), MemAvailable: node.GetAvailableMemory(),
		Shares: node.GetShares(), Load: node.GetLoad(), Labels: map[string]string{},
		Host: machine.GetHost(), OS: machine.GetOs(), Arch: machine.GetArch(), Version: machine.GetVersion(), SeenAt: jsonTime(node.GetSeenAt()),
	}
	maps.Copy(shown.Labels, machine.GetLabels())
	return shown
}

func nodeListCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the nodes, with what is granted of each",
		Example: "  skep node list\n  skep node list --json",
		Args:    arguments(0, 0),
		RunE: withClient(func(ctx context.Context, c *client.Client) error {
			response, err := client.Call(ctx, c, c.ListNodes, &api.ListNodesRequest{})
			if err != nil {
				return err
			}
			shown := []nodeJSON{}
			rows := newTable(bufio.NewWriter(os.Stdout), "NODE", "STATE", "CPUS", "MEMORY", "LOAD", "SYSTEM", "LABELS")
			for _, node := range response.GetNodes() {
				n := newNodeJSON(node)
				if asJSON {
					shown = append(shown, n)
					continue
				}
				rows.add(n.Name, n.State, fmt.Sprintf("%v/%v", n.CPUsGranted, n.CPUs), spec.FormatSize(n.MemGranted)+"/"+spec.FormatSize(n.Mem),
					fmt.Sprintf("%.1f", n.Load), printable(n.OS+"/"+n.Arch), cmp.Or(printable(strings.Join(spec.Labels(n.Labels), ",")), none))
			}
			if asJSON {
				return printJSON(shown)
			}
			return rows.flush()
		}),
	}
	addJSONFlag(command, &asJSON)
	return command
}

func nodeInviteCommand() *cobra.Command {
	var valid time.Duration
	request := &api.InviteRequest{}
	command := &cobra.Command{
		Use:   "invite",
		Short: "Print a token with which a machine can join",
		Long: `Print a token with which a machine can join, and the line to paste there. A node is sent the commands and
environments of the jobs that it runs, so keep the token as you would a password.`,
		Example: "  skep node invite\n  skep node invite | ssh other skep up --join -\n  skep node invite --uses 40 --expires 1d",
		Args:    arguments(0, 0),
		RunE: withClient(func(ctx context.Context, c *client.Client) error {
			if request.Uses < 1 {
				return errors.New("--uses must be at least 1")
			}
			request.ValidNs = int64(valid)
			response, err := client.Call(ctx, c, c.Invite, request)
			if err != nil {
				return err
			}
			advice := fmt.Sprintf("To add %s, run this there before %s:\n\n  skep up --join %s\n",
				spec.Count(request.Uses, "machine"), showTime(response.GetExpiresAt()), response.GetToken())
			return printToken(ctx, c, response.GetToken(), advice)
		}),
	}
	command.Flags().Int64Var(&request.Uses, "uses", 1, "admit `N` machines")
	command.Flags().Var(durationFlag{&valid}, "expires", "how long the token is valid (default 1h)")
	return command
}

// printToken prints a token alone on standard output, and what to do with it on standard error.
func printToken(ctx context.Context, c *client.Client, token, advice string) error {
	cluster, err := client.Call(ctx, c, c.GetCluster, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	if _, err := fmt.Println(token); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, advice)
	if !cluster.GetPublic() {
		say("the server can be reached only from its own machine; to change that, run `skep up --listen :7457` there and make a new token")
	}
	return nil
}

func nodeRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm"},
		Short:   "Forget a node that is not up, and revoke its identity",
		Example: "  skep node remove old-laptop",
		Args:    arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			c, err := connect(command.Context(), false)
			if err == nil {
				_, err = client.Call(command.Context(), c, c.RemoveNode, &api.RemoveNodeRequest{Name: args[0]})
			}
			return err
		},
	}
}
