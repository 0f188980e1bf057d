package acp

import (
	"context"
	"errors"
	"fmt"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
)

// A spare is an agent that is started with its environment, before any turn has asked for it. It is taken through the same
// handshake as a turn's own process, under the same keys. So the turn that takes it simply reads its output from the start,
// and goes on from wherever the handshake has got to.

// Spare is a process that is ready to be started for an environment's first turn.
type Spare struct {
	backend Backend
	turn    agents.Turn
	plan    Plan
}

// PlanSpare returns the agent that a turn would start, if it had no options but its interactions.
// It reports false if there is none, or if that one could not be kept.
// In place of a run id, the turn's ref has the name for the process.
func (b Backend) PlanSpare(turn agents.Turn, asks contract.BackendInteractions) (Spare, bool) {
	options := &contract.BackendOptions{Interactions: &asks}
	turn.Input = contract.TurnInput{Prompt: "spare", ProviderOptions: contract.TurnOptions{Backend: options}}
	plan, err := NewPlan(b.Agent, turn.Environment, turn.Input, turn.Secrets)
	if err != nil && turn.Gateway != nil && plan.settings.Model.Name != "" {
		// The turns may bring their own key. Behind a gateway, that makes no difference to the process.
		options.Model.APIKey = placeholderKey
		plan, err = NewPlan(b.Agent, turn.Environment, turn.Input, turn.Secrets)
	}
	return Spare{b, turn, plan}, err == nil && b.digest(turn, plan) != ""
}

// Entry returns the spare as its sandbox's record lists it.
func (s Spare) Entry(keeper model.Keeper) model.Agent {
	return model.Agent{Name: s.turn.Ref.RunID, Generation: s.turn.Generation, Settings: s.backend.digest(s.turn, s.plan), Keeper: keeper}
}

// Start starts a spare that is listed, and takes it as far as it can go without a turn. If it fails, the first turn does what is left.
func (s Spare) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	// The route is closed before it is opened, which gives its URL and lets nothing through.
	if err := s.backend.closeRoute(ctx, s.turn); err != nil {
		return err
	}
	name := s.turn.Ref.RunID
	plan, err := s.backend.connect(ctx, s.turn, s.plan, name)
	if err != nil {
		return err
	}
	if !plan.key.outlastsRoute() {
		return s.backend.kill(ctx, s.turn, name) // It could never reach its model.
	}
	if err := s.backend.startProcess(ctx, s.turn, plan, name); err != nil {
		return err
	}
	c := newConversation(s.backend, s.turn, plan, model.Agent{Name: name}, handover{}, position{}, nil)
	for next := range itemsOf(s.backend.Sandboxes.ProcessOutput(ctx, s.turn.SandboxID, name, "")) {
		if c.agent.awaited == sdk.AgentMethodInitialize && len(plan.servers) > 0 {
			break // A session would connect to the MCP servers, which the user may still have to install or start.
		}
		if err := c.handle(ctx, next); err != nil {
			return err
		}
		if c.result != nil {
			return errors.New(c.result.Error)
		}
		if c.agent.awaited == probeMethod {
			break
		}
	}
	return nil
}

// spareSuitsScript returns a script that succeeds if a spare is as good for a turn as a new process would be. It is not if the
// turn's session has a history, or if the workspace has changed: agents read its instructions and settings when they start.
func (b Backend) spareSuitsScript(turn agents.Turn, spare model.Agent) string {
	const script = `[ ! -e %s ] || exit
[ ! -e %s/%s ] || [ -z "$(find . -name .git -prune -o -cnewer %[2]s/%[3]s -print 2>&1 | head -n 1)" ]`
	return fmt.Sprintf(script, b.memoryFile(turn), processDir(spare.Name), pidFile)
}
