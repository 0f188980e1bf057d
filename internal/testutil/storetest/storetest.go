// Package storetest gives a test a store of its own on its package's shared NATS server, and puts records in it.
package storetest

import (
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Tenant owns the records that this package makes.
const Tenant = "dev"

// Open returns an empty store. The package's TestMain must call [natstest.Main].
func Open(t testing.TB) *store.Store {
	t.Helper()
	config := store.Config{Key: "a deployment key for tests, and only for tests", Replicas: 1, LogShards: 1}
	db, err := store.Open(testkit.Context(t), natstest.NewAccount(t).JetStream(t), config)
	testkit.Must(t, err)
	t.Cleanup(db.Close)
	return db
}

// Pending stores an environment that a coordinator has just admitted, with a lifetime of an hour and a maximum of a day.
// The changes are applied before it is stored.
func Pending(t testing.TB, db *store.Store, provider string, changes ...func(*model.Environment) error) store.EnvironmentRow {
	t.Helper()
	id := model.NewEnvironmentID(Tenant, "")
	row, err := db.Environments.Claim(testkit.Context(t), id, func(env *model.Environment, _ bool) error {
		*env = model.Environment{Tenant: Tenant, ID: id, Provider: provider, CreatedAt: store.Now()}
		env.Input.Backend = memory.Backend
		problems := []error{env.BeginInstance(model.Lifetime{TTL: time.Hour, Max: 24 * time.Hour}, store.Now())}
		for _, change := range changes {
			problems = append(problems, change(env))
		}
		return errors.Join(problems...)
	})
	testkit.Must(t, err)
	return row
}

// RunningOn is the change by which a worker on a host makes a pending environment running. The host may be empty.
func RunningOn(host, sandboxID string) func(*model.Environment) error {
	return func(env *model.Environment) error {
		now := store.Now()
		return errors.Join(env.MarkSent(host, now), env.Adopt(sandboxID, now), env.MarkRunning(now))
	}
}

// Change applies a change to a stored environment, and takes none of the steps that should follow.
func Change(t testing.TB, db *store.Store, id string, change func(*model.Environment) error) store.EnvironmentRow {
	t.Helper()
	row, err := db.Environments.Update(testkit.Context(t), Tenant, id, change)
	testkit.Must(t, err)
	return row
}

// Environment reads an environment.
func Environment(t testing.TB, db *store.Store, id string) store.EnvironmentRow {
	t.Helper()
	row, err := db.Environments.Get(testkit.Context(t), Tenant, id)
	testkit.Must(t, err)
	return row
}

// Turn reads a turn.
func Turn(t testing.TB, db *store.Store, runID string) store.TurnRow {
	t.Helper()
	row, err := db.Turns.Get(testkit.Context(t), Tenant, runID)
	testkit.Must(t, err)
	return row
}

// Queued stores a turn that a coordinator has just admitted, and has it join its session.
func Queued(t testing.TB, db *store.Store, env model.Environment, session string) store.TurnRow {
	t.Helper()
	ctx, runID := testkit.Context(t), model.NewRunID(Tenant, env.ID, "")
	row, err := db.Turns.Claim(ctx, runID, func(turn *model.Turn, _ bool) error {
		*turn = model.Turn{
			Tenant: Tenant, Backend: memory.Backend, Input: contract.TurnInput{Prompt: "hello"},
			Ref: contract.ControlRef{RunID: runID, Provider: env.Provider, EnvironmentID: env.ID, SessionID: session},
		}
		return turn.Admit(store.Now())
	})
	testkit.Must(t, err)
	row, err = workflow.New(db).Turns.Drive(ctx, row)
	testkit.Must(t, err)
	return row
}

// Jobs returns the ids of the records that have a job in one queue, in order.
func Jobs(t testing.TB, db *store.Store, route model.Route, kind store.JobKind) (ids []string) {
	t.Helper()
	const limit = 1000
	entries, err := db.Jobs.Waiting(testkit.Context(t), route, kind, Tenant, 1, limit)
	testkit.Must(t, err)
	for _, entry := range entries {
		ids = append(ids, entry.ID)
	}
	return ids
}
