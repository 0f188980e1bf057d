package acp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
)

const (
	// maxKeptOutput bounds the output that a sandbox keeps for a process on behalf of turns that have ended.
	maxKeptOutput = 64 << 20
	// maxHandoverBytes keeps the record of a sandbox's agents within one message.
	maxHandoverBytes = 8 << 10
)

// handover is what a turn leaves for the next one in the same process. The zero value stands for a process that has served none.
type handover struct {
	// Turns and Bytes count the process's turns and output so far. Offset is where that output ends.
	Turns  int    `json:"turns"`
	Bytes  int64  `json:"bytes"`
	Offset string `json:"offset"`

	Cwd     string                 `json:"cwd"`
	Memory  memory                 `json:"memory"`
	Prompts sdk.PromptCapabilities `json:"prompts"`
}

func parseHandover(note string) (h handover, _ error) {
	if note == "" {
		return h, nil
	}
	if err := json.Unmarshal([]byte(note), &h); err != nil {
		return handover{}, fmt.Errorf("the note on a warm agent is malformed: %w", err)
	}
	return h, nil
}

// digest stands for all that a process is started with. It is empty if the process must end with its turn,
// because it is given a credential which would then outlast that.
func (b Backend) digest(turn agents.Turn, plan Plan) string {
	routed := turn.Gateway != nil && plan.settings.Model.URL != ""
	holdsKey := plan.key.variable != "" || (plan.key.value != "" && !routed)
	if holdsKey || len(plan.authFiles) > 0 || len(SecretRefs(plan.settings.Profile)) > 0 {
		return ""
	}
	launch := plan.launch
	launch.Mode = ""
	settings := []any{b.Agent.Name, b.Agent.Command, plan.settings.Profile, plan.settings.Model, launch}
	if routed {
		settings = append(settings, turn.Gateway.Location())
	}
	return fmt.Sprintf("%x", sha256.Sum256(encode(settings)))
}

// take gives a turn its process, and ends those that it displaces.
func (b Backend) take(ctx context.Context, turn agents.Turn, plan Plan) (model.Agent, error) {
	own := model.Agent{Name: turn.Ref.RunID, Run: turn.Ref.RunID, Session: turn.Ref.SessionID, Generation: turn.Generation}
	if keeper, keeps := turn.Warm.Keeper(); keeps {
		own.Settings, own.Keeper = b.digest(turn, plan), keeper
	}
	listed, err := turn.Warm.Claim(ctx, func(listed *model.Agents) error {
		spare, has := listed.SpareFor(own)
		if !has {
			return listed.Take(own, false)
		}
		reply, err := b.exec(ctx, turn, b.spareSuitsScript(turn, spare))
		if err != nil {
			return err
		}
		return listed.Take(own, reply.ExitCode == 0)
	})
	if err != nil {
		return own, err
	}
	for _, displaced := range listed.Displaced(own.Session, own.Run) {
		if err := b.discard(ctx, turn, displaced); err != nil {
			return own, err
		}
	}
	return listed.Of(own.Run), nil
}

// discard ends a process that is marked as ending, and takes it off the record.
func (b Backend) discard(ctx context.Context, turn agents.Turn, agent model.Agent) error {
	if err := End(ctx, b.Sandboxes, turn.SandboxID, agent); err != nil {
		return err
	}
	return forget(ctx, turn, agent.Name)
}

func forget(ctx context.Context, turn agents.Turn, process string) error {
	_, err := turn.Warm.Change(ctx, func(listed *model.Agents) error { return listed.Forget(process) })
	return err
}

// retire keeps any later turn from taking this one's process, which may then be ended at any time.
func retire(ctx context.Context, turn agents.Turn) (model.Agents, error) {
	return turn.Warm.Change(ctx, func(listed *model.Agents) error { return listed.Retire(turn.Ref.RunID) })
}

// replace starts a process of the turn's own, in place of an inherited one that is unfit. The record changes after the start,
// so a successor either finds the new process running, or finds the old one unfit again.
func (b Backend) replace(ctx context.Context, turn agents.Turn, plan Plan, unfit model.Agent) (model.Agent, error) {
	zerolog.Ctx(ctx).Info().Msg("the warm agent is gone, so the turn starts another")
	runID := turn.Ref.RunID
	if err := b.launch(ctx, turn, plan, runID); err != nil {
		return unfit, err
	}
	listed, err := turn.Warm.Claim(ctx, func(listed *model.Agents) error { return listed.Replace(runID) })
	if err != nil {
		return unfit, err
	}
	return listed.Of(runID), b.discard(ctx, turn, unfit)
}
