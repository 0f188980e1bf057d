package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// asker is the [agents.Asker] of one turn. It keeps the agent's requests in the store, where they outlive this worker.
type asker struct {
	interactions store.Interactions
	ref          contract.ControlRef
	// timeout is how long a new request waits for its answer.
	timeout time.Duration
}

func newAsker(w *worker, turn model.Turn) asker {
	return asker{
		interactions: w.db.Interactions, ref: turn.Ref, timeout: cmp.Or(turn.InteractionTimeout.Duration(), w.config.InteractionTimeout),
	}
}

// Ask implements [agents.Asker].
func (a asker) Ask(
	ctx context.Context, request contract.InteractionRequest,
) (contract.InteractionRequest, *contract.InteractionEnd, error) {
	request.Binding, request.Timeout = a.ref.Bind(request.ID), contract.ToMillis(a.timeout)
	request.OnTimeout, request.Default = "default", &contract.DefaultAnswer{Outcome: contract.OutcomeDeclined}
	stored, err := a.interactions.Open(ctx, a.ref, model.Interaction{Request: request.WithDigest(), Deadline: time.Now().Add(a.timeout)})
	return stored.Request, stored.End, err
}

// Await implements [agents.Asker].
func (a asker) Await(ctx context.Context, id string) (contract.InteractionEnd, error) {
	done := lendSlot(ctx)
	defer done()
	stored, err := a.interactions.Await(ctx, a.ref, id)
	if err != nil {
		return contract.InteractionEnd{}, err
	}
	if stored.End != nil {
		return *stored.End, nil
	}
	return a.close(ctx, id, contract.InteractionExpired)
}

// Withdraw implements [agents.Asker].
func (a asker) Withdraw(ctx context.Context, id string) (contract.InteractionEnd, error) {
	return a.close(ctx, id, contract.InteractionWithdrawn)
}

// close returns how the interaction has ended, which is by an answer if one came first.
func (a asker) close(ctx context.Context, id, reason string) (contract.InteractionEnd, error) {
	stored, err := a.interactions.Update(ctx, a.ref, id, func(interaction *model.Interaction) error { return interaction.Close(reason) })
	if err != nil {
		return contract.InteractionEnd{}, err
	}
	return *stored.End, nil
}
