// Package acp is the backend that runs a coding agent over the Agent Client
// Protocol, on any provider whose processes take input and outlive the worker.
//
// Each turn has an agent process of its own, which resumes the session that the
// last one left in the sandbox. So every setting can change between turns, a
// credential is gone with its turn, and an idle sandbox holds no agent.
//
// The worker keeps no connection to the agent. A worker that takes a turn over reads the
// agent's output from the start, and so rebuilds the state of the conversation. Every
// message to the agent has a key, by which the provider drops any that is sent twice.
package acp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/providers"
)

// Sandboxes is what the backend needs of a provider.
type Sandboxes interface {
	providers.Executor
	providers.ProcessRunner
	providers.ProcessInput
}

// Backend is an [agents.Backend] for one agent. A turn's process and its route to the model are named by its run id.
type Backend struct {
	Agent     preset.Agent
	Sandboxes Sandboxes
	// Gateway, if there is one, keeps the model's key out of the sandbox.
	Gateway providers.Gateway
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
	plan, err := b.connect(ctx, turn)
	if err != nil {
		return err
	}
	return b.Sandboxes.StartProcess(ctx, turn.SandboxID, turn.Ref.RunID, providers.Command{
		Script: b.launchScript(turn, plan), Input: true, Cwd: agents.WorkingDir(turn.Environment), Timeout: turn.Input.Timeout,
		Generation: turn.Generation,
	})
}

// connect plans a turn, and opens its route to the model.
func (b Backend) connect(ctx context.Context, turn agents.Turn) (Plan, error) {
	plan, err := NewPlan(b.Agent, turn.Environment, turn.Input, turn.Secrets)
	if err != nil || b.Gateway == nil || plan.settings.Model.URL == "" {
		return plan, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	plan.settings.Model.URL, err = b.Gateway.OpenRoute(ctx, turn.SandboxID, turn.Ref.RunID, plan.route())
	if err != nil {
		return plan, err
	}
	plan.key.routed = true
	plan.launch, err = b.Agent.Configure(plan.settings)
	return plan, err
}

// Cancel implements [agents.Backend].
func (b Backend) Cancel(ctx context.Context, turn agents.Turn) error {
	return b.Sandboxes.KillProcess(ctx, turn.SandboxID, turn.Ref.RunID)
}

// Stream implements [agents.Backend].
func (b Backend) Stream(ctx context.Context, turn agents.Turn, offset string, emit agents.Emit) (contract.Result, error) {
	at, err := parsePosition(offset)
	if err != nil {
		return contract.Result{}, err
	}
	plan, err := b.connect(ctx, turn)
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		// The turn was cancelled before its start, or was started by another release.
		result := contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonInterrupted, Error: refusal.Message}
		return result, b.Cancel(ctx, turn)
	}
	if err != nil {
		return contract.Result{}, err
	}
	return newConversation(b, turn, plan, at, emit).follow(ctx)
}

// Release implements [agents.Backend].
func (b Backend) Release(ctx context.Context, turn agents.Turn) error {
	return errors.Join(b.Sandboxes.ReleaseProcess(ctx, turn.SandboxID, turn.Ref.RunID), b.cleanUp(ctx, turn, ""))
}

// cleanUp runs a last script, and then takes the turn's credentials away.
func (b Backend) cleanUp(ctx context.Context, turn agents.Turn, script string) error {
	_, err := b.exec(ctx, turn, script+cleanUpScript(turn))
	if err != nil || b.Gateway == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return b.Gateway.CloseRoute(ctx, turn.SandboxID, turn.Ref.RunID)
}

// exec runs one of the backend's own scripts. Neither its exit status nor a refusal is returned as an error, which
// would be retried: an agent can make the script fail permanently, as by filling the disk, and the turn must still end.
func (b Backend) exec(ctx context.Context, turn agents.Turn, script string) (contract.ExecReply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	command := providers.Command{Script: script, Timeout: contract.ToMillis(callTimeout / 2), Generation: turn.Generation}
	reply, err := b.Sandboxes.Exec(ctx, turn.SandboxID, command)
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		return contract.ExecReply{ExitCode: 1, Stderr: refusal.Message}, nil
	}
	if err != nil {
		return reply, fmt.Errorf("run a script beside the agent: %w", err)
	}
	return reply, nil
}
