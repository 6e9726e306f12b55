package server

import (
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/skep/skep/internal/core"
	"github.com/skep/skep/internal/store"
)

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }

func notFound(format string, args ...any) error {
	return connect.NewError(connect.CodeNotFound, fmt.Errorf(format, args...))
}

// apiError gives a refusal of the core its code.
func apiError(err error) error {
	refusal, ok := errors.AsType[*core.Refusal](err)
	switch {
	case !ok:
		return err
	case refusal.NotFound:
		return connect.NewError(connect.CodeNotFound, err)
	}
	return connect.NewError(connect.CodeFailedPrecondition, err)
}

// jobError names the job that the store did not find.
func jobError(id int64, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return notFound("there is no job %d; `skep jobs --all` lists them", id)
	}
	return err
}
