package core

import "fmt"

// Refusal is an event that the core turned down. It has changed nothing.
type Refusal struct {
	// NotFound is set if the event named something that does not exist.
	NotFound bool
	message  string
}

func (r *Refusal) Error() string { return r.message }

func refuse(format string, args ...any) error {
	return &Refusal{message: fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) error {
	return &Refusal{NotFound: true, message: fmt.Sprintf(format, args...)}
}
