package server

import (
	"context"
	"errors"
	"slices"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

// GetJob returns a job as it was last committed.
func (s *Server) GetJob(ctx context.Context, request *api.GetJobRequest) (*api.Job, error) {
	job, err := s.store.Job(ctx, request.GetJob())
	if err != nil {
		return nil, jobError(request.GetJob(), err)
	}
	return job.Status(), nil
}

// await calls done with a job, now and after each change, until it says so.
func (s *Server) await(ctx context.Context, id int64, done func(*core.Job) (bool, error)) error {
	changed, remove := s.watch.add(id, false)
	defer remove()
	for {
		job, err := s.store.Job(ctx, id)
		if err != nil {
			return jobError(id, err)
		}
		if finished, err := done(job); finished || err != nil {
			return err
		}
		if err := changed.wait(ctx); err != nil {
			return err
		}
	}
}

// WatchJob sends a job as it changes.
func (s *Server) WatchJob(ctx context.Context, request *api.GetJobRequest, stream *connect.ServerStream[api.Job]) error {
	return s.await(ctx, request.GetJob(), func(job *core.Job) (bool, error) { return job.EndedAt != 0, stream.Send(job.Status()) })
}

// ListJobs sends jobs in order.
func (s *Server) ListJobs(ctx context.Context, request *api.ListJobsRequest, stream *connect.ServerStream[api.ListJobsResponse]) error {
	for after := int64(0); ; {
		jobs, err := s.store.Jobs(ctx, after, request.GetAll())
		if err != nil || len(jobs) == 0 {
			return err
		}
		for some := range slices.Chunk(jobs, api.MaxRequest/spec.MaxSpecBytes/2) {
			page := &api.ListJobsResponse{}
			for _, job := range some {
				page.Jobs, after = append(page.Jobs, job.Status()), job.ID
			}
			if err := stream.Send(page); err != nil {
				return err
			}
		}
	}
}

// choice is a job, and the tasks of it that a request names.
type choice struct {
	store.TaskQuery
	job   *core.Job
	tasks *spec.Tasks
}

// choose selects the task with an index, or all if that is nil.
func (s *Server) choose(ctx context.Context, id int64, index *int64) (*choice, error) {
	job, err := s.store.Job(ctx, id)
	if err != nil {
		return nil, jobError(id, err)
	}
	tasks, err := spec.NewTasks(job.Spec)
	if err != nil {
		return nil, err
	}
	tasks.Total = job.Total
	chosen := &choice{TaskQuery: store.TaskQuery{Job: id, To: job.Total}, job: job, tasks: tasks}
	if index != nil {
		position, ok := tasks.Position(*index)
		if !ok && job.Total == 0 {
			return nil, notFound("job %d has no tasks yet", id)
		} else if !ok {
			return nil, notFound("job %d has no task %d; its first is %d and its last %d", id, *index, tasks.Index(0), tasks.Index(job.Total-1))
		}
		chosen.From, chosen.To = position, position+1
	}
	return chosen, nil
}

// eachPage reads all that a query selects.
func (s *Server) eachPage(ctx context.Context, query store.TaskQuery, visit func([]store.Run) error) error {
	for query.From < query.To {
		page, err := s.store.Tasks(ctx, query)
		if err != nil {
			return jobError(query.Job, err)
		}
		if err := visit(page.Runs); err != nil {
			return err
		}
		query.From = page.Next
	}
	return nil
}

var errEnough = errors.New("the limit is reached")

// ListTasks sends a job's tasks in order.
func (s *Server) ListTasks(ctx context.Context, request *api.ListTasksRequest, stream *connect.ServerStream[api.ListTasksResponse]) error {
	chosen, err := s.choose(ctx, request.GetJob(), request.Index)
	if err != nil {
		return err
	}
	chosen.State = request.GetState()
	items := itemReader{server: s}
	var page []*api.Task
	var sent int64
	flush := func() error {
		if len(page) == 0 {
			return nil
		}
		defer func() { page = nil }()
		return stream.Send(&api.ListTasksResponse{Tasks: page})
	}
	err = s.eachPage(ctx, chosen.TaskQuery, func(runs []store.Run) error {
		memory, err := s.memoryOf(ctx, runs)
		for _, run := range runs {
			for position := run.First; position < run.First+run.Count && err == nil; position++ {
				var listed []string
				if chosen.job.Spec.GetOpen() {
					listed = []string{""} // what an SDK has encoded means nothing to a reader
				} else if width := int64(chosen.tasks.Width); width > 0 {
					if listed, _, err = items.read(ctx, chosen.Job, width, position, 1); err != nil {
						return jobError(chosen.Job, err)
					}
				}
				item := chosen.tasks.Item(position, listed)
				page = append(page, &api.Task{
					Index: item.Index, Item: item.Text, Values: item.Values,
					State: run.State, Attempt: withoutTails(run.Attempt), Pid: run.PID, Memory: memory[run.Share],
				})
				if sent++; sent == request.GetLimit() {
					err = errEnough
				} else if len(page) == 512 {
					err = flush()
				}
			}
		}
		return err
	})
	if err != nil && !errors.Is(err, errEnough) {
		return err
	}
	return flush()
}

// memoryOf returns what the running tasks among runs use, by share. Only the core has it, as it is not
// worth a commit.
func (s *Server) memoryOf(ctx context.Context, runs []store.Run) (map[int64]int64, error) {
	if !slices.ContainsFunc(runs, func(run store.Run) bool { return run.PID != 0 }) {
		return nil, nil
	}
	memory := map[int64]int64{}
	return memory, s.loop.do(ctx, func(step *step) error {
		for _, run := range runs {
			if share := step.core.Share(run.Share); share != nil {
				memory[run.Share] = share.Memory
			}
		}
		return nil
	})
}

func withoutTails(attempt *api.Attempt) *api.Attempt {
	for _, stream := range api.Streams {
		if output := attempt.Output(stream); output != nil {
			output.Tail = nil
		}
	}
	return attempt
}

// ListAttempts returns a task's history.
func (s *Server) ListAttempts(ctx context.Context, request *api.ListAttemptsRequest) (*api.ListAttemptsResponse, error) {
	chosen, err := s.choose(ctx, request.GetJob(), &request.Index)
	if err != nil {
		return nil, err
	}
	attempts, err := s.store.Attempts(ctx, chosen.Job, chosen.From)
	for _, attempt := range attempts {
		withoutTails(attempt)
	}
	return &api.ListAttemptsResponse{Attempts: attempts}, err
}
