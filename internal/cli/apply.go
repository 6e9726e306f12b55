package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/spec"
)

// readDeclarations reads some files as one.
func readDeclarations(files []string) (all []*api.Declaration, err error) {
	for _, file := range files {
		declarations, err := spec.ReadDeclarations(file, os.Stdin)
		if err != nil {
			return nil, err
		}
		all = append(all, declarations...)
	}
	return all, nil
}

func applyCommand() *cobra.Command {
	var files []string
	command := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Declare pools, projects, classes, downtimes and the cluster's settings",
		Long: `Declare pools, projects, classes, downtimes and the cluster's settings. Each document replaces whatever has its kind and name.
All of them take effect at once, on running work too, or none does. ` + "`skep get`" + ` prints what this accepts.`,
		Example: "  skep apply -f lab.yaml --dry-run\n  skep get project vision | sed 's/weight: 1/weight: 2/' | skep apply -f -",
		Args:    arguments(0, 0),
	}
	command.Flags().StringArrayVarP(&files, "file", "f", nil, "a YAML `FILE`; - is standard input")
	change(command, func([]string) (request *api.ApplyRequest, err error) {
		if request = (&api.ApplyRequest{}); len(files) == 0 {
			return nil, errors.New("say what to apply, with -f FILE")
		}
		request.Declarations, err = readDeclarations(files)
		return request, err
	})
	return command
}

func deleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "delete KIND NAME...",
		Short:   "Delete pools, projects, classes or downtimes",
		Long:    "Delete pools, projects, classes or downtimes that nothing else names. One that is built in goes back to how it was. For jobs there is `skep rm`.",
		Example: "  skep delete project vision --dry-run\n  skep delete cluster",
		Args:    arguments(1, -1),
	}
	change(command, func(args []string) (*api.ApplyRequest, error) {
		request, names := &api.ApplyRequest{}, args[1:]
		if len(names) == 0 {
			names = []string{""}
		}
		for _, name := range names {
			d, err := spec.NewDeclaration(args[0])
			if err != nil {
				return nil, err
			} else if d.Name = name; name == "" && d.GetCluster() == nil {
				return nil, fmt.Errorf("say which %s to delete", d.KindName())
			}
			request.Deletions = append(request.Deletions, d)
		}
		return request, nil
	})
	return command
}

// change makes the body of a command that changes declarations.
func change(command *cobra.Command, prepare func(args []string) (*api.ApplyRequest, error)) {
	var asJSON bool
	dryRun := command.Flags().Bool("dry-run", false, "show what would change, and change nothing")
	addJSONFlag(command, &asJSON)
	command.RunE = func(command *cobra.Command, args []string) error {
		request, err := prepare(args)
		if err != nil {
			return err
		}
		request.DryRun = *dryRun
		c, err := connect(command.Context(), len(request.GetDeclarations()) > 0)
		if err != nil {
			return err
		}
		response, err := client.Call(command.Context(), c, c.Apply, request)
		if err != nil {
			return err
		}
		return printChanges(response, *dryRun, asJSON)
	}
}

func printChanges(response *api.ApplyResponse, dryRun, asJSON bool) error {
	out, shown := &strings.Builder{}, []map[string]any{}
	for _, change := range response.GetChanges() {
		before, after, key := change.GetBefore(), change.GetAfter(), policy.KeyOfChange(change)
		verb := "changed"
		if before == nil {
			verb = "created"
		} else if after == nil {
			verb = "deleted"
		}
		difference := spec.Difference(before.Body(), after.Body())
		shown = append(shown, map[string]any{"kind": key.Kind, "name": key.Name, "change": verb, "difference": orEmpty(difference)})
		fmt.Fprintf(out, "%s %s%s\n", key, map[bool]string{true: "would be "}[dryRun], verb)
		for _, line := range difference {
			fmt.Fprintln(out, " ", printable(line))
		}
	}
	if asJSON {
		return printJSON(map[string]any{"changes": shown, "effects": orEmpty(response.GetEffects())})
	}
	if len(shown) == 0 {
		fmt.Fprintln(out, "nothing changes")
	}
	for _, effect := range response.GetEffects() {
		fmt.Fprintln(out, "note:", effect)
	}
	_, err := fmt.Print(out)
	return err
}

func getCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "get [KIND [NAME]]",
		Short:   "Print declarations, as apply accepts them",
		Long:    "Print declarations, as apply accepts them. The kinds are cluster, pool, class, project and downtime.",
		Example: "  skep get > cluster.yaml\n  skep get project vision",
		Args:    arguments(0, 2),
		RunE: withArguments(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := client.Call(ctx, c, c.ListDeclarations, &api.ListDeclarationsRequest{})
			if err != nil {
				return err
			}
			declarations, err := selectDeclarations(response.GetDeclarations(), args)
			if err != nil {
				return err
			}
			var documents []spec.Mapping
			var texts []string
			for _, d := range declarations {
				documents, texts = append(documents, spec.Document(d)), append(texts, strings.Join(spec.Lines(spec.Document(d)), "\n"))
			}
			if asJSON && len(args) == 2 {
				return printJSON(documents[0])
			} else if asJSON {
				return printJSON(documents)
			}
			_, err = fmt.Println(strings.Join(texts, "\n---\n"))
			return err
		}),
	}
	addJSONFlag(command, &asJSON)
	return command
}

func selectDeclarations(all []*api.Declaration, args []string) ([]*api.Declaration, error) {
	if len(args) == 0 {
		return all, nil
	}
	kind, err := spec.NewDeclaration(args[0])
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(d *api.Declaration) bool {
		return d.KindName() != kind.KindName() || len(args) == 2 && d.GetName() != args[1]
	})
	if len(all) == 0 {
		return nil, fmt.Errorf("there is no %s %q; `skep get %[1]s` shows them", kind.KindName(), args[1])
	}
	return all, nil
}
