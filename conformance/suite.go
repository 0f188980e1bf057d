package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// suite is what the checks of one run share: the target, one environment, and the list of what to remove. The checks
// themselves are methods of a small type for each subject, such as turnChecks.
type suite struct {
	Target
	claims contract.Provider
	// run is the prefix of every key and name. check is the name of the check in progress.
	run, check string
	// first is the reply to the create of the environment that most checks share.
	first *contract.CreateReply

	afterCheck, afterAll []removal
}

// removal removes something that a check makes. It is listed before the request is sent, in case the reply is lost.
type removal struct {
	what   string
	remove func(context.Context) error
}

func (s *suite) removeAfterCheck(what string, remove func(context.Context) error) {
	s.afterCheck = append(s.afterCheck, removal{what, remove})
}

// cleanUp runs and empties a list of removals, and describes those that failed.
func (s *suite) cleanUp(ctx context.Context, removals *[]removal) (left []string) {
	for _, r := range *removals {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout())
		if err := r.remove(ctx); err != nil {
			left = append(left, fmt.Sprintf("%s: %v", r.what, err))
		}
		cancel()
	}
	*removals = nil
	return left
}

// extended returns a client as one with more methods than [Mesh] has, or skips the check.
func extended[Client any](basic Mesh) (Client, error) {
	mesh, ok := basic.(Client)
	if !ok {
		return mesh, skip("the target's client lacks these operations")
	}
	return mesh, nil
}

// extendedAndShared returns an [extended] client, and the environment that the checks share.
func extendedAndShared[Client any](ctx context.Context, s *suite) (Client, contract.Environment, error) {
	mesh, err := extended[Client](s.Mesh)
	if err != nil {
		return mesh, contract.Environment{}, err
	}
	env, err := s.shared(ctx)
	return mesh, env, err
}

// onShared returns a check that gets an [extended] client, and the id of the shared environment.
func onShared[Client any](s *suite, check func(ctx context.Context, mesh Client, id string) error) func(context.Context) error {
	return func(ctx context.Context) error {
		mesh, env, err := extendedAndShared[Client](ctx, s)
		if err != nil {
			return err
		}
		return check(ctx, mesh, env.ID)
	}
}

// lifetime lets an environment expire soon if the suite itself is killed.
const lifetime = 20 * time.Minute

func (s *suite) request(name string) contract.CreateRequest {
	input := s.Input
	input.IdempotencyKey, input.Name = s.run+"-"+name, s.run+"-"+name
	input.Metadata = json.RawMessage(`{"suite":{"run":"` + s.run + `","nested":[{"a":1,"b":2}]},"z":true}`)
	return contract.CreateRequest{Input: input, Provider: s.Provider, TTL: contract.ToMillis(lifetime)}
}

// ownRequest returns a create whose environment, if it is made, ends with the check.
func (s *suite) ownRequest(name string) contract.CreateRequest {
	request := s.request(s.check + "-" + name)
	s.afterCheck = append(s.afterCheck, s.removalOf(request.Input.IdempotencyKey))
	return request
}

func (s *suite) removalOf(key string) removal {
	return removal{"the environment with the key " + key, func(ctx context.Context) error { return s.destroy(ctx, key) }}
}

// destroy returns once a key has no sandbox.
func (s *suite) destroy(ctx context.Context, key string) error {
	env, err := s.Mesh.EnvironmentByKey(ctx, key)
	if contract.CodeOf(err) == contract.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		env, err = s.Mesh.Destroy(ctx, env.ID)
		if err != nil || env.Status.Ended() {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// shared returns the environment that most checks use, creating it at the first call.
func (s *suite) shared(ctx context.Context) (contract.Environment, error) {
	if s.first == nil {
		request := s.request("shared")
		if len(s.afterAll) == 0 {
			s.afterAll = append(s.afterAll, s.removalOf(request.Input.IdempotencyKey))
		}
		reply, err := s.Mesh.Create(ctx, request)
		if err != nil {
			return reply.Environment, fmt.Errorf("create an environment: %w", err)
		}
		s.first = &reply
	}
	return s.first.Environment, nil
}

// script returns a turn that runs a shell script, on the shell backend or by asking an agent to.
func (s *suite) script(turnID, script string) contract.TurnInput {
	turn := s.Turn
	turn.TurnID, turn.Prompt = turnID, "# Run the shell script below once, as it is, and reply with its output.\n"+script
	return turn
}

func runsShell(env contract.Environment) bool { return env.Backend == providers.ShellBackend }

// transcript is a turn's events.
type transcript []contract.Event

// read returns the events after a cursor. It stops early once enough, which may be nil, returns true.
func read(ctx context.Context, mesh Mesh, runID, cursor string, enough func(transcript) bool) (log transcript, _ error) {
	for event, err := range mesh.Events(ctx, runID, cursor) {
		if err != nil {
			return log, fmt.Errorf("read the turn: %w", err)
		}
		log = append(log, event)
		if enough != nil && enough(log) {
			break
		}
	}
	return log, nil
}

func (log transcript) text() string {
	var text strings.Builder
	for _, event := range log {
		text.WriteString(event.Text())
	}
	return text.String()
}

// result returns the outcome of a whole log, whose ids must be unique and whose last event alone must be terminal.
func (log transcript) result() (result contract.Result, _ error) {
	seen, terminal := map[string]bool{"": true}, false
	for i, event := range log {
		if seen[event.ID] || terminal {
			return result, fmt.Errorf("event %d, with the id %q, repeats an id or follows the terminal event", i+1, event.ID)
		}
		seen[event.ID] = true
		result, terminal = event.Result()
	}
	return result, expect(terminal, "the log of %d events has no terminal one", len(log))
}

// finish reads a whole turn, which must end with the given status.
func (s *suite) finish(ctx context.Context, runID string, status contract.TurnStatus) (transcript, contract.Result, error) {
	log, err := read(ctx, s.Mesh, runID, "", nil)
	if err != nil {
		return log, contract.Result{}, err
	}
	result, err := log.result()
	if err != nil {
		return log, result, err
	}
	return log, result, expect(result.Status == status,
		"the turn ended as %s (%s: %s), not as %s", result.Status, result.Reason, result.Error, status)
}

// say runs a turn to its end, and requires its text to contain the marker.
func (s *suite) say(
	ctx context.Context, environmentID string, turn contract.TurnInput, marker string,
) (contract.ControlRef, transcript, error) {
	started, err := s.Mesh.StartTurn(ctx, environmentID, turn)
	if err != nil {
		return started.ControlRef, nil, fmt.Errorf("start a turn: %w", err)
	}
	log, result, err := s.finish(ctx, started.ControlRef.RunID, contract.TurnCompleted)
	if err != nil {
		return started.ControlRef, log, err
	}
	return started.ControlRef, log, expect(strings.Contains(result.Text, marker),
		"the turn's text is %.200q, without %q", result.Text, marker)
}

// expect returns an error unless something holds.
func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// refused returns an error unless err is a refusal with the given code.
func refused(what string, err error, code contract.Code) error {
	if err == nil {
		return fmt.Errorf("%s was accepted, not refused as %s", what, code)
	}
	return expect(contract.CodeOf(err) == code, "%s was not refused as %s, but with: %v", what, code, err)
}
