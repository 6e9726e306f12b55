package core

import "fmt"

// Refusal is an event that the core turned down. It has changed nothing.
type Refusal struct {
	Ground  Ground
	message string
}

// Ground is the kind of a refusal.
type Ground int

// The grounds.
const (
	Impossible Ground = iota
	NotFound
	Forbidden
	Exhausted
)

func (r *Refusal) Error() string { return r.message }

func refuse(format string, args ...any) error {
	return &Refusal{Impossible, fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) error {
	return &Refusal{NotFound, fmt.Sprintf(format, args...)}
}

func exhausted(format string, args ...any) error {
	return &Refusal{Exhausted, fmt.Sprintf(format, args...)}
}

func forbidden(err error) error { return &Refusal{Forbidden, err.Error()} }
