package server

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/spec"
	"github.com/skep/skep/internal/store"
)

const maxKeyBytes = 200

// Submit accepts a job whole, or not at all.
func (s *Server) Submit(ctx context.Context, request *api.SubmitRequest) (*api.SubmitResponse, error) {
	job := &core.Job{User: caller(ctx).Name, Key: request.GetKey(), Spec: request.GetSpec()}
	command, err := spec.Validate(job.Spec)
	if err == nil {
		job.Total = command.Total
		job.ItemBytes, err = spec.ValidateValues(command.Tasks, request.GetValues())
	}
	if err := errors.Join(err, spec.ValidateEnvironment(request.GetEnvironment()), checkKey(job.Key)); err != nil {
		return nil, invalid(err)
	}
	environment, err := proto.Marshal(request.GetEnvironment())
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(environment)
	job.Environment = base64.RawStdEncoding.EncodeToString(sum[:18])
	pages, blob, err := s.paginate(&api.Values{Values: request.GetValues()}, command.Width, 0)
	if err != nil {
		return nil, fmt.Errorf("the server cannot store the items: %w", err)
	}
	defer s.discard(ctx, blob)

	response, size := &api.SubmitResponse{}, int64(proto.Size(request))
	return response, s.doWithFiles(ctx, job.Spec.GetManifest(), nil, func(step *step, _ *call) (err error) {
		if response.Job, err = step.submittedAs(job.User, job.Key); response.GetJob() != 0 || err != nil {
			return err
		}
		if response.Notice, err = step.core.Submit(job, size); err != nil {
			return err
		}
		response.Job = job.ID
		put(&step.submitted, [2]string{job.User, job.Key}, job.ID)
		step.useManifest(job, job.Spec.GetManifest())
		put(&step.commit.Environments, job.Environment, environment)
		if len(pages) > 0 {
			put(&step.commit.Items, job.ID, pages)
		}
		return nil
	})
}

// Check refuses a job that Submit would, as far as that is for its spec.
func (s *Server) Check(ctx context.Context, request *api.CheckRequest) (*api.SubmitResponse, error) {
	command, err := spec.Validate(request.GetSpec())
	if err != nil {
		return nil, invalid(err)
	}
	response := &api.SubmitResponse{}
	return response, s.do(ctx, func(step *step, by *call) (err error) {
		response.Notice, err = step.core.Admit(by.Name, request.GetSpec(), command.Total, 0)
		return err
	})
}

// Append adds items to an open job.
func (s *Server) Append(ctx context.Context, request *api.AppendRequest) (*api.AppendResponse, error) {
	largest, files, err := spec.ValidateItems(request.GetItems())
	if err != nil {
		return nil, invalid(err)
	}
	pages, blob, err := s.paginate(request.GetItems(), 1, request.GetFirst())
	if err != nil {
		return nil, fmt.Errorf("the server cannot store the items: %w", err)
	}
	defer s.discard(ctx, blob)
	size := int64(proto.Size(request.GetItems()))
	return &api.AppendResponse{}, s.doWithFiles(ctx, "", files, func(step *step, by *call) error {
		job, err := step.job(by, by.right, request.GetJob())
		if err != nil {
			return err
		}
		added, err := step.core.Append(job, request.GetFirst(), int64(len(request.GetItems().GetValues())), largest, size, request.GetSeal())
		if added {
			put(&step.commit.Items, job.ID, append(step.commit.Items[job.ID], pages...))
			for _, file := range store.FileIDs(job.User, files...) {
				step.commit.Uses = append(step.commit.Uses, store.Use{Job: job.ID, File: file})
			}
		}
		return err
	})
}

func checkKey(key string) error {
	if len(key) > maxKeyBytes {
		return fmt.Errorf("a key may take at most %d bytes", maxKeyBytes)
	}
	return nil
}

// submittedAs returns the job that a key has already made, or 0.
func (s *step) submittedAs(user, key string) (int64, error) {
	if key == "" {
		return 0, nil
	}
	if id, ok := s.submitted[[2]string{user, key}]; ok {
		return id, nil
	}
	return s.server.store.JobByKey(user, key)
}
