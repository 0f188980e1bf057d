// Package coordinator is the role that admits commands. It holds no state of its own, so any number can run side by side.
//
// A command arrives on a cmd subject (service.go) or from a tenant's submit stream (submit.go). The dispatcher
// (dispatch.go) applies the policy in the operation's row of the table, and calls the operation's handler.
// Handlers are small types by resource, each in the file of that name. handlers.go gives each what it uses.
//
// Every coordinator also runs the reconciler, which is package reconcile, and sends the events of some webhooks.
package coordinator

import (
	"context"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/coordinator/reconcile"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/webhook"
)

// ackWait is how soon another coordinator takes over a submitted command or a changed record from one that has died.
const ackWait = 5 * time.Second

// Run serves until ctx ends. It calls ready once commands are being answered.
func Run(ctx context.Context, db *store.Store, config Config, ready func()) error {
	if err := config.check(); err != nil {
		return err
	}
	var feed *store.Feed
	var assignments *store.Assignments
	webhooks := webhook.New(db, config.webhooks())
	err := jsio.Await(ctx, func() (err error) {
		if feed, err = prepare(ctx, db, config); err != nil {
			return err
		}
		assignments, err = webhooks.Assignments(ctx)
		return err
	})
	if err != nil {
		return err
	}
	steps := workflow.New(db)
	commands := newDispatcher(db.Tenants, newRoutes(db, steps, config))
	reconciler := reconcile.New(db, steps, config.Config)

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tasks.Go(func() { reconciler.Run(ctx, feed) })
	tasks.Go(func() { webhooks.Run(ctx, assignments) })

	submitted := &intake{db: db, commands: commands, tasks: &tasks, served: map[string]bool{}}
	if err := jsio.Await(ctx, func() error { return submitted.serveNewTenants(ctx) }); err != nil {
		return err
	}
	tasks.Go(func() { submitted.watchTenants(ctx) })

	return newService(db, commands).serve(ctx, config.DrainTimeout, ready)
}

// prepare puts the configuration in the store, and returns the reconciler's feed. It is safe to repeat.
func prepare(ctx context.Context, db *store.Store, config Config) (*store.Feed, error) {
	if err := db.Upgrade(ctx); err != nil {
		return nil, err
	}
	if err := db.Snapshots.Join(ctx); err != nil {
		return nil, err
	}
	if err := db.Events.Retain(ctx, config.EventRetention); err != nil {
		return nil, err
	}
	if err := db.NewPriceLists().Put(ctx, config.Prices); err != nil {
		return nil, err
	}
	for _, tenant := range config.Tenants {
		if err := db.Tenants.Register(ctx, tenant); err != nil {
			return nil, err
		}
	}
	return db.Changes.Open(ctx, ackWait)
}
