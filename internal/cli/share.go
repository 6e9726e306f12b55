package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
)

// entitlementJSON is one row of `skep share`. Parts are fractions of the cluster.
type entitlementJSON struct {
	Priority   int64         `json:"priority"`
	Project    string        `json:"project"`
	User       *string       `json:"user"`
	Depth      int32         `json:"depth"`
	Weight     int64         `json:"weight"`
	Guaranteed float64       `json:"guaranteed"`
	Entitled   float64       `json:"entitled"`
	Used       float64       `json:"used"`
	Wanted     float64       `json:"wanted"`
	Past       float64       `json:"past"`
	Held       resourcesJSON `json:"held"`
}

func shareCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "share",
		Short: "Show what each project and user is entitled to, and uses",
		Long: `Show what each project and user is entitled to, and uses. The figures are parts of the cluster, in whichever of CPUs,
memory and GPUs they are largest. Nobody is entitled to more than they want: the rest is lent out. PAST is their recent average.`,
		Example: "  skep share\n  skep share --json",
		Args:    arguments(0, 0),
		RunE: withClient(func(ctx context.Context, c *client.Client) error {
			response, err := client.Call(ctx, c, c.ListEntitlements, &api.ListEntitlementsRequest{})
			if err != nil {
				return err
			}
			shown := []entitlementJSON{}
			rows := newTable(bufio.NewWriter(os.Stdout), "PRIORITY", "PROJECT/USER", "WEIGHT", "GUARANTEED", "ENTITLED", "USED", "WANTED", "PAST", "HOLDS")
			for _, e := range response.GetEntitlements() {
				shown = append(shown, entitlementJSON{
					e.GetPriority(), e.GetProject(), orNull(e.GetUser()), e.GetDepth(), e.GetWeight(),
					e.GetGuaranteedPart(), e.GetEntitledPart(), e.GetHeldPart(), e.GetWantedPart(), e.GetPastPart(), newResourcesJSON(e.GetHeld()),
				})
				if !asJSON {
					rows.add(fmt.Sprint(e.GetPriority()), strings.Repeat("  ", int(e.GetDepth()))+cmp.Or(e.GetUser(), e.GetProject()+"/"), fmt.Sprint(e.GetWeight()),
						percent(e.GetGuaranteedPart()), percent(e.GetEntitledPart()), percent(e.GetHeldPart()), percent(e.GetWantedPart()), percent(e.GetPastPart()),
						showResources(e.GetHeld()))
				}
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

func percent(part float64) string {
	switch {
	case part <= 0:
		return none
	case part >= 10:
		return ">999%"
	}
	return fmt.Sprintf("%.1f%%", 100*part)
}
