package conformance

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

// lister is the part of a client that the check of lists needs.
type lister interface {
	Sessions(context.Context, contract.ListSessionsRequest) iter.Seq2[contract.Session, error]
	Turns(context.Context, contract.ListTurnsRequest) iter.Seq2[contract.Turn, error]
}

// lists finds an open turn among the tenant's, and then its session.
func (s turnChecks) lists(ctx context.Context) error {
	mesh, env, err := extendedAndShared[lister](ctx, s.suite)
	if err != nil {
		return err
	}
	// The second turn stays queued behind the first.
	var runIDs []string
	for range 2 {
		turn := s.script("", endless)
		turn.SessionID = s.run + "-listed"
		started, err := s.Mesh.StartTurn(ctx, env.ID, turn)
		if err != nil {
			return err
		}
		runIDs = append(runIDs, started.ControlRef.RunID)
	}
	isSecond := func(turn contract.Turn) bool { return turn.ControlRef.RunID == runIDs[1] }
	queued := contract.ListTurnsRequest{Status: contract.TurnQueued}
	_, listedWhileQueued, err := find(mesh.Turns(ctx, queued), isSecond)
	for _, runID := range slices.Backward(runIDs) {
		_, cancelErr := s.Mesh.Cancel(ctx, contract.CancelRequest{RunID: runID})
		if cancelErr == nil {
			_, _, cancelErr = s.finish(ctx, runID, contract.TurnCancelled)
		}
		err = errors.Join(err, cancelErr)
	}
	_, listedAfterwards, turnsErr := find(mesh.Turns(ctx, queued), isSecond)
	session, _, sessionsErr := find(mesh.Sessions(ctx, contract.ListSessionsRequest{EnvironmentID: env.ID}),
		func(session contract.Session) bool { return session.ID == s.run+"-listed" })
	return errors.Join(err, turnsErr, sessionsErr,
		expect(listedWhileQueued, "a queued turn is not among the tenant's queued turns"),
		expect(!listedAfterwards, "a cancelled turn is among the tenant's queued turns"),
		expect(session.Turns == len(runIDs) && !session.LastUsedAt.IsZero(), "a session of two turns is listed as %+v", session),
	)
}

// find returns the first item of a list that matches.
func find[T any](list iter.Seq2[T, error], matches func(T) bool) (_ T, found bool, _ error) {
	for item, err := range list {
		if err != nil || matches(item) {
			return item, err == nil, err
		}
	}
	return *new(T), false, nil
}
