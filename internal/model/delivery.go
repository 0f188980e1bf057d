package model

import (
	"encoding/json"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// A delivery is tried again after a pause that doubles from firstRetry to slowestRetry, until DeliveryPatience has passed.
const (
	firstRetry       = time.Second
	slowestRetry     = time.Hour
	DeliveryPatience = 3 * 24 * time.Hour
)

// Delivery is the record of one event on its way to one webhook.
type Delivery struct {
	About contract.Delivery `json:"about"`
	// Subject is the event's, which is the id of an environment or a run. A reply has none.
	Subject string `json:"subject,omitzero"`
	// Body is a copy of the event, because the lifecycle log may drop that before the last attempt.
	Body json.RawMessage `json:"body"`
	// Since is when the delivery last became pending, and Failures counts the attempts from then on.
	Since    time.Time `json:"since"`
	Failures int       `json:"failures,omitzero"`
}

// Attempt is how one request to a receiver went.
type Attempt struct {
	// Began is when the request was begun.
	Began time.Time
	// Status is 0 if no response came.
	Status int
	// Problem is empty if the receiver has taken the event.
	Problem string
	// RetryAfter is the pause that the receiver asked for.
	RetryAfter time.Duration
}

// Queue makes the delivery due now, and starts its schedule from the beginning.
func (d *Delivery) Queue(now time.Time) {
	d.About.Status, d.About.NextAttemptAt = contract.DeliveryPending, now
	d.Since, d.Failures = now, 0
}

// DueAt returns when to try a pending delivery. A change of its webhook may have removed the fault, and so ends the pause.
func (d Delivery) DueAt(hook Webhook) time.Time {
	if d.About.LastAttemptAt.Before(hook.About.UpdatedAt) {
		return earlier(d.About.NextAttemptAt, later(hook.About.UpdatedAt, d.Since))
	}
	return d.About.NextAttemptAt
}

// Record notes an attempt that has ended. Jitter is from 0 to 1, and lengthens a pause by up to a quarter.
func (d *Delivery) Record(attempt Attempt, now time.Time, jitter float64) error {
	if d.About.Status == contract.DeliveryDelivered {
		return kv.ErrUnchanged
	}
	d.About.Attempts++
	d.About.LastAttemptAt, d.About.ResponseStatus, d.About.Error = attempt.Began, attempt.Status, attempt.Problem
	lastChance := d.Since.Add(DeliveryPatience)
	switch {
	case attempt.Problem == "":
		d.About.Status, d.About.NextAttemptAt = contract.DeliveryDelivered, time.Time{}
	case !now.Before(lastChance):
		return d.GiveUp(attempt.Problem)
	case d.About.Status == contract.DeliveryPending:
		const maxDoublings = 12 // So many take firstRetry past slowestRetry.
		pause := min(max(firstRetry<<min(d.Failures, maxDoublings), attempt.RetryAfter), slowestRetry)
		pause += time.Duration(jitter * float64(pause) / 4).Truncate(time.Millisecond)
		d.Failures++
		d.About.NextAttemptAt = earlier(now.Add(pause), lastChance)
	}
	return nil
}

// GiveUp ends a pending delivery as failed.
func (d *Delivery) GiveUp(why string) error {
	if d.About.Status != contract.DeliveryPending {
		return kv.ErrUnchanged
	}
	d.About.Status, d.About.NextAttemptAt, d.About.Error = contract.DeliveryFailed, time.Time{}, why
	return nil
}
