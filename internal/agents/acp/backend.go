// Package acp is the backend that runs a coding agent over the Agent Client
// Protocol, on any provider whose processes take input and outlive the worker.
//
// A session keeps its agent's process between turns, as warm.go and probe.go describe. A turn that needs other settings starts
// a new process, which resumes the session that the last one left in the sandbox.
//
// The worker keeps no connection to the agent. A worker that takes a turn over reads the
// turn's output from the start, and so rebuilds the state of the conversation. Every
// message to the agent has a key, by which the provider drops any that is sent twice.
package acp

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// Sandboxes is what the backend needs of a provider.
type Sandboxes interface {
	providers.Executor
	providers.ProcessRunner
	providers.ProcessInput
}

// Backend is an [agents.Backend] for one agent. A turn's route to the model, and any process that it starts,
// are named by its run id.
type Backend struct {
	Agent     preset.Agent
	Sandboxes Sandboxes
	// Install says that a sandbox which lacks the agent may install it.
	Install bool
	// Remote says that sandboxes do not see the agents of the worker's machine.
	Remote bool
}

const (
	// callTimeout bounds each call to the provider, except the reading of output.
	callTimeout = 30 * time.Second
	// placeholderKey is given to an agent in place of a real key, since some do not start without one.
	placeholderKey = "held-by-agentmesh"
)

// Grace implements [agents.Graceful].
func (Backend) Grace() time.Duration { return 1500 * time.Millisecond }

// Start implements [agents.Backend].
func (b Backend) Start(ctx context.Context, turn agents.Turn) error {
	plan, err := NewPlan(b.Agent, turn.Environment, turn.Input, turn.Secrets)
	if err != nil {
		return err
	}
	process, err := b.take(ctx, turn, plan)
	if err != nil {
		return err
	}
	if process.Found == "" { // A spare may not have been started yet.
		if err := b.launch(ctx, turn, plan, process.Name); err != nil {
			return err
		}
	}
	return b.startWatchdog(ctx, turn, process.Name)
}

// launch starts a process for a turn, unless its name was ever started or killed.
func (b Backend) launch(ctx context.Context, turn agents.Turn, plan Plan, process string) error {
	plan, err := b.connect(ctx, turn, plan, process)
	if err != nil {
		return err
	}
	return b.startProcess(ctx, turn, plan, process)
}

func (b Backend) startProcess(ctx context.Context, turn agents.Turn, plan Plan, process string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return b.Sandboxes.StartProcess(ctx, turn.SandboxID, process, providers.Command{
		Script: b.launchScript(turn, plan, process), Input: true, Cwd: agents.WorkingDir(turn.Environment), Generation: turn.Generation,
	})
}

// connect opens the turn's route to the model, under an alias that stays the same for as long as the process runs.
// It returns the plan with that route in place of the model's own URL.
func (b Backend) connect(ctx context.Context, turn agents.Turn, plan Plan, process string) (Plan, error) {
	if turn.Gateway == nil || plan.settings.Model.URL == "" {
		return plan, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	route := plan.route()
	route.Alias = agents.AliasOf(process)
	endpoint, err := turn.Gateway.Open(ctx, route)
	if err != nil {
		return plan, err
	}
	plan.settings.Model.URL, plan.key.standIn = endpoint.URL, endpoint.Token
	plan.key.routed, plan.key.aliased = true, strings.HasSuffix(endpoint.URL, "/"+route.Alias)
	plan.launch, err = b.Agent.Configure(plan.settings)
	return plan, err
}

func (b Backend) closeRoute(ctx context.Context, turn agents.Turn) error {
	if turn.Gateway == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return turn.Gateway.Close(ctx)
}

// Cancel implements [agents.Backend].
func (b Backend) Cancel(ctx context.Context, turn agents.Turn) error {
	runID := turn.Ref.RunID
	listed, err := retire(ctx, turn)
	if err != nil || listed.PassedOn(runID) {
		return err
	}
	if err := b.kill(ctx, turn, runID); err != nil {
		return err
	}
	if process := listed.Of(runID); process.Inherited() {
		return b.kill(ctx, turn, process.Name)
	}
	return nil
}

func (b Backend) kill(ctx context.Context, turn agents.Turn, process string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return b.Sandboxes.KillProcess(ctx, turn.SandboxID, process)
}

// Stream implements [agents.Backend].
func (b Backend) Stream(ctx context.Context, turn agents.Turn, offset string, emit agents.Emit) (contract.Result, error) {
	at, err := parsePosition(offset)
	if err != nil {
		return contract.Result{}, err
	}
	result, err := b.converse(ctx, turn, at, emit)
	if refusal, ok := errors.AsType[setupRefusal](err); ok {
		// The turn was cancelled before its start, or was started by another release, or its second process did not start.
		result := contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonInterrupted, Error: refusal.cause.Message}
		return result, b.Cancel(ctx, turn)
	}
	return result, err
}

// setupRefusal is a refusal that has come before the conversation could begin.
type setupRefusal struct{ cause *contract.Error }

func (r setupRefusal) Error() string { return r.cause.Error() }

func inSetup(err error) error {
	if refusal, ok := errors.AsType[*contract.Error](err); ok && refusal.Code != contract.Unavailable {
		return setupRefusal{refusal}
	}
	return err
}

// converse follows a turn in the process that it has taken, or in a new one if that is unfit.
func (b Backend) converse(ctx context.Context, turn agents.Turn, at position, emit agents.Emit) (contract.Result, error) {
	plan, err := NewPlan(b.Agent, turn.Environment, turn.Input, turn.Secrets)
	if err != nil {
		return contract.Result{}, inSetup(err)
	}
	follow := func(process model.Agent) (contract.Result, error) {
		found, err := parseHandover(process.Found)
		if err != nil {
			return contract.Result{}, err
		}
		connected, err := b.connect(ctx, turn, plan, process.Name)
		if err != nil {
			return contract.Result{}, inSetup(err)
		}
		return newConversation(b, turn, connected, process, found, at, emit).follow(ctx)
	}

	listed, err := turn.Warm.Get(ctx)
	if err != nil {
		return contract.Result{}, err
	}
	if listed.PassedOn(turn.Ref.RunID) {
		return contract.Result{}, kv.ErrLeaseLost // A successor has ended the turn.
	}
	process := listed.Of(turn.Ref.RunID)
	if result, err := follow(process); !errors.Is(err, errUnfit) {
		return result, err
	}
	if process, err = b.replace(ctx, turn, plan, process); err != nil {
		return contract.Result{}, inSetup(err)
	}
	return follow(process)
}

// Release implements [agents.Backend]. It leaves alone a process that is kept.
func (b Backend) Release(ctx context.Context, turn agents.Turn) error {
	return errors.Join(b.closeRoute(ctx, turn), b.releaseWatchdog(ctx, turn), b.releaseProcesses(ctx, turn))
}

func (b Backend) releaseProcesses(ctx context.Context, turn agents.Turn) error {
	runID := turn.Ref.RunID
	listed, err := turn.Warm.Change(ctx, func(listed *model.Agents) error {
		if listed.Of(runID).Idle() {
			return kv.ErrUnchanged
		}
		return listed.Retire(runID)
	})
	if err != nil || listed.PassedOn(runID) {
		return err
	}
	process := listed.Of(runID)
	if process.Inherited() {
		// The turn's own name is used up too, in case an earlier worker has started it, or is about to.
		if err := b.Sandboxes.ReleaseProcess(ctx, turn.SandboxID, runID); err != nil {
			return err
		}
	}
	if process.Idle() {
		return nil
	}
	if err := remove(ctx, b.Sandboxes, turn.SandboxID, process.Name); err != nil {
		return err
	}
	return forget(ctx, turn, process.Name)
}

func (b Backend) exec(ctx context.Context, turn agents.Turn, script string) (contract.ExecReply, error) {
	return execute(ctx, b.Sandboxes, providers.Instance{SandboxID: turn.SandboxID, Generation: turn.Generation}, script)
}
