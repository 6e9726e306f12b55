package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/auth"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

// look runs a question about a job in the loop.
func (s *Server) look(ctx context.Context, id int64, ask func(*core.Core, *core.Job)) error {
	return s.do(ctx, func(step *step, by *call) error {
		job, err := step.job(by, by.right, id)
		if err == nil {
			ask(step.core, job)
		}
		return err
	})
}

// act changes a job in the loop, with an edit if that is set. What is done to another user's job is audited.
func (s *Server) act(ctx context.Context, id int64, action string, edit *api.Edit, act func(*core.Core, *core.Job) error) error {
	var manifest string
	if slices.Contains(edit.GetFields(), spec.ManifestField) {
		manifest = edit.GetSpec().GetManifest()
	}
	return s.doWithFiles(ctx, manifest, nil, func(step *step, by *call) error {
		job, err := step.job(by, max(by.right, auth.ToEdit(edit.GetFields())), id)
		if err == nil {
			err = act(step.core, job)
		}
		if err != nil {
			return err
		}
		if step.useManifest(job, manifest); job.User != by.Name {
			step.audit(by, action, "%s", strings.Join(append([]string{fmt.Sprintf("job %d of %s", id, job.User)}, edit.GetFields()...), "  "))
		}
		return nil
	})
}

// ListShares describes what a job holds.
func (s *Server) ListShares(ctx context.Context, request *api.GetJobRequest) (*api.ListSharesResponse, error) {
	response := &api.ListSharesResponse{}
	return response, s.look(ctx, request.GetJob(), func(c *core.Core, job *core.Job) { response.Shares = c.Shares(job) })
}

// Cancel ends a job or one of its tasks.
func (s *Server) Cancel(ctx context.Context, request *api.CancelRequest) (*api.Job, error) {
	chosen, err := s.choose(ctx, request.GetJob(), request.Index)
	if err != nil {
		return nil, err
	}
	if err := s.act(ctx, request.GetJob(), "job cancel", nil, func(c *core.Core, job *core.Job) error {
		if request.Index == nil {
			c.Cancel(job)
		} else {
			c.CancelTasks(job, chosen.From, chosen.From+min(max(request.GetCount(), 1), job.Total))
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return s.GetJob(ctx, &api.GetJobRequest{Job: request.GetJob()})
}

// Set edits a live job.
func (s *Server) Set(ctx context.Context, request *api.SetRequest) (*api.Job, error) {
	if err := s.act(ctx, request.GetJob(), "job set", request.GetEdit(), func(c *core.Core, job *core.Job) error { return c.Set(job, request.GetEdit()) }); err != nil {
		return nil, err
	}
	return s.GetJob(ctx, &api.GetJobRequest{Job: request.GetJob()})
}

// Remove cancels a job and deletes all that is stored of it.
func (s *Server) Remove(ctx context.Context, request *api.GetJobRequest) (*api.RemoveResponse, error) {
	return &api.RemoveResponse{}, s.act(ctx, request.GetJob(), "job rm", nil, func(c *core.Core, job *core.Job) error {
		c.Remove(job)
		return nil
	})
}

// Why says what a job waits for.
func (s *Server) Why(ctx context.Context, request *api.GetJobRequest) (response *api.WhyResponse, err error) {
	err = s.look(ctx, request.GetJob(), func(c *core.Core, job *core.Job) { response = c.Why(job, caller(ctx).sees(c.Policy())) })
	return response, err
}

// Retry runs failed and cancelled tasks again.
func (s *Server) Retry(ctx context.Context, request *api.RetryRequest) (*api.RetryResponse, error) {
	if err := checkKey(request.GetKey()); err != nil {
		return nil, invalid(err)
	}
	// The tasks of a job that was just cancelled cannot start again before they have ended.
	if err := s.await(ctx, request.GetJob(), func(job *core.Job) (bool, error) { return job.EndedAt != 0 || job.State().Live(), nil }); err != nil {
		return nil, err
	}
	s.retrying.Lock()
	defer s.retrying.Unlock()
	chosen, err := s.choose(ctx, request.GetJob(), request.Index)
	if err != nil {
		return nil, err
	}
	if request.GetKey() != "" && chosen.job.RetryKey == request.GetKey() {
		return &api.RetryResponse{Tasks: max(chosen.job.Waiting+chosen.job.Running, 1)}, nil
	}
	if chosen.job.Spec.GetGang() {
		chosen.From, chosen.To = 0, chosen.job.Total
	}
	retry := core.Retry{Key: request.GetKey(), Edit: request.GetEdit()}
	response := &api.RetryResponse{}
	if chosen.job.Cancelled() == 0 {
		chosen.State = api.State_STATE_FAILED // which has an index
	}
	if err := s.eachPage(ctx, chosen.TaskQuery, func(runs []store.Run) error {
		for _, run := range runs {
			if !run.Live && run.State != api.State_STATE_SUCCEEDED {
				retry.Add(run.First, run.Count, run.Attempt.GetNumber(), run.State)
				response.Tasks += run.Count
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	if response.Tasks == 0 {
		if len(request.GetEdit().GetFields()) > 0 {
			return nil, connect.NewError(connect.CodeFailedPrecondition,
				fmt.Errorf("job %d has nothing to retry, so nothing was changed; `skep set` changes a live job", request.GetJob()))
		}
		return response, nil
	}
	return response, s.act(ctx, request.GetJob(), "job retry", retry.Edit, func(c *core.Core, job *core.Job) error { return c.Retry(job, retry) })
}
