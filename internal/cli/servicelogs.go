package cli

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/client"
	"github.com/skep/skep/internal/policy"
	"github.com/skep/skep/internal/spec"
)

// serviceLog prints what a service's instances have, a line at a time, so that theirs do not run into each other.
type serviceLog struct {
	follow            bool
	instance, version int64
	last              int64
	mu                sync.Mutex
}

func serviceLogsCommand() *cobra.Command {
	l := &serviceLog{}
	command := &cobra.Command{
		Use:     "logs NAME",
		Short:   "Print the latest output of a service's instances",
		Long:    "Print the latest output of a service's instances, both streams, each line after the number of its instance.",
		Example: "  skep service logs web -f --last 10K\n  skep service logs web --instance 2\n  skep service logs web --version 3",
		Args:    arguments(1, 1),
		RunE:    withStanding(policy.KindService, l.run),
	}
	command.Flags().BoolVarP(&l.follow, "follow", "f", false, "go on, through roll-outs too")
	command.Flags().Int64Var(&l.instance, "instance", 0, "only instance `N`, byte for byte")
	command.Flags().Int64Var(&l.version, "version", 0, "only version `N` (default: the one in force, and any other that runs)")
	command.Flags().Func("last", "begin about this `SIZE` before the end", func(text string) (err error) {
		l.last, err = spec.ParseSize(text)
		return err
	})
	return command
}

func (l *serviceLog) run(ctx context.Context, c *client.Client, s *api.Standing, _ []string) (err error) {
	if l.version != 0 {
		if d := s.GetCourse().Definition(l.version); d != nil {
			return l.print(ctx, c, d.GetJob())
		}
		return fmt.Errorf("there is no version %d; `skep service history %s` shows those that are kept", l.version, s.GetDeclaration().GetName())
	}
	group, ctx := errgroup.WithContext(ctx)
	if !l.follow {
		group.SetLimit(1)
	}
	for begun := map[int64]bool{}; err == nil; s, err = pollService(ctx, c, s) {
		jobs := []int64{s.GetCourse().InForce().GetJob()}
		for _, n := range s.GetInstances() {
			jobs = append(jobs, n.GetJob())
		}
		for _, job := range slices.Sorted(slices.Values(jobs)) {
			if !begun[job] {
				begun[job] = true
				group.Go(func() error { return l.print(ctx, c, job) })
			}
		}
		if !l.follow {
			return group.Wait()
		}
	}
	return err
}

func (l *serviceLog) print(ctx context.Context, c *client.Client, job int64) error {
	unfinished := map[int64][]byte{}
	write := func(data []byte) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		_, err := os.Stdout.Write(data)
		return err
	}
	_, err := c.FollowOutput(ctx, &api.ReadOutputRequest{Job: job, Follow: l.follow, Last: l.last}, func(pieces []*api.Piece) error {
		var out []byte
		for _, piece := range pieces {
			if n := piece.GetIndex(); l.instance == n {
				out = append(out, piece.GetData()...)
			} else if l.instance == 0 {
				const longest = 64 << 10
				data := slices.Concat(unfinished[n], piece.GetData())
				unfinished[n] = nil
				for line := range bytes.Lines(data) {
					if text, whole := bytes.CutSuffix(line, []byte("\n")); whole || len(line) > longest {
						out = fmt.Appendf(out, "%d| %s\n", n, text)
					} else {
						unfinished[n] = line
					}
				}
			}
		}
		return write(out)
	})
	for _, n := range slices.Sorted(maps.Keys(unfinished)) {
		if len(unfinished[n]) > 0 && err == nil {
			err = write(fmt.Appendf(nil, "%d| %s\n", n, unfinished[n]))
		}
	}
	return err
}
