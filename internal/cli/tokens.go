package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/show"
	"github.com/skep/skep/internal/spec"
)

func userTokenCommand() *cobra.Command {
	var valid time.Duration
	command := &cobra.Command{
		Use:     "token [NAME]",
		Short:   "Print another token for yourself or, as an admin, for a user",
		Long:    "Print another token for yourself or, as an admin, for a user. Whoever has it can do all that they can.",
		Example: "  ssh server skep user token | skep login\n  skep user token alice --expires 30d",
		Args:    arguments(0, 1),
		RunE: withArguments(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := client.Call(ctx, c, c.CreateToken, &api.CreateTokenRequest{ValidNs: int64(valid), User: append(args, "")[0]})
			if err != nil {
				return err
			}
			return printToken(ctx, c, response.GetToken(),
				fmt.Sprintf("On the other machine, run `skep login` and paste this token. `skep user revoke %s` ends it.", response.GetId()))
		}),
	}
	command.Flags().Var(durationFlag{&valid}, "expires", "how long the token is valid (default: always)")
	return command
}

// printToken prints a token alone on standard output, and what to do with it on standard error.
func printToken(ctx context.Context, c *client.Client, token, advice string) error {
	if _, err := fmt.Println(token); err != nil {
		return err
	}
	if cluster, err := client.Call(ctx, c, c.GetCluster, &api.GetClusterRequest{}); err == nil && !cluster.GetPublic() {
		say("the server can be reached only from its own machine; to change that, run `skep up --listen :7457` there and make a new token")
	}
	fmt.Fprintln(os.Stderr, advice)
	return nil
}

type tokenJSON struct {
	ID        string     `json:"id"`
	User      string     `json:"user"`
	Kind      string     `json:"kind"`
	Current   bool       `json:"current"`
	CreatedAt *time.Time `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

func userTokensCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "tokens [NAME]",
		Short:   "List the tokens and invitations that you may revoke",
		Example: "  skep user tokens\n  skep user tokens alice --json",
		Args:    arguments(0, 1),
		RunE: withArguments(func(ctx context.Context, c *client.Client, args []string) error {
			list, err := client.Call(ctx, c, c.ListTokens, &api.UserRequest{Name: append(args, "")[0]})
			if err != nil {
				return err
			}
			shown, rows := []tokenJSON{}, newTable(bufio.NewWriter(os.Stdout), "ID", "USER", "KIND", "MADE", "EXPIRES", "")
			for _, token := range list.GetTokens() {
				kind := "login"
				if template := token.GetTemplate(); template != "" {
					kind = "template " + template
				} else if token.GetUses() > 0 {
					kind = "invitation"
				}
				shown = append(shown, tokenJSON{token.GetId(), token.GetUser(), kind, token.GetCurrent(), jsonTime(token.GetCreatedAt()), jsonTime(token.GetExpiresAt())})
				if !asJSON {
					rows.add(token.GetId(), token.GetUser(), kind, show.Time(token.GetCreatedAt()), show.Time(token.GetExpiresAt()), show.When(token.GetCurrent(), "in use here"))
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

func userRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID|TOKEN|NAME",
		Short: "End one token or invitation, or all of a user's tokens, at once",
		Long: `End one token or invitation, or all of a user's tokens, at once. Commands that are using it stop; jobs go on.
A token can be named by its id from ` + "`skep user tokens`" + `, or given whole, where - is standard input.`,
		Example: "  skep user revoke 3fa9c1d20b77\n  skep user revoke alice",
		Args:    arguments(1, 1),
		RunE: withArguments(func(ctx context.Context, c *client.Client, args []string) error {
			text, err := readSecret(args[0])
			if err != nil {
				return err
			}
			request := &api.RevokeTokensRequest{User: text}
			if token, err := auth.ParseToken(text); err == nil {
				request.Id = auth.Credential{Hash: auth.Hash(token.GetSecret())}.ID()
			} else if len(text) == auth.IDLength && strings.Trim(text, "0123456789abcdef") == "" {
				request.Id = text
			} else if spec.ValidateName("user", text) != nil {
				return errors.New("that is neither a token, a token's id nor a user's name")
			}
			if request.Id != "" {
				request.User = ""
			}
			list, err := client.Call(ctx, c, c.RevokeTokens, request)
			if err == nil {
				say("revoked %s", spec.Count(int64(len(list.GetTokens())), "token"))
			}
			return err
		}),
	}
}
