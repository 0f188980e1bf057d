//go:build e2e && linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// lastingPrefix begins the keys whose sandboxes the faults may kill or delete.
const lastingPrefix = "w"

// expectation is what an environment's files can be. Each is named after the turn that wrote it.
type expectation struct{ must, may []string }

// either is the expectation after a change that may or may not have happened.
func (e expectation) either(other expectation) expectation {
	both := slices.DeleteFunc(slices.Clone(e.must), func(name string) bool { return !slices.Contains(other.must, name) })
	return expectation{must: both, may: slices.Concat(e.may, other.may)}
}

func missingFrom(some, all []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(some, name) })
}

// savedState is a snapshot that the mesh has promised, and what it must hold.
type savedState struct {
	id    string
	files expectation
}

// life is one user who keeps coming back to an environment, and checks the fourth promise at each turn.
type life struct {
	*load
	story  *story
	random *rand.Rand
	id     string
	files  expectation
	saved  []savedState
	steps  []string
	// over says that the environment has ended, or that nothing more can be learnt from it.
	over bool
	// cleanUps delete the checkpoints, once their forks are gone.
	cleanUps []contract.CleanupRequest
}

var lastingMix = []string{"local", "local", "local", "local", "local", "e2b", "daytona", "tangle"}

// live plays one life. A long one takes many turns, and so has its snapshots pruned and collected again and again.
func (l *load) live(active, ctx context.Context, n uint64, long bool) {
	random := rand.New(rand.NewPCG(*seed, 1<<32+n))
	u := &life{load: l, random: random, story: &story{key: fmt.Sprint(lastingPrefix, n), provider: "local"}}
	rounds, detourPercent := 150, 10
	detours := []func(context.Context){u.stop, u.stop, u.stopAndWake, u.restore, u.restore, u.move}
	if !long {
		u.story.provider, rounds, detourPercent = lastingMix[random.IntN(len(lastingMix))], 2+random.IntN(6), 80
		detours = append(detours, u.fork) // A fork starts its snapshots afresh, so a long life has none.
	}
	defer l.found.checkLife(u)
	if u.create(ctx); u.over {
		return
	}
	completed := u.turn(ctx)
	for ; rounds > 0 && active.Err() == nil && !u.over; rounds-- {
		if random.IntN(100) < detourPercent {
			detours[random.IntN(len(detours))](ctx)
		}
		completed = u.turn(ctx)
		if rounds%keptSnapshots == 0 { // What a collection has damaged must be found before it is pruned itself.
			u.checkChunks(ctx)
		}
	}
	// A fault may cost a turn or a wake, but never the environment. If none succeeds in time, the turn is refused or its log does not end.
	for !completed && !u.over {
		completed = u.turn(ctx)
	}
	u.checkChunks(ctx)
	l.destroy(ctx, u.story, u.id)
	for _, request := range u.cleanUps {
		_, err := untilDefinite(ctx, l, func(ctx context.Context, mesh *client.Client) (contract.CleanupReply, error) {
			return mesh.DeleteCheckpoint(ctx, request)
		})
		u.did("checkpoint deletion", err)
	}
}

// did records a step, and reports whether it succeeded. A refusal is a violation, unless its code is one of those excused.
func (u *life) did(step string, err error, excused ...contract.Code) bool {
	if err == nil {
		u.steps = append(u.steps, step)
		return true
	}
	code := contract.CodeOf(err)
	u.steps = append(u.steps, fmt.Sprintf("%s refused as %s", step, code))
	if code == contract.Gone && len(u.saved) == 0 { // What is lost before its first snapshot cannot come back.
		u.over = true
	} else if !slices.Contains(excused, code) {
		u.story.fail("a %s of %s failed: %v", step, u.id, err)
		u.over = true
	}
	return false
}

func (u *life) metadata() []byte { return fmt.Appendf(nil, `{"key":%q}`, u.story.key) }

func (u *life) create(ctx context.Context) {
	request := contract.CreateRequest{
		Provider: u.story.provider, Input: contract.CreateInput{IdempotencyKey: u.story.key, Metadata: u.metadata()},
	}
	if u.random.IntN(3) == 0 { // Its stops for idleness race its next use.
		request.Idle = contract.ToMillis(time.Second)
	}
	reply, err := untilDefinite(ctx, u.load, func(ctx context.Context, mesh *client.Client) (contract.CreateReply, error) {
		return mesh.Create(ctx, request)
	})
	u.id = reply.Environment.ID
	// Its host or its sandbox may be lost before it is ready.
	u.over = !u.did("create", err, contract.ProviderFailed, contract.OutcomeUnknown)
}

// turnScript lists the files of earlier turns that are whole, and then writes its own: data in the workspace,
// and their checksum in the home. What it writes to churn is replaced by the next turn, and so is left for collection.
const turnScript = `md5sum -c ~/*.sum 2>/dev/null; head -c 9000 /dev/urandom > churn; head -c 9000 /dev/urandom > %[1]s && ` +
	`md5sum %[1]s > ~/new && mv ~/new ~/%[1]s.sum`

// turn reports whether it has completed, and so has shown the files.
func (u *life) turn(ctx context.Context) (completed bool) {
	if u.over {
		return false
	}
	t := &turn{id: fmt.Sprint(u.story.key, "-", len(u.story.turns)), runIDs: map[string]bool{}}
	u.story.turns = append(u.story.turns, t)
	input := contract.TurnInput{TurnID: t.id, SessionID: "s", Prompt: u.witness.report("", t.id) + fmt.Sprintf(turnScript, t.id)}
	reply, err := untilDefinite(ctx, u.load, func(ctx context.Context, mesh *client.Client) (contract.StartTurnReply, error) {
		return mesh.StartTurn(ctx, u.id, input)
	})
	if err != nil {
		u.did("turn", err)
		return false
	}
	t.runIDs[reply.ControlRef.RunID] = true
	log := u.read(ctx, u.story, reply.ControlRef.RunID)
	t.transcripts = append(t.transcripts, log)
	result, _ := inspect(log)
	u.files.may = append(slices.Clip(u.files.may), t.id)
	if result.Status != contract.TurnCompleted {
		u.steps = append(u.steps, fmt.Sprint("turn ended as ", result.Reason))
		return false
	}

	var found []string
	for line := range strings.Lines(log.Text()) {
		if name, whole := strings.CutSuffix(line, ": OK\n"); whole {
			found = append(found, name)
		}
	}
	if lost := missingFrom(found, u.files.must); len(lost) > 0 {
		u.story.fail("turn %s of %s lacks the saved files %v, after %q", t.id, u.id, lost, u.steps)
	}
	if extra := missingFrom(u.files.may, found); len(extra) > 0 {
		u.story.fail("turn %s of %s has the files %v, which were gone, after %q", t.id, u.id, extra, u.steps)
	}
	if result.SnapshotID == "" {
		u.steps = append(u.steps, "turn without a snapshot")
		return true
	}
	u.steps = append(u.steps, "turn with a snapshot")
	if slices.ContainsFunc(log.Outline(), func(line string) bool { return strings.Contains(line, contract.WarningWorkspaceRestored) }) {
		u.steps = append(u.steps, "return from a snapshot")
	}
	found = append(found, t.id)
	u.files = expectation{must: found, may: found}
	u.saved = append(u.saved, savedState{result.SnapshotID, u.files})
	return true
}

// change sends a request that is answered with the environment.
func (u *life) change(ctx context.Context, send func(*client.Client, context.Context, string) (contract.Environment, error)) error {
	_, err := untilDefinite(ctx, u.load, func(ctx context.Context, mesh *client.Client) (contract.Environment, error) {
		return send(mesh, ctx, u.id)
	})
	return err
}

func (u *life) stop(ctx context.Context) { u.did("stop", u.change(ctx, (*client.Client).Stop)) }

func (u *life) stopAndWake(ctx context.Context) {
	u.stop(ctx)
	u.did("wake", u.change(ctx, (*client.Client).Wake))
}

func (u *life) move(ctx context.Context) {
	if u.story.provider == "tangle" {
		return // Its backend is an agent, which would need a model anywhere else.
	}
	target := lastingMix[u.random.IntN(len(lastingMix))]
	err := u.change(ctx, func(mesh *client.Client, ctx context.Context, id string) (contract.Environment, error) {
		return mesh.Move(ctx, contract.MoveRequest{EnvironmentID: id, Provider: target})
	})
	excused := []contract.Code{contract.Unsupported} // The target may lack the environment's backend.
	if field := contract.Public(err).Field; field == "provider" || field == "fromSnapshot" {
		excused = append(excused, contract.FailedPrecondition) // A fault has taken the worker of either end away.
	}
	u.did("move", err, excused...)
}

// restore goes back to one of the latest snapshots that were promised, which may be that of an earlier restore's undo.
func (u *life) restore(ctx context.Context) {
	if len(u.saved) == 0 {
		return
	}
	const latest = 4
	target := u.saved[len(u.saved)-1-u.random.IntN(min(len(u.saved), latest))]
	request := contract.RestoreRequest{EnvironmentID: u.id, SnapshotID: target.id, OperationID: fmt.Sprint("restore-", len(u.steps))}
	reply, err := untilDefinite(ctx, u.load, func(ctx context.Context, mesh *client.Client) (contract.RestoreReply, error) {
		return mesh.Restore(ctx, request)
	})
	if u.wasPruned(ctx, err) {
		return
	}
	if !u.did("restore", err) {
		u.files = u.files.either(target.files)
		return
	}
	u.saved = append(u.saved, savedState{reply.UndoSnapshotID, u.files})
	u.files = target.files
}

// fork goes on in a fork of the latest promised snapshot, once the original and the data that only it used are deleted.
func (u *life) fork(ctx context.Context) {
	if len(u.saved) == 0 {
		return
	}
	from, key := u.saved[len(u.saved)-1], fmt.Sprint(u.story.key, "-fork-", len(u.steps))
	reply, err := u.branch(ctx, func(ctx context.Context, mesh *client.Client) (contract.BranchReply, error) {
		return mesh.Checkpoint(ctx, contract.CheckpointRequest{EnvironmentID: u.id, SnapshotID: from.id, IdempotencyKey: key})
	})
	if u.wasPruned(ctx, err) || !u.did("checkpoint", err) {
		return
	}
	checkpoint := *reply.Checkpoint
	u.cleanUps = append(u.cleanUps, contract.CleanupRequest{TargetID: checkpoint.CheckpointID, Provider: checkpoint.Provider})
	reply, err = u.branch(ctx, func(ctx context.Context, mesh *client.Client) (contract.BranchReply, error) {
		return mesh.Fork(ctx, contract.ForkRequest{Checkpoint: checkpoint, IdempotencyKey: key, Metadata: u.metadata()})
	})
	if !u.did("fork", err, contract.ProviderFailed, contract.OutcomeUnknown, contract.Gone) { // It is a create too.
		return
	}
	original := u.timeline()
	u.destroy(ctx, u.story, u.id)
	err = poll(ctx, func(ctx context.Context) error {
		kept, err := original.List(ctx)
		if len(kept) > 0 {
			return errors.New("its snapshots are still kept")
		}
		return err
	})
	u.did("collection of a fork's original", err)
	u.id, u.files, u.saved = reply.Environment.EnvironmentID, from.files, nil
}

// branch repeats a request for a checkpoint or a fork until that is made, or has failed.
func (u *life) branch(
	ctx context.Context, send func(context.Context, *client.Client) (contract.BranchReply, error),
) (contract.BranchReply, error) {
	var failure error
	reply, err := untilDefinite(ctx, u.load, func(ctx context.Context, mesh *client.Client) (contract.BranchReply, error) {
		reply, err := send(ctx, mesh)
		switch {
		case err != nil || reply.Checkpoint != nil || reply.Environment != nil:
		case reply.Error != nil:
			failure = reply.Error
		default:
			err = contract.Errorf(contract.Unavailable, "it is %s: %s", reply.Status, reply.Message)
		}
		return reply, err
	})
	return reply, errors.Join(err, failure)
}

func (u *life) timeline() snapshot.Timeline { return u.store.Snapshots.Of(tenant, u.id) }

// wasPruned reports whether a request was refused for a snapshot that enough later ones may have pushed out.
func (u *life) wasPruned(ctx context.Context, refusal error) bool {
	if contract.CodeOf(refusal) != contract.NotFound {
		return false
	}
	var kept []contract.Snapshot
	err := poll(ctx, func(ctx context.Context) (err error) {
		kept, err = u.timeline().List(ctx)
		return err
	})
	return err == nil && len(kept) >= keptSnapshots && u.did("request for a pruned snapshot", nil)
}

// checkChunks reads back every snapshot that the environment keeps, straight from the store.
func (u *life) checkChunks(ctx context.Context) {
	if u.over || len(u.saved) == 0 {
		return
	}
	// Damage lasts, but an error from a fault, or from a snapshot that was pruned during the check, does not.
	u.did("check of all chunks", poll(ctx, u.timeline().Check))
	if _, err := u.timeline().Get(ctx, u.saved[0].id); contract.CodeOf(err) == contract.NotFound {
		u.did("check after pruning", nil)
	}
}

// poll repeats a check until it passes. It returns the last error if that takes longer than any fault explains.
func poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	for backoff := (wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		attempt, cancel := context.WithTimeout(ctx, 2*attemptTimeout)
		err := check(attempt)
		cancel()
		if err == nil || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// checkLife adds what a life has found, and checks its turns' logs. A loss may end a turn, or the wake before it.
func (f *findings) checkLife(u *life) {
	lost := []contract.Reason{contract.ReasonInterrupted, contract.ReasonHostLost, contract.ReasonSandboxLost, contract.ReasonStartFailed}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, failure := range u.story.failures {
		f.violate("%s on %s: %s", u.story.key, u.story.provider, failure)
	}
	for _, step := range u.steps {
		f.steps[step]++
	}
	for _, t := range u.story.turns {
		for runID := range t.runIDs {
			log := t.transcripts[0]
			result, problem := inspect(log)
			if problem != "" {
				f.violate("turn %s: its log %s", t.id, problem)
			} else if result.Status != contract.TurnCompleted && !slices.Contains(lost, result.Reason) {
				f.violate("turn %s (%s) ended as %s, %s: %s %s", t.id, runID, result.Status, result.Reason, result.Error, log.Stderr())
			}
			f.ended[t.id] = ending{runID, len(log), result.Status}
		}
	}
}
