package bridge

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// turnEndTimeout is how long an edit waits for the turn that it has cancelled. The snapshot of that turn can take a minute.
const turnEndTimeout = 90 * time.Second

// redo takes back a message's turn and all after it, and starts a new one. Each step follows from what the mesh has stored,
// so the same request goes on where a crash has left off, at any bridge.
func (c *chatSend) redo(ctx context.Context) (runID string, _ error) {
	// A page that is closed or reloaded meanwhile must not leave the old turns undone, and the new one unsent.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(c.bridge.lifetime, cancel)()

	chat, err := c.readTurns(ctx)
	if err != nil {
		return "", err
	}
	turnID, replaced, err := planRedo(c.request, c.turn, chat)
	if err != nil {
		return "", err
	}
	c.turn.TurnID = turnID
	if len(replaced) > 0 {
		if err := c.check(ctx); err != nil {
			return "", err
		}
		// If somebody has taken an earlier try's restore back, this one must not pass for its repeat.
		if err := c.undo(ctx, replaced, "chat-"+kv.Hash(turnID, strconv.Itoa(len(chat.lineage)))); err != nil {
			return "", err
		}
	}
	return c.start(ctx)
}

// readTurns reads the lineage last, so that it has the restore that came before any of the turns.
func (c *chatSend) readTurns(ctx context.Context) (chat chatTurns, _ error) {
	for turn, err := range c.bridge.steps.Turns.All(ctx, c.env, c.request.ID) {
		if err != nil {
			return chat, err
		}
		chat.all = append(chat.all, turn)
	}
	row, err := c.bridge.db.Environments.Get(ctx, c.env.Tenant, c.env.ID)
	if err != nil {
		return chat, err
	}
	chat.lineage, err = c.bridge.db.Lineages().Of(ctx, row.Value)
	return chat, err
}

// check refuses a turn that turn.start would refuse for its content, before anything is undone to make room for it.
// Only the coordinator knows the limits of the mesh and of the tenant.
func (c *chatSend) check(ctx context.Context) error {
	data, err := c.startData()
	if err != nil {
		return err
	}
	if err := c.authorize(ctx, data); err != nil {
		return err
	}
	request, err := contract.ParseStartTurn(data)
	if err != nil {
		return err
	}
	_, err = catalog.Admit(c.provider, c.env, request.Turn, func(name string) (string, error) {
		secret, _, err := c.bridge.db.Secrets.Get(ctx, c.env.Tenant, name)
		return secret.Value, err
	})
	if err != nil {
		return err
	}
	return c.bridge.steps.Attachments.AdmitTurn(ctx, c.env, request.Turn)
}

// undo takes back turns, of which the last may be open. It asks for the restore first, so that a refusal stops nothing.
func (c *chatSend) undo(ctx context.Context, turns []model.Turn, operationID string) error {
	if c.env.Keeping == nil || !c.env.Keeping.Snapshots || !c.provider.Capabilities.HasSnapshots() {
		if slices.ContainsFunc(turns, mayHaveRun) {
			return contract.Errorf(contract.Unsupported, "a message cannot be edited or regenerated here, "+
				"because the environment has no snapshots to go back to; send a new message").WithEnvironment(c.env.ID)
		}
		return nil
	}
	err := c.restore(ctx, turns, operationID)
	if err != nil && contract.Public(err).Details.Reason != contract.ReasonTurnOpen {
		return err
	}
	if !slices.ContainsFunc(turns, isOpen) {
		return err
	}
	if err := c.stop(ctx, turns); err != nil {
		return err
	}
	err = c.restore(ctx, turns, operationID)
	if refusal, refused := errors.AsType[*contract.Error](err); refused {
		refusal.Message = "the answer in progress has been stopped, but " + refusal.Message
	}
	return err
}

func isOpen(turn model.Turn) bool { return !turn.Status().Ended() }

func mayHaveRun(turn model.Turn) bool {
	return isOpen(turn) || (!turn.StartedAt().IsZero() && turn.Result.Reason != contract.ReasonStartFailed)
}

// restore goes back to before the first of the turns that has reached the sandbox, if any has.
func (c *chatSend) restore(ctx context.Context, turns []model.Turn, operationID string) error {
	first := slices.IndexFunc(turns, func(turn model.Turn) bool { return turn.Prepared })
	if first < 0 {
		return nil
	}
	request := contract.RestoreRequest{
		EnvironmentID: c.env.ID, BeforeRunID: turns[first].Ref.RunID, ProtectOtherWork: true, OperationID: operationID,
	}
	_, err := ask[contract.RestoreReply](ctx, c.bridge, c.grant, events.EnvRestore, jsonx.MustMarshal(request))
	return err
}

// stop cancels the open turns, the last first so that none starts meanwhile, and replaces each with its ended record.
func (c *chatSend) stop(ctx context.Context, turns []model.Turn) (err error) {
	for i, turn := range slices.Backward(turns) {
		if !isOpen(turn) {
			continue
		}
		request := contract.CancelRequest{RunID: turn.Ref.RunID, Reason: "its message, or an earlier one, was edited or regenerated"}
		if _, err := ask[contract.CancelReply](ctx, c.bridge, c.grant, events.TurnCancel, jsonx.MustMarshal(request)); err != nil {
			return err
		}
		turns[i], err = c.bridge.db.Turns.AwaitFor(ctx, turn, turnEndTimeout, func(turn model.Turn) bool { return !isOpen(turn) })
		if err != nil {
			return err
		}
		if isOpen(turns[i]) {
			return contract.Errorf(contract.DeadlineExceeded,
				"run %s is cancelled, but has not ended yet; send the request again", turn.Ref.RunID).WithRun(turn.Ref.RunID)
		}
	}
	return nil
}
