package workflow

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// Gate stands before all work in a sandbox: turns, execs, files, terminals, processes and checkpoints.
// Reading a record or a log, and asking a provider about a sandbox, is not work and does not pass here.
type Gate struct {
	environments store.Records[model.Environment]
	space        *jsio.Space
}

// Use lets work into the sandbox of an environment that the caller has read, or says why it cannot.
// It returns the environment whose instance the work is to go to.
//
// Use is written by compare-and-swap on the environment's record, at most once in [model.UseInterval].
// In between, the gate goes by the record that the caller read, and the worker checks the status again.
func (g Gate) Use(ctx context.Context, env model.Environment) (model.Environment, error) {
	err := env.Use(store.Now())
	if errors.Is(err, kv.ErrUnchanged) {
		return env, nil
	}
	if err != nil {
		return env, err
	}
	// A full store must not keep work out, because deleting files with an exec is one way to make room.
	if g.space.Check() != nil {
		return env, nil //nolint:nilerr // The work may enter unrecorded.
	}
	row, err := g.environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		return current.Use(store.Now())
	})
	if errors.Is(err, jsio.ErrFull) {
		return env, nil
	}
	return row.Value, err
}

// UseByID reads an environment, and then does what Use does.
func (g Gate) UseByID(ctx context.Context, tenant, id string) (model.Environment, error) {
	row, err := g.environments.Get(ctx, tenant, id)
	if err != nil {
		return model.Environment{}, err
	}
	return g.Use(ctx, row.Value)
}
