package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// createChecks are the checks of keyed creates and of an environment's lifetime.
type createChecks struct{ *suite }

const needsRestart = skip("the suite cannot restart this deployment")

func (s createChecks) capabilities(context.Context) error {
	guarantees := []contract.CreateGuarantee{contract.ExactlyOne, contract.OneSurvivor, contract.AtMostOnce}
	streaming := s.claims.Capabilities.Streaming
	if err := contract.Decode(jsonx.MustMarshal(s.claims.Capabilities), new(contract.Capabilities)); err != nil {
		return err
	}
	return errors.Join(
		expect(slices.Contains(guarantees, s.claims.CreateGuarantee), "it states no create guarantee"),
		expect(len(s.claims.Backends) > 0, "it has no backend"),
		expect(streaming.Replay && streaming.Detach && streaming.TurnIdempotency,
			"it does not claim replay, detach and turnIdempotency"),
	)
}

func (s createChecks) keyedCreate(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	var listed []string
	for found, err := range s.Mesh.Environments(ctx, contract.ListEnvironmentsRequest{Name: env.Name}) {
		if err != nil {
			return err
		}
		listed = append(listed, found.ID)
	}
	got, err := s.Mesh.EnvironmentByKey(ctx, s.request("shared").Input.IdempotencyKey)
	if err != nil {
		return err
	}
	return errors.Join(
		expect(s.first.Creation == contract.Created, "a new key was %q", s.first.Creation),
		expect(env.Status == contract.EnvironmentRunning && env.Provider == s.Provider,
			"the create returned an environment that is %s on %s", env.Status, env.Provider),
		expect(got.ID == env.ID && got.Status == contract.EnvironmentRunning,
			"its key leads to %s, which is %s", got.ID, got.Status),
		expect(slices.Equal(listed, []string{env.ID}), "its name lists %v", listed),
	)
}

// replay sends the shared environment's create again, after a change that must not count.
func (s createChecks) replay(ctx context.Context, change func(*contract.CreateInput)) (contract.Environment, error) {
	env, err := s.shared(ctx)
	if err != nil {
		return env, err
	}
	request := s.request("shared")
	change(&request.Input)
	reply, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return reply.Environment, err
	}
	return reply.Environment, expect(reply.Environment.ID == env.ID && reply.Creation == contract.Replayed,
		"a retry of %s gave %s, as %q", env.ID, reply.Environment.ID, reply.Creation)
}

func unchanged(*contract.CreateInput) {}

func (s createChecks) reorderedReplay(ctx context.Context) error {
	_, err := s.replay(ctx, func(input *contract.CreateInput) {
		input.Metadata = json.RawMessage(`{"z":true,"suite":{"nested":[{"b":2,"a":1.0}],"run":"` + s.run + `"}}`)
	})
	return err
}

func (s createChecks) conflict(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	changed := s.request("shared")
	changed.Input.Name += "-changed"
	_, err = s.Mesh.Create(ctx, changed)
	if problem := refused("a changed name under a known key", err, contract.IdempotencyConflict); problem != nil {
		return problem
	}
	details := contract.Public(err).Details
	return expect(details.EnvironmentID == env.ID && slices.Equal(details.Differing, []string{"name"}),
		"the conflict names %+v", details)
}

func (s createChecks) concurrentCreates(ctx context.Context) error {
	const racers = 8
	request, replies, errs := s.ownRequest("raced"), make([]contract.CreateReply, racers), make([]error, racers)
	var race sync.WaitGroup
	for i := range racers {
		race.Go(func() { replies[i], errs[i] = s.Mesh.Create(ctx, request) })
	}
	race.Wait()
	ids, created := map[string]bool{}, 0
	for _, reply := range replies {
		ids[reply.Environment.ID] = true
		if reply.Creation == contract.Created {
			created++
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return expect(len(ids) == 1 && created <= 1,
		"%d racing creates gave %d environments, and %d said created", racers, len(ids), created)
}

func (s createChecks) replayAfterRestart(ctx context.Context) error {
	if s.Restart == nil {
		return needsRestart
	}
	if _, err := s.shared(ctx); err != nil {
		return err
	}
	if err := s.Restart(ctx, false); err != nil {
		return err
	}
	return s.replayedEnvironmentWorks(ctx)
}

func (s createChecks) replayedEnvironmentWorks(ctx context.Context) error {
	env, err := s.replay(ctx, unchanged)
	if err == nil {
		_, _, err = s.say(ctx, env.ID, s.script(s.check, "echo alive"), "alive")
	}
	return err
}

func (s createChecks) retryAfterFailure(ctx context.Context) error {
	if s.Restart == nil {
		return needsRestart
	}
	request := s.ownRequest("retried")
	if err := s.Restart(ctx, true); err != nil {
		return err
	}
	_, failure := s.Mesh.Create(ctx, request)
	if err := s.Restart(ctx, false); err != nil {
		return err
	}
	if failure == nil || !contract.Public(failure).Retryable {
		return errors.Join(errors.New("a create that had to fail gave no retryable error"), failure)
	}
	request.Input.Name += "-changed" // A failed create frees its key, even for other input.
	reply, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return err
	}
	_, _, err = s.say(ctx, reply.Environment.ID, s.script("t", "echo alive"), "alive")
	return err
}

func (s createChecks) extend(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	const more = 10 * time.Minute
	extended, err := s.Mesh.Extend(ctx, env.ID, lifetime+more)
	if err != nil {
		return err
	}
	moved := extended.ExpiresAt.Sub(env.ExpiresAt)
	return expect(moved >= more-time.Second, "an extension by %v moved the expiry by %v", more, moved)
}

func (s createChecks) replayAfterDestroy(ctx context.Context) error {
	request := s.ownRequest("destroyed")
	created, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return err
	}
	// A destroy does not wait for a turn.
	started, err := s.Mesh.StartTurn(ctx, created.Environment.ID, s.script("t", endless))
	if err != nil {
		return err
	}
	if err := s.destroy(ctx, request.Input.IdempotencyKey); err != nil {
		return err
	}
	if _, _, err := s.finish(ctx, started.ControlRef.RunID, contract.TurnCancelled); err != nil {
		return err
	}
	_, replayed := s.Mesh.Create(ctx, request)
	_, turn := s.Mesh.StartTurn(ctx, created.Environment.ID, s.script("late", "true"))
	return errors.Join(
		refused("a replay after a destroy", replayed, contract.Gone),
		refused("a turn after a destroy", turn, contract.Gone),
	)
}
