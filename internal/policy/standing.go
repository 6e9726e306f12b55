package policy

import (
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/skep/skep/api"
	"github.com/skep/skep/internal/calendar"
	"github.com/skep/skep/internal/spec"
)

// MaxInstances bounds those of a service that is not on every node.
const MaxInstances = 10_000

// What a schedule's firing does while its last run has not ended.
const (
	Skip    = "skip"
	Queue   = "queue"
	Replace = "replace"
	Allow   = "allow"
)

func validateService(service *api.Service) error {
	switch {
	case service.GetEveryNode() && service.Instances != nil:
		return errors.New("give instances or every_node, not both")
	case service.GetInstances() > MaxInstances:
		return errors.New("it may have at most 10,000 instances")
	case service.GetLingerNs() > int64(spec.MaxGrace):
		return errors.New("its linger may be at most 15m")
	}
	return nil
}

func validateSchedule(schedule *api.Schedule) error {
	if !slices.Contains([]string{"", Skip, Queue, Replace, Allow}, schedule.GetOverlap()) {
		return errors.New("its overlap must be skip, queue, replace or allow")
	}
	_, err := calendar.NewCron(schedule.GetCron(), schedule.GetZone(), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	return err
}

func validateWebhook(hook *api.Webhook) error {
	const leastSecret = 16
	if to, err := url.Parse(hook.GetUrl()); err != nil || to.Host == "" || to.Scheme != "http" && to.Scheme != "https" {
		return errors.New("its url must begin with https:// or http://")
	} else if len(hook.GetSecret()) < leastSecret && hook.GetSecret() != api.Kept {
		return errors.New("it needs a secret of at least 16 characters, with which events are signed")
	}
	return spec.ValidateEventTypes(hook.GetEvents())
}
