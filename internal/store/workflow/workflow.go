// Package workflow takes the steps that follow from a change of a record: it queues jobs, orders sessions,
// settles outcomes, publishes lifecycle events and keeps tenants within their limits.
//
// The record is the truth, and everything else is derived from it. Every step is safe to repeat. So whoever
// changes a record takes the next steps at once, and the reconciler takes them again in case that process died.
// All three roles use this package.
package workflow

import (
	"context"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// Steps holds the steps for each kind of record.
type Steps struct {
	Environments Environments
	Turns        Turns
	Checkpoints  Checkpoints
	Attachments  Attachments
	Limits       *Limits
	Spending     *Spending
	Gate         Gate
	Usage        Usage
}

// New returns the steps that work on a store.
func New(db *store.Store) Steps {
	limits := &Limits{db: db, spending: newSpending(db)}
	return Steps{
		Environments: Environments{db, limits},
		Turns:        Turns{db, limits},
		Checkpoints:  Checkpoints{db},
		Attachments:  Attachments{db, db.Attachments()},
		Limits:       limits,
		Spending:     limits.spending,
		Gate:         Gate{db, limits},
		Usage:        Usage{db, limits},
	}
}

// announcement is what announce needs to know about a record.
type announcement[S model.Status[S]] struct {
	tenant, id  string
	traceParent string
	entry       store.IndexKey
	history     model.History[S]
	describe    func(model.Transition[S]) events.Envelope
}

// announce publishes the transitions of a record that the lifecycle log lacks. It indexes the record
// before the first of them, so a record that has an event needs no further check of the index.
func announce[S model.Status[S]](ctx context.Context, db *store.Store, a announcement[S]) error {
	topic, err := db.Events.Topic(ctx, a.tenant, a.id)
	if err != nil {
		return err
	}
	for _, transition := range a.history {
		if transition.Number <= topic.Published() || !db.Events.Keeps(transition.At) {
			continue
		}
		if topic.Published() == 0 {
			if err := db.Index.Add(ctx, a.entry); err != nil {
				return err
			}
		}
		event := a.describe(transition)
		event.Time, event.TraceParent = transition.At, a.traceParent
		if err := topic.Publish(ctx, transition.Number, event); err != nil {
			return err
		}
		telemetry.Statuses.WithLabelValues(a.tenant, string(model.KindOf(a.id)), string(transition.Status)).Inc()
	}
	return nil
}
