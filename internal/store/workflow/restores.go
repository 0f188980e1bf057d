package workflow

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/snapshot/diff"
	"github.com/agentmesh/agentmesh/internal/store"
)

// Restores knows what restores have undone, and what another would.
type Restores struct {
	store.Lineages
	turns Turns
}

// Restores returns the steps of restores.
func (s Steps) Restores() Restores { return Restores{s.Turns.db.Lineages(), s.Turns} }

// Guard refuses a restore that protects other work, if it would undo any. It lets every other restore pass.
// present returns a snapshot of the files as they are now, and is called only if the records show no cause.
//
// The answer is final only once the environment is stopping and its processes have ended.
func (s Restores) Guard(ctx context.Context, env model.Environment, restore model.Restore, present func() (string, error)) error {
	if restore.OnlySession == "" {
		return nil
	}
	lineage, err := s.Of(ctx, env)
	if err != nil {
		return err
	}
	g := guard{Restores: s, env: env, restore: restore, lineage: lineage, timeline: s.turns.db.Snapshots.Of(env.Tenant, env.ID)}
	if g.snapshots, err = g.timeline.List(ctx); err != nil {
		return err
	}
	own, err := g.checkTurns(ctx)
	if err != nil {
		return err
	}
	if err := g.checkWrites(ctx); err != nil {
		return err
	}
	return g.checkGaps(ctx, own, present)
}

// guard is one call of Guard.
type guard struct {
	Restores
	env       model.Environment
	restore   model.Restore
	lineage   model.Lineage
	timeline  snapshot.Timeline
	snapshots []contract.Snapshot
}

const guardAdvice = "; no file was changed, so go on from here, or restore without protecting other work"

func (g guard) refuse(reason contract.Reason, format string, args ...any) *contract.Error {
	return contract.Errorf(contract.FailedPrecondition, "going back would also undo "+format+guardAdvice, args...).
		WithReason(reason).WithEnvironment(g.env.ID)
}

// checkTurns returns the session's own turns that the restore undoes, in their order.
func (g guard) checkTurns(ctx context.Context) (own []model.Turn, _ error) {
	for turn, err := range g.turns.All(ctx, g.env, "") {
		switch {
		case err != nil:
			return nil, err
		case !g.undoes(turn):
		case turn.Ref.SessionID != g.restore.OnlySession:
			return nil, g.refuse(contract.ReasonOtherSession, "run %s of another session, whose agent would forget it", turn.Ref.RunID).
				WithRun(turn.Ref.RunID)
		case turn.Prepared:
			own = append(own, turn)
		}
	}
	return own, nil
}

// undoes reports whether the restore takes back some or all of a turn.
func (g guard) undoes(turn model.Turn) bool {
	if !turn.Prepared {
		// It has not reached the sandbox. If it is open it is about to, unless the restore holds it back already.
		return !turn.Status().Ended() && g.env.Status() != contract.EnvironmentStopping
	}
	started := model.MomentOf(turn)
	switch {
	case !g.lineage.Holds(started):
		return false
	case !g.lineage.HeldAt(g.restore.To, started) || turn.Result == nil:
		return true
	case turn.Result.SnapshotID == "":
		return turn.EndedAt().After(g.restore.To.At)
	default:
		// It began earlier, and may have run on. A record ends a little after its turn, so the snapshots are the better witness.
		return g.position(turn.Result.SnapshotID) > g.position(g.restore.SnapshotID)
	}
}

// position returns -1 for a snapshot that is so old that it has been pruned.
func (g guard) position(snapshotID string) int {
	return slices.IndexFunc(g.snapshots, func(s contract.Snapshot) bool { return s.ID == snapshotID })
}

// checkWrites finds what no comparison of files could: a write during a turn, or to a path that git ignores.
func (g guard) checkWrites(ctx context.Context) error {
	writes, err := g.Writes(ctx, g.env.ID)
	for _, write := range slices.Backward(writes) {
		if g.lineage.Holds(write.Moment) && !g.lineage.HeldAt(g.restore.To, write.Moment) {
			return g.refuse(contract.ReasonUserEdit, "a user's write or upload to %.200q", write.Path)
		}
	}
	return err
}

// checkGaps requires the workspace to be unchanged from the end of each turn to the start of the next, and to the present.
func (g guard) checkGaps(ctx context.Context, own []model.Turn, present func() (string, error)) error {
	from := g.restore.SnapshotID
	for _, turn := range own {
		if err := g.checkGap(ctx, from, turn.Before); err != nil {
			return err
		}
		if from = model.SnapshotAfter(turn, g.snapshots); from == "" {
			return nil // All that has changed since it began passes for this turn's work.
		}
	}
	to, err := present()
	if err != nil {
		return err
	}
	return g.checkGap(ctx, from, to)
}

func (g guard) checkGap(ctx context.Context, from, to string) error {
	if from == to {
		return nil
	}
	path, err := g.firstChange(ctx, from, to)
	switch {
	case store.IsMissing(err) || errors.Is(err, diff.ErrTooMuch):
		return contract.Errorf(contract.FailedPrecondition,
			"it cannot be told whether going back would undo a user's edit, because a snapshot since then is missing "+
				"or too large to compare"+guardAdvice).WithReason(contract.ReasonUserEdit).WithEnvironment(g.env.ID)
	case err != nil || path == "":
		return err
	default:
		return g.refuse(contract.ReasonUserEdit, "a change to %.200q that was made outside any turn, as by an exec or a terminal", path)
	}
}

func (g guard) firstChange(ctx context.Context, from, to string) (string, error) {
	before, err := g.timeline.Tree(ctx, from)
	if err != nil {
		return "", err
	}
	after, err := g.timeline.Tree(ctx, to)
	if err != nil {
		return "", err
	}
	return diff.FirstChange(ctx, before, after)
}
