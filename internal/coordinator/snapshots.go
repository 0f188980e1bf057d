package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/snapshot/diff"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxDiffs bounds the diffs that one coordinator works out at once, because each holds files in memory.
const maxDiffs = 4

// snapshotHandlers list an environment's snapshots, compare them, and put one back.
type snapshotHandlers struct {
	orders     orderHandlers
	turns      store.Records[model.Turn]
	snapshots  *snapshot.Store
	operations store.Operations
	sandboxes  sandboxHandlers
	diffs      *semaphore.Weighted
}

func (h snapshotHandlers) addRoutes(r routes) {
	r[events.SnapshotList] = decoded(h.list)
	r[events.EnvDiff] = decoded(h.diff)
	r[events.EnvRestore] = decoded(h.restore)
}

// withSnapshots returns a live environment that can have snapshots.
func (h snapshotHandlers) withSnapshots(ctx context.Context, cmd command, id string) (model.Environment, error) {
	env, err := h.orders.kept(ctx, cmd, id)
	if err != nil {
		return env, err
	}
	provider, err := h.orders.providers.describe(ctx, env.Provider)
	if err == nil && !provider.Capabilities.HasSnapshots() {
		return env, contract.Errorf(contract.Unsupported, "provider %s has no snapshots; see provider.list for one that has", env.Provider)
	}
	return env, err
}

// requireSnapshot refuses an id, which a request has in the given field, unless it is one of the environment's own snapshots.
func requireSnapshot(ctx context.Context, snapshots *snapshot.Store, env model.Environment, id, field string) error {
	_, err := snapshots.Of(env.Tenant, env.ID).Get(ctx, id)
	if store.IsMissing(err) {
		return contract.Errorf(contract.NotFound,
			"the environment has no such snapshot, or keeps it no longer; snapshot.list shows those that it has").WithField(field)
	}
	return err
}

// The cursor of list names the last snapshot of a page, and has its time in case it is pruned.
func (h snapshotHandlers) list(
	ctx context.Context, cmd command, request contract.ListSnapshotsRequest,
) (reply contract.ListSnapshotsReply, _ error) {
	env, err := h.withSnapshots(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return reply, err
	}
	all, err := h.snapshots.Of(env.Tenant, env.ID).List(ctx)
	if err != nil {
		return reply, err
	}
	if request.Cursor != "" {
		if all, err = afterCursor(all, request.Cursor); err != nil {
			return reply, err
		}
	}
	reply.Snapshots = all[:min(len(all), cmp.Or(request.Limit, defaultListLimit), maxExamined)]
	if len(reply.Snapshots) < len(all) {
		last := reply.Snapshots[len(reply.Snapshots)-1]
		reply.NextCursor = strconv.FormatInt(last.CreatedAt.UnixMilli(), 10) + "." + last.ID
	}
	return reply, nil
}

// afterCursor returns the snapshots after the one that a cursor names or, if that has been pruned, after its time.
func afterCursor(all []contract.Snapshot, cursor string) ([]contract.Snapshot, error) {
	digits, id, _ := strings.Cut(cursor, ".")
	millis, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || id == "" {
		return nil, contract.Errorf(contract.CursorInvalid, "cursor must be the nextCursor of an earlier page").WithField("cursor")
	}
	if at := slices.IndexFunc(all, func(s contract.Snapshot) bool { return s.ID == id }); at >= 0 {
		return all[at+1:], nil
	}
	return slices.DeleteFunc(all, func(s contract.Snapshot) bool { return s.CreatedAt.UnixMilli() < millis }), nil
}

// begunTurn returns a turn of the environment that has a snapshot from before it.
func (h snapshotHandlers) begunTurn(ctx context.Context, env model.Environment, runID, field string) (model.Turn, error) {
	row, err := h.turns.Get(ctx, env.Tenant, runID)
	if err != nil {
		return model.Turn{}, err
	}
	if row.Value.Ref.EnvironmentID != env.ID {
		return model.Turn{}, contract.Errorf(contract.NotFound,
			"the environment has no such run; turn.list shows its turns").WithField(field)
	}
	if row, _, err = h.orders.steps.Turns.Settle(ctx, row); err != nil {
		return model.Turn{}, err
	}
	if row.Value.Before == "" {
		return model.Turn{}, contract.Errorf(contract.FailedPrecondition,
			"there is no snapshot from before run %s: it has not started, or none was taken; name one from snapshot.list", runID).
			WithField(field).WithRun(runID)
	}
	return row.Value, nil
}

func (h snapshotHandlers) diff(ctx context.Context, cmd command, request contract.DiffRequest) (contract.DiffReply, error) {
	env, err := h.withSnapshots(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return contract.DiffReply{}, err
	}
	fromField, toField := "from", "to"
	if request.RunID != "" {
		fromField, toField = "runId", "runId"
		if request.From, request.To, err = h.spanOf(ctx, env, request.RunID); err != nil {
			return contract.DiffReply{}, err
		}
	}
	from, err := h.tree(ctx, env, request.From, fromField)
	if err != nil {
		return contract.DiffReply{}, err
	}
	if request.To == "" {
		if request.To, err = h.present(ctx, env); err != nil {
			return contract.DiffReply{}, err
		}
	}
	to, err := h.tree(ctx, env, request.To, toField)
	if err != nil {
		return contract.DiffReply{}, err
	}

	if err := h.diffs.Acquire(ctx, 1); err != nil {
		return contract.DiffReply{}, err
	}
	defer h.diffs.Release(1)
	reply, err := diff.Between(ctx, from, to)
	return reply, explainUnreadable(ctx, err)
}

// spanOf returns the snapshots between which a turn ran. The second is "" while the turn is open.
func (h snapshotHandlers) spanOf(ctx context.Context, env model.Environment, runID string) (from, to string, _ error) {
	turn, err := h.begunTurn(ctx, env, runID, "runId")
	if err != nil {
		return "", "", err
	}
	all, err := h.snapshots.Of(env.Tenant, env.ID).List(ctx)
	return turn.Before, model.SnapshotAfter(turn, all), err
}

func (h snapshotHandlers) tree(ctx context.Context, env model.Environment, id, field string) (*snapshot.Tree, error) {
	if err := requireSnapshot(ctx, h.snapshots, env, id, field); err != nil {
		return nil, err
	}
	tree, err := h.snapshots.Of(env.Tenant, env.ID).Tree(ctx, id)
	return tree, explainUnreadable(ctx, err)
}

// explainUnreadable gives an error of the store of snapshots a code, and keeps its details for the operator.
func explainUnreadable(ctx context.Context, err error) error {
	if err == nil || contract.CodeOf(err) != "" || ctx.Err() != nil {
		return err
	}
	zerolog.Ctx(ctx).Warn().Err(err).Msg("a snapshot could not be read")
	if errors.Is(err, snapshot.ErrDamaged) {
		return contract.Errorf(contract.FailedPrecondition, "the snapshot's data is missing or damaged; name another, from snapshot.list")
	}
	return contract.Errorf(contract.Unavailable, "the store of snapshots does not answer; send the request again")
}

// present returns a snapshot of the files as they are now. A stopped environment is woken for that only if it has unsaved ones.
func (h snapshotHandlers) present(ctx context.Context, env model.Environment) (string, error) {
	if env.Status() == contract.EnvironmentStopped && (!env.Saved.Owed() || env.Instance.SandboxID == "") {
		return cmp.Or(env.Saved.WakeFrom, env.Saved.SnapshotID), nil
	}
	call := events.Operation{Name: workercall.Snapshot, Wakes: true, MaxWait: events.DiffWait, Wait: events.WaitLongest}
	reply, err := h.sandboxes.call(ctx, env.Tenant, env.ID, call, jsonx.MustMarshal(contract.EnvironmentRequest{EnvironmentID: env.ID}))
	if err != nil {
		return "", err
	}
	var taken contract.Snapshot
	err = jsonx.Unmarshal(reply, &taken)
	return taken.ID, err
}
