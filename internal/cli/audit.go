package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/show"
)

type auditJSON struct {
	At     *time.Time `json:"at"`
	User   string     `json:"user"`
	Token  string     `json:"token"`
	Action string     `json:"action"`
	Detail string     `json:"detail"`
}

var auditListing = listing[*api.AuditEntry]{
	headings: []string{"TIME", "USER", "TOKEN", "ACTION", "DETAIL"},
	row: func(e *api.AuditEntry) []string {
		return []string{show.Time(e.GetDoneAt()), e.GetUser(), e.GetToken(), e.GetAction(), show.Printable(e.GetDetail())}
	},
	json: func(e *api.AuditEntry) any {
		return auditJSON{jsonTime(e.GetDoneAt()), e.GetUser(), e.GetToken(), e.GetAction(), e.GetDetail()}
	},
}

func auditCommand() *cobra.Command {
	var asJSON bool
	var within time.Duration
	command := &cobra.Command{
		Use:     "audit",
		Short:   "List who changed users, tokens, nodes, declarations, or another's job",
		Example: "  skep audit --since 7d",
		Args:    arguments(0, 0),
		RunE: withClient(func(ctx context.Context, c *client.Client) error {
			request := &api.ReadAuditRequest{}
			if within > 0 {
				request.SinceAt = time.Now().Add(-within).UnixNano()
			}
			return auditListing.print(asJSON, func(page func([]*api.AuditEntry) error) error {
				return client.Read(ctx, c, c.ReadAudit, request, func(r *api.ReadAuditResponse) error { return page(r.GetEntries()) })
			})
		}),
	}
	command.Flags().Var(durationFlag{&within}, "since", "only what was done within this time")
	addJSONFlag(command, &asJSON)
	return command
}
