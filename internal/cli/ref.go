package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
)

// ref names a job, or one of its tasks.
type ref struct {
	job   int64
	index *int64
}

func parseRef(text string) (ref, error) {
	jobText, indexText, hasIndex := strings.Cut(text, ".")
	job, err := strconv.ParseUint(jobText, 10, 63)
	r := ref{job: int64(job)}
	if err == nil && hasIndex {
		var index uint64
		index, err = strconv.ParseUint(indexText, 10, 63)
		r.index = new(int64(index))
	}
	if err != nil {
		return r, fmt.Errorf("%q is not a job's number, such as 7, or a task's, such as 7.3; `skep jobs` lists them, and `skep service` goes by name", text)
	}
	return r, nil
}

// withRefs makes the body of a command whose arguments are jobs or, if tasks is set, also tasks.
func withRefs(tasks bool, run func(context.Context, *client.Client, []ref) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		refs := make([]ref, len(args))
		for i, text := range args {
			var err error
			if refs[i], err = parseRef(text); err != nil {
				return err
			}
			if refs[i].index != nil && !tasks {
				return fmt.Errorf("%s takes a whole job, such as %d", command.Name(), refs[i].job)
			}
		}
		c, err := connect(command.Context(), false)
		if err != nil {
			return err
		}
		return run(command.Context(), c, refs)
	}
}

// checkExist lets a command with a mistyped number fail before it has done anything.
func checkExist(ctx context.Context, c *client.Client, refs []ref) error {
	for _, r := range refs {
		_, err := client.Call(ctx, c, c.GetJob, &api.GetJobRequest{Job: r.job})
		if r.index != nil {
			_, err = someTasks(ctx, c, &api.ListTasksRequest{Job: r.job, Index: r.index})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forEach changes several jobs or tasks, or none if one does not exist. One that refuses, as when it has just ended, holds up no other.
func forEach(ctx context.Context, c *client.Client, refs []ref, change func(ref) error) (refused error) {
	if len(refs) == 1 {
		return change(refs[0])
	} else if err := checkExist(ctx, c, refs); err != nil {
		return err
	}
	for _, r := range refs {
		if err := change(r); client.Answered(err) {
			say("%s", client.Message(err))
			refused = &exit{status: exitRefused}
		} else if err != nil {
			return err
		}
	}
	return refused
}
