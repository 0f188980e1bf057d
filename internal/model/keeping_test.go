package model

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

const hour = time.Hour

var (
	likeLocal      = Abilities{Stop: true, Snapshot: true, ReadAtRest: true}
	likeAVendor    = Abilities{Stop: true, Snapshot: true}
	snapshotsAlone = Abilities{Snapshot: true}
)

// kept returns a running environment that has no expiry, stops after an idle hour, and has its first snapshot.
func kept(t *testing.T, can Abilities, changes ...change) Environment {
	t.Helper()
	env := Environment{Tenant: "dev", ID: NewEnvironmentID("dev", "key"), Provider: "p", CreatedAt: t0}
	env.Keeping = &Keeping{Idle: contract.ToMillis(hour), Snapshots: true}
	env.Input.Secrets.Values = map[string]string{"KEY": secret}
	testkit.Must(t, env.BeginInstance(Lifetime{Max: 24 * hour, Can: can}, t0))
	env.Instance.Can = can
	testkit.Must(t, errors.Join(env.MarkSent("host", t0), adopted(&env), env.MarkRunning(t0)))
	env.Saved.Record(contract.Snapshot{ID: "0", CreatedAt: t0}, env.Saved, t0.Add(UseInterval))
	for _, change := range changes {
		testkit.Must(t, change(&env))
	}
	return env
}

func stopping(e *Environment) error {
	return StopOf(e).Begin(Order{Reason: contract.ReasonRequested}, t0)
}

func stopped(e *Environment) error {
	err := stopping(e)
	e.Saved.Covered = e.Saved.Asked
	return errors.Join(err, StopOf(e).Finish(t0))
}

func died(e *Environment) error {
	return LossOf(e).Observe(e.Instance.Binding(), providers.Stopped, t0)
}

func hostLost(e *Environment) error { return LossOf(e).Host(t0) }

func usedAfter(d time.Duration) change { return func(e *Environment) error { return e.Use(t0.Add(d)) } }

func TestNextOfAnEnvironmentThatOutlivesItsSandbox(t *testing.T) {
	idle, recheck := t0.Add(hour+UseInterval), t0.Add(Recheck)
	extended := set(func(e *Environment) { e.ExtendTo(t0.Add(5 * hour)) })
	saveFailed := set(func(e *Environment) { e.Saved.Delay(t0) })
	waking := func(e *Environment) error { return WakeOf(e).Begin(false, t0) }
	for _, c := range []struct {
		name    string
		changes []change
		after   time.Duration
		want    Plan
	}{
		{"running", nil, 0, Plan{ReviewAt: idle}},
		{"idle", nil, hour + UseInterval, Plan{Stop: contract.ReasonIdle, ReviewAt: idle}},
		{"extended", []change{extended}, 2 * hour, Plan{ReviewAt: t0.Add(5 * hour)}},
		{"used", []change{usedAfter(2 * time.Minute)}, 3 * time.Minute, Plan{ReviewAt: t0.Add(UseInterval + SaveInterval)}},
		{"used, and due a snapshot", []change{usedAfter(2 * time.Minute)}, 10 * time.Minute,
			Plan{Work: WorkSave, ReviewAt: recheck.Add(10 * time.Minute)}},
		{"after a failed snapshot", []change{saveFailed}, 0, Plan{ReviewAt: t0.Add(time.Second)}},
		{"old", []change{usedAfter(24 * hour), set(func(e *Environment) { e.Keeping.Snapshots = false })}, 24 * hour,
			Plan{Stop: contract.ReasonMaxLifetime, ReviewAt: t0.Add(24 * hour)}},
		{"stopping", []change{stopping}, 0, Plan{Work: WorkStop, ReviewAt: recheck}},
		{"stopped", []change{stopped}, 1000 * hour, Plan{}},
		{"its supervisor has died", []change{died}, 0, Plan{Work: WorkQuiet, ReviewAt: recheck}},
		{"its host is lost", []change{hostLost}, 1000 * hour, Plan{}},
		{"waking", []change{stopped, waking}, 0, Plan{Work: WorkWake, ReviewAt: recheck}},
	} {
		testkit.Equal(t, c.name, kept(t, likeLocal, c.changes...).Next(t0.Add(c.after)), c.want)
	}
}

func TestCallInFlightPutsOffAnExpiry(t *testing.T) {
	expiry := t0.Add(10 * time.Second)
	env := kept(t, likeLocal, set(func(e *Environment) { e.ExpiresAt = expiry }))
	unchanged(t, "long before the expiry", StayBusy(&env, t0, t0))
	for now := expiry.Add(-time.Second); now.Before(expiry.Add(30 * time.Second)); now = now.Add(env.Keeping.Pulse()) {
		_ = StayBusy(&env, t0, now)
		testkit.Equal(t, "expired under the call", env.Next(now.Add(time.Second)).Expired, false)
	}
	late := expiry.Add(40 * time.Second)
	unchanged(t, "a call that began after the expiry", StayBusy(&env, late, late))
	testkit.Equal(t, "expired after the call", env.Next(late).Expired, true)
}

func TestTurnGetsAtLeastAQuarterOfAProvidersStretch(t *testing.T) {
	env := kept(t, likeAVendor)
	env.Instance.StartClock(Lifetime{Max: 24 * hour, ProviderMax: 61 * time.Minute, Can: likeAVendor}, t0)
	for after, want := range map[int]Renewal{29: RenewalNeedless, 30: RenewalWanted, 44: RenewalWanted, 45: RenewalNeeded} {
		testkit.Equal(t, fmt.Sprint(after, " minutes in"), ScheduleOf(env).Renewal(t0.Add(time.Duration(after)*time.Minute)), want)
	}
}

func TestRestoredSnapshotGivesWayToAnyLaterOne(t *testing.T) {
	env := kept(t, likeLocal)
	env.Restore.SnapshotID = "old"
	RestoreOf(&env).MarkUndo("0")
	early := env.Saved
	RestoreOf(&env).MarkApplied()
	env.Saved.Record(contract.Snapshot{ID: "1"}, early, t0)
	testkit.Equal(t, "after a snapshot that began before the files were in place", env.Saved.WakeFrom, "old")

	late := env.Saved
	env.Saved.Owe()
	env.Saved.Record(contract.Snapshot{ID: "2"}, late, t0)
	testkit.Equal(t, "after one that began afterwards, although another is due", env.Saved.WakeFrom, "")
}

func TestEnvironmentWithoutASnapshotNeverWakesEmpty(t *testing.T) {
	unsaved := set(func(e *Environment) { e.Saved = Saved{} })
	vanished := func(e *Environment) error { return LossOf(e).Observe(e.Instance.Binding(), providers.Absent, t0) }
	for name, changes := range map[string][]change{
		"running": {unsaved, vanished}, "stopped": {stopped, unsaved, vanished}, "on a lost host": {unsaved, hostLost},
	} {
		testkit.Equal(t, name+" has ended", kept(t, likeLocal, changes...).Status().Gone(), true)
	}

	fork := environment(t, set(func(e *Environment) {
		e.Keeping, e.Fork = &Keeping{}, &Fork{Content: Content{SnapshotID: "the checkpoint's"}}
	}), running, vanished)
	testkit.Equal(t, "a fork that has none of its own", fork.Status(), contract.EnvironmentStopped)
	testkit.Equal(t, "with its files in place", kept(t, likeLocal, unsaved, died).Status(), contract.EnvironmentStopped)
}

// world is an environment together with the files that it has anywhere. A version of the files is a number that only rises.
type world struct {
	env       Environment
	can       Abilities
	sandboxes map[string]int
	versions  int
	random    *rand.Rand
	calm      bool
	now       time.Time
}

func (w *world) misbehaves() bool { return !w.calm && w.random.IntN(5) == 0 }

func (w *world) save(e *Environment) string {
	id := strconv.Itoa(w.sandboxes[e.Instance.SandboxID])
	e.Saved.Record(contract.Snapshot{ID: id, CreatedAt: w.now}, e.Saved, w.now)
	return id
}

// work takes one step of a worker's job.
func (w *world) work(e *Environment) error {
	switch e.Next(w.now).Work {
	case WorkSave:
		w.save(e)
		return nil
	case WorkQuiet:
		e.Instance.Restless = false
		return nil
	case WorkStop:
		return w.stop(e)
	case WorkWake:
		return w.wake(e)
	case WorkCreate:
		e.Instance.Can = w.can
		e.Instance.StartClock(Lifetime{Max: 24 * hour, Can: w.can}, w.now)
		return e.MarkSent("host", w.now)
	case WorkResumeCreate:
		if w.misbehaves() {
			return failing(e)
		}
		id := fmt.Sprint("sandbox-", e.Instance.Generation)
		w.sandboxes[id], _ = strconv.Atoi(cmp.Or(e.Saved.WakeFrom, e.Saved.SnapshotID))
		return errors.Join(e.Adopt(id, w.now), e.MarkRunning(w.now))
	default:
		return workerStep(e, w.now, w.misbehaves)
	}
}

func (w *world) stop(e *Environment) error {
	restoring := e.Order.Reason == contract.ReasonRestoring
	switch {
	case !e.Order.Committed && w.misbehaves():
		return StopOf(e).Abort(ErrTurnOpen, w.now)
	case !e.Order.Committed:
		StopOf(e).Commit()
	case w.misbehaves() && !e.Order.FilesSaved && !e.Restore.Touched:
		return StopOf(e).Fail(errProvider, w.now)
	case restoring && e.Restore.Undo == "":
		RestoreOf(e).MarkUndo(w.save(e))
	case restoring && !e.Restore.Touched:
		e.Restore.Touched, w.sandboxes[e.Instance.SandboxID] = true, mixed
	case restoring && !e.Restore.Applied:
		w.sandboxes[e.Instance.SandboxID], _ = strconv.Atoi(e.Restore.SnapshotID)
		RestoreOf(e).MarkApplied()
	case e.Order.Discard && !e.Order.FilesSaved:
		w.save(e)
		e.Order.FilesSaved = true
	default:
		return StopOf(e).Finish(w.now)
	}
	return nil
}

// mixed stands for files that are restored in part.
const mixed = -1

func (w *world) wake(e *Environment) error {
	switch {
	case e.Instance.Adrift && w.misbehaves():
		return WakeOf(e).Relocate(true, w.now)
	case w.misbehaves():
		e.Instance.Lifetime = 1
		return WakeOf(e).Fail(errProvider, w.now)
	default:
		e.Instance.Adrift = false
		e.Instance.StartClock(Lifetime{Max: 24 * hour, Can: w.can}, w.now)
		return e.MarkRunning(w.now)
	}
}

// order is what a coordinator does, which first wakes an environment that has a sandbox.
func (w *world) order(e *Environment) error {
	if e.Status() != contract.EnvironmentRunning && (e.Status() != contract.EnvironmentStopped || e.Instance.SandboxID != "") {
		return kv.ErrUnchanged
	}
	switch kind := w.random.IntN(3); {
	case kind == 0:
		return RestoreOf(e).Begin(Restore{SnapshotID: strconv.Itoa(w.random.IntN(w.versions + 1))}, w.now)
	case kind == 1 || e.Status() == contract.EnvironmentStopped:
		return StopOf(e).Begin(Order{Reason: contract.ReasonMoving, Discard: true, Wake: true, Target: Route{Provider: "q"}}, w.now)
	default:
		return StopOf(e).Begin(Order{Reason: contract.ReasonRequested}, w.now)
	}
}

func (w *world) step(e *Environment) error {
	switch w.random.IntN(14) {
	case 0, 1:
		if e.Status() == contract.EnvironmentStopped {
			return WakeOf(e).Begin(e.Instance.HostLost || w.misbehaves(), w.now)
		}
		if e.Status() == contract.EnvironmentRunning {
			w.versions++
			w.sandboxes[e.Instance.SandboxID] = w.versions
		}
		return e.Use(w.now)
	case 2, 3:
		return w.order(e)
	case 4:
		return LossOf(e).Observe(e.Instance.Binding(), providers.Stopped, w.now)
	case 5:
		if e.Route().Host == "" || !w.can.ReadAtRest {
			return kv.ErrUnchanged
		}
		return LossOf(e).Host(w.now)
	default:
		return w.work(e)
	}
}

// violation returns the rule that the step from before has broken, or "".
func (w *world) violation(before Environment) string {
	after, last := w.env, before.Instance.SandboxID
	files := w.sandboxes[last]
	_, leftBehind := after.Saved.Leftover(last)
	saved := files == mixed || slices.Contains([]string{after.Saved.SnapshotID, after.Saved.WakeFrom}, strconv.Itoa(files))
	restored := after.Restore.Done && !before.Restore.Done && after.Restore.Error == nil
	began := after.Status() == contract.EnvironmentWaking && before.Status() != contract.EnvironmentWaking
	switch {
	case after.Status().Gone():
		return "it has ended, although it has a snapshot and nobody destroyed it"
	case last != "" && after.Instance.SandboxID != last && !saved && !leftBehind && w.can.Stop:
		return "it gave up a sandbox with unsaved files, and kept no note of that"
	case after.Ready() && w.sandboxes[after.Instance.SandboxID] == mixed:
		return "it runs on files that are restored in part"
	case restored && after.Ready() && strconv.Itoa(w.sandboxes[after.Instance.SandboxID]) != after.Restore.SnapshotID:
		return "a restore has succeeded, and the files are not the snapshot's"
	case restored && after.Restore.Undo == "":
		return "a restore has succeeded that cannot be undone"
	case began && after.Instance.Generation == before.Instance.Generation:
		return "it wakes in the generation that it had before"
	case after.Instance.Generation < before.Instance.Generation:
		return "the generation fell"
	case after.InputForWake().Secrets.Values["KEY"] != secret || after.Input.Secrets.Values != nil:
		return "a wake would lack a secret, or the input shows one"
	case after.Order.Open() && after.Next(w.now).Work == NoWork:
		return "an order is open, and nobody works on it"
	default:
		return ""
	}
}

func TestWorkOutlivesTheSandboxThroughAnySteps(t *testing.T) {
	var restores, leftBehind, moves int
	for seed := range uint64(seeds) {
		can := []Abilities{likeLocal, likeAVendor, snapshotsAlone}[seed%3]
		w := &world{env: kept(t, can), can: can, sandboxes: map[string]int{}, random: rand.New(rand.NewPCG(seed, 3)), now: t0}
		for step := range stepsPerSeed {
			before := w.env
			w.now = w.now.Add(time.Duration(w.random.IntN(300)) * time.Second)
			w.env, _ = apply(t, before, w.step)
			if broken := w.violation(before); broken != "" {
				t.Fatalf("seed %d, step %d: %s\nbefore %s\nafter  %s", seed, step, broken,
					jsonx.MustMarshal(before), jsonx.MustMarshal(w.env))
			}
		}

		w.calm = true
		for range 10 {
			w.env, _ = apply(t, w.env, w.work)
		}
		if plan := w.env.Next(w.now); plan.Work != NoWork || (w.env.Status() == contract.EnvironmentStopped && plan != Plan{}) {
			t.Fatalf("seed %d: it does not come to rest: %+v: %s", seed, plan, jsonx.MustMarshal(w.env))
		}
		leftBehind += len(w.env.Saved.LeftBehind)
		if w.env.Restore.Applied {
			restores++
		}
		if w.env.Provider == "q" {
			moves++
		}
	}
	if min(restores, leftBehind, moves) == 0 {
		t.Errorf("the steps made %d restores and %d moves, and left %d sandboxes behind; each must happen", restores, moves, leftBehind)
	}
}
