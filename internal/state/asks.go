package state

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Ask is the record of one interaction. An answer, the time-out and the agent's
// withdrawal race to end it by compare-and-swap.
type Ask struct {
	Request  contract.InteractionRequest `json:"request"`
	Deadline time.Time                   `json:"deadline"`
	End      *contract.InteractionEnd    `json:"end,omitzero"`
	// OperationID and CommandDigest are those of the accepted answer.
	OperationID   string `json:"operationId,omitzero"`
	CommandDigest string `json:"commandDigest,omitzero"`
}

// Close ends the interaction without an answer, unless it has ended.
func (a *Ask) Close(reason string) error {
	if a.End != nil {
		return kv.ErrUnchanged
	}
	a.End = &contract.InteractionEnd{ID: a.Request.ID, Reason: reason}
	return nil
}

// Asks are the interactions of one turn. They are an [agents.Asker].
type Asks struct {
	table kv.Table[Ask]
	ref   contract.ControlRef
	// Timeout is how long a new request waits for its answer.
	Timeout time.Duration
}

// Asks returns the interactions of a turn that the caller has read as its tenant's.
func (s *Store) Asks(turn Turn) Asks { return Asks{table: s.asks, ref: turn.Ref} }

func asksOf(runID string) string { return "ask." + runID + ".*" }

func (a Asks) key(id string) string { return "ask." + a.ref.RunID + "." + kv.Hash(id) }

// Ask implements [agents.Asker].
func (a Asks) Ask(ctx context.Context, request contract.InteractionRequest) (contract.InteractionRequest, *contract.InteractionEnd, error) {
	request.Binding, request.Timeout = a.ref.Bind(request.ID), contract.ToMillis(a.Timeout)
	request.OnTimeout, request.Default = "default", &contract.DefaultAnswer{Outcome: contract.OutcomeDeclined}
	row, err := a.table.Upsert(ctx, a.key(request.ID), func(ask *Ask, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		*ask = Ask{Request: request.WithDigest(), Deadline: time.Now().Add(a.Timeout)}
		return nil
	})
	return row.Value.Request, row.Value.End, err
}

// Await implements [agents.Asker].
func (a Asks) Await(ctx context.Context, id string) (contract.InteractionEnd, error) {
	row, err := a.table.Await(ctx, a.key(id), func(ask Ask) bool { return ask.End != nil || time.Now().After(ask.Deadline) })
	if err != nil {
		return contract.InteractionEnd{}, err
	}
	if row.Value.End != nil {
		return *row.Value.End, nil
	}
	return a.close(ctx, id, contract.InteractionExpired)
}

// Withdraw implements [agents.Asker].
func (a Asks) Withdraw(ctx context.Context, id string) (contract.InteractionEnd, error) {
	return a.close(ctx, id, contract.InteractionWithdrawn)
}

func (a Asks) close(ctx context.Context, id, reason string) (contract.InteractionEnd, error) {
	ask, err := a.Update(ctx, id, func(ask *Ask) error { return ask.Close(reason) })
	if err != nil {
		return contract.InteractionEnd{}, err
	}
	return *ask.End, nil
}

// Update changes an interaction as [kv.Table.Update] does.
func (a Asks) Update(ctx context.Context, id string, change func(*Ask) error) (Ask, error) {
	row, err := a.table.Update(ctx, a.key(id), change)
	return row.Value, err
}

// Pending returns the requests that can still be answered, oldest first.
func (a Asks) Pending(ctx context.Context) (requests []contract.InteractionRequest, _ error) {
	open := map[string]Ask{}
	for row, err := range a.table.Scan(ctx, asksOf(a.ref.RunID)) {
		if id := row.Value.Request.ID; err == nil && row.Value.End == nil {
			row, err = a.table.Get(ctx, a.key(id)) // A scan can show what was just replaced.
		}
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return nil, err
		}
		if ask := row.Value; err == nil && ask.End == nil && time.Now().Before(ask.Deadline) {
			open[ask.Request.ID] = ask
		}
	}
	for _, ask := range slices.SortedFunc(maps.Values(open), func(a, b Ask) int { return a.Deadline.Compare(b.Deadline) }) {
		requests = append(requests, ask.Request)
	}
	return requests, nil
}

func (s *Store) forgetAsks(ctx context.Context, runID string) error {
	for entry, err := range s.records.Scan(ctx, asksOf(runID), 0) {
		if err == nil {
			err = s.records.Delete(ctx, entry.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
