//go:build integration

package mesh

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// secondHost starts a worker with a data directory of its own, and returns its machine's id.
func secondHost(t *testing.T, m *meshtest.Mesh) (machineID, dir string) {
	dir = sandboxtest.Dir(t)
	sandboxtest.InstallSelf(t, dir, agenttest.Name)
	provider := sandboxtest.Provider(t, dir)
	m.StartWorker(t, provider)
	return provider.Host(), dir
}

func TestForkHasTheFilesOfItsCheckpointOnAnotherHost(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	source := m.NewEnvironment(t)
	checkpoint := m.CheckpointAfter(t, source, `mkdir -p 'a dir/empty' locked; echo one > 'a dir/é'
		printf '#!/bin/sh\necho ran' > run; chmod 750 run
		ln -s /etc/passwd absolute; ln -s 'a dir/é' relative; echo home > ~/note; echo in > locked/f
		chmod 500 locked; mkfifo pipe; touch -t 200102030405 run`)
	const survey = `cat relative ~/note locked/f; ./run; readlink absolute
		ls -ld run locked 'a dir/empty' | cut -c1-10; find . -name run -mtime +1000`
	want := m.Shell(t, source, survey)
	m.Shell(t, source, "echo later > relative")
	_, err := m.Destroy(testkit.Context(t), source)
	testkit.Must(t, err)

	machine, dir := secondHost(t, m)
	fork := m.NewFork(t, checkpoint, machine)
	testkit.Equal(t, "the fork's files", m.Shell(t, fork, survey), want)
	testkit.Equal(t, "sandboxes on each host", []int{m.Sandboxes(t), len(sandboxtest.Sandboxes(t, dir))}, []int{0, 1})
	placement, err := m.Placement(testkit.Context(t), fork)
	testkit.Must(t, err)
	testkit.Equal(t, "placement", placement, contract.Placement{Kind: contract.PlacementLocal, MachineID: machine})

	grandchild := m.NewFork(t, m.CheckpointAfter(t, fork, "echo two >> relative"), m.Provider.Host())
	testkit.Equal(t, "a fork of the fork", m.Shell(t, grandchild, "cat relative"), "one\ntwo\n")
}

func TestForksContinueTheConversationAndDiverge(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	checkpoint := m.CheckpointAfter(t, agentEnvironment(t, m, ""), "say shared")
	machine, _ := secondHost(t, m)
	left, right := m.NewFork(t, checkpoint, machine), m.NewFork(t, checkpoint, machine)
	m.Ran(t, left, "say more")
	for id, want := range map[string]string{left: "2", right: "1"} {
		_, earlier := m.Ran(t, id, "history")
		testkit.Equal(t, "the prompts that a fork remembers", earlier, want)
	}
}

func TestRacingBranchRequestsHaveOneEffect(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	m.StartCoordinator(t)
	source, _ := m.Ran(t, m.NewThrowaway(t), "true")
	once := func(op string, request any) contract.BranchReply {
		replies, errs := race(20, func(int) (contract.BranchReply, error) {
			return meshtest.Send[contract.BranchReply](t, m.User, op, string(jsonx.MustMarshal(request)), nil)
		})
		testkit.Must(t, errors.Join(errs...))
		statuses := map[contract.BranchStatus]int{}
		for _, reply := range replies {
			statuses[reply.Status]++
			testkit.Equal(t, "the checkpoint", reply.Checkpoint, replies[0].Checkpoint)
			testkit.Equal(t, "the fork", reply.Environment, replies[0].Environment)
		}
		testkit.Equal(t, op, statuses, map[contract.BranchStatus]int{contract.BranchCreated: 1, contract.BranchReplayed: 19})
		return replies[0]
	}
	taken := once(events.CheckpointCreate, contract.CheckpointRequest{Source: source, IdempotencyKey: "k"})
	testkit.Equal(t, "captures", m.Provider.Calls(meshtest.BeforeScan), 1)
	forked := once(events.ForkCreate, contract.ForkRequest{
		Checkpoint: *taken.Checkpoint, Placement: contract.Placement{Kind: contract.PlacementProvider}, IdempotencyKey: "k",
	})
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 2)
	byKey, err := meshtest.Send[contract.EnvironmentReply](t, m.User, events.EnvGet, `{"idempotencyKey":"k"}`, nil)
	testkit.Must(t, err)
	testkit.Equal(t, "the environment of the fork's key", byKey.Environment.ID, forked.Environment.EnvironmentID)
}

func TestCheckpointIsUnknownUntilTakenAndHoldsBackTurns(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewThrowaway(t)
	source, _ := m.Ran(t, id, "echo before > f")
	release := m.Provider.Hold(meshtest.BeforeScan)
	request := contract.CheckpointRequest{Source: source, IdempotencyKey: "k", Wait: new(contract.Millis(0))}
	open, err := m.Checkpoint(ctx, request)
	testkit.Must(t, err)
	if open.Status != contract.BranchUnknown || open.Message == "" || !*open.Retryable {
		t.Fatalf("%+v", open)
	}
	testkit.Eventually(t, "the capture begins", func() bool { return m.Provider.Calls(meshtest.BeforeScan) == 1 })
	later := m.Start(t, id, prompt("echo after > f"))
	m.Ran(t, m.NewThrowaway(t), "true") // The worker has had the time to start the other turn.
	testkit.Equal(t, "the file during the capture", m.Shell(t, id, "cat f"), "before\n")
	release()
	m.Finish(t, later)
	found, err := m.LookupCheckpoint(ctx, contract.LookupRequest{IdempotencyKey: "k", RequestDigest: request.Digest()})
	testkit.Must(t, err)
	testkit.Equal(t, "the fork's file", m.Shell(t, m.NewFork(t, *found.Checkpoint, ""), "cat f"), "before\n")
}

func TestFailedCheckpointLeavesNothingAndMayBeTriedAgain(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	source, _ := m.Ran(t, m.NewThrowaway(t), "head -c 12000000 /dev/urandom > f")
	m.Provider.On(meshtest.WhileReading, func(context.Context) error {
		return contract.Errorf(contract.ProviderFailed, "the disk failed")
	})
	request := contract.CheckpointRequest{Source: source, IdempotencyKey: "k"}
	_, err := m.Checkpoint(ctx, request)
	testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "stored bytes", m.SnapshotBytes(t), 0)

	m.Provider.On(meshtest.WhileReading, nil)
	taken, err := m.Checkpoint(ctx, request)
	testkit.Must(t, err)
	if stored := m.SnapshotBytes(t); taken.Status != contract.BranchCreated || stored < 12_000_000 {
		t.Fatalf("%s, with %d bytes stored", taken.Status, stored)
	}
	_, err = m.Destroy(ctx, source.EnvironmentID)
	testkit.Must(t, err)
	testkit.Equal(t, "the deletion", m.Discard(t, *taken.Checkpoint).Status, contract.CleanupDeleted)
	testkit.Eventually(t, "nothing is stored", func() bool { return m.SnapshotBytes(t) == 0 })
	_, err = m.Fork(ctx, contract.ForkRequest{Checkpoint: *taken.Checkpoint})
	testkit.Refused(t, err, contract.Gone)
}

func TestDeletionRacingForksNeverStrandsOne(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	source := m.NewEnvironment(t)
	for range 5 {
		checkpoint := m.CheckpointAfter(t, source, "echo kept > f")
		var deletion contract.CleanupReply
		forks, errs := race(4, func(i int) (reply contract.BranchReply, err error) {
			if i > 0 {
				return m.Fork(ctx, contract.ForkRequest{Checkpoint: checkpoint})
			}
			request := contract.CleanupRequest{TargetID: checkpoint.CheckpointID, Provider: checkpoint.Provider}
			deletion, err = m.DeleteCheckpoint(ctx, request)
			return reply, err
		})
		testkit.Must(t, errs[0])
		for i := 1; i < len(forks); i++ {
			if deletion.Status.Confirmed() {
				testkit.Refused(t, errs[i], contract.Gone)
				continue
			}
			testkit.Must(t, errs[i])
			testkit.Equal(t, "the fork's file", m.Shell(t, forks[i].Environment.EnvironmentID, "cat f"), "kept\n")
		}
	}
}

func TestCheckpointExpiresOnceItHasNoFork(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.New(t, natstest.Start(t, 1)), testkit.Context(t)
	m.CoordinatorConfig.CheckpointRetention = 5 * time.Second
	source := m.StartAll(t).NewEnvironment(t)
	held := m.CheckpointAfter(t, source, "true")
	fork := m.NewFork(t, held, "")
	deleted := func(checkpoint contract.Checkpoint) bool {
		stored, err := m.StoredCheckpoint(ctx, checkpoint.CheckpointID)
		testkit.Must(t, err)
		return stored.Status == contract.CheckpointDeleted
	}
	younger := m.CheckpointAfter(t, source, "true")
	testkit.Eventually(t, "the younger checkpoint expires", func() bool { return deleted(younger) })
	testkit.Equal(t, "whether the one with a fork is deleted", deleted(held), false)
	_, err := m.Destroy(ctx, fork)
	testkit.Must(t, err)
	testkit.Eventually(t, "that one expires too", func() bool { return deleted(held) })
}

func TestBranchRefusalsHaveNoEffect(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewThrowaway(t)
	checkpoint := m.CheckpointAfter(t, id, "true")
	running, err := m.StartTurn(ctx, id, prompt(meshtest.Gate("go")))
	testkit.Must(t, err)
	altered, other := checkpoint, m.As(t, natstest.OtherTenant)
	altered.Metadata = json.RawMessage(`{"a":1}`)
	placed := func(placement contract.Placement) contract.ForkRequest {
		placement.Kind = cmp.Or(placement.Kind, contract.PlacementProvider)
		return contract.ForkRequest{Checkpoint: checkpoint, Placement: placement}
	}
	confidential := placed(contract.Placement{})
	confidential.Confidential = &contract.ConfidentialRequest{
		Requested: true, Nonce: "n", Policy: "p", ProfileDigest: checkpoint.RequestDigest,
	}
	for name, c := range map[string]struct {
		user    meshtest.User
		op      string
		request any
		code    contract.Code
	}{
		"a turn that runs": {
			m.User, events.CheckpointCreate,
			contract.CheckpointRequest{Source: running.ControlRef}, contract.FailedPrecondition,
		},
		"another request's digest": {
			m.User, events.CheckpointCreate,
			contract.CheckpointRequest{Source: checkpoint.Source, Name: "n", RequestDigest: checkpoint.RequestDigest},
			contract.InvalidArgument,
		},
		"another tenant's turn": {
			other, events.CheckpointCreate, contract.CheckpointRequest{Source: checkpoint.Source}, contract.NotFound,
		},
		"another tenant's fork": {other, events.ForkCreate, placed(contract.Placement{}), contract.NotFound},
		"another tenant's look": {
			other, events.CheckpointGet,
			contract.GetCheckpointRequest{CheckpointID: checkpoint.CheckpointID}, contract.NotFound,
		},
		"an altered ref": {
			m.User, events.ForkCreate, contract.ForkRequest{Checkpoint: altered, Placement: confidential.Placement},
			contract.InvalidArgument,
		},
		"a region": {m.User, events.ForkCreate, placed(contract.Placement{Region: "eu"}), contract.Unsupported},
		"a fleet": {
			m.User, events.ForkCreate, placed(contract.Placement{Kind: contract.PlacementFleet}), contract.Unsupported,
		},
		"a machine with no worker": {
			m.User, events.ForkCreate, placed(contract.Placement{MachineID: "a.>"}), contract.FailedPrecondition,
		},
		"a TEE": {m.User, events.ForkCreate, confidential, contract.Unsupported},
		"destroying what is no fork": {
			m.User, events.ForkDestroy,
			contract.CleanupRequest{Kind: contract.CleanupFork, TargetID: id, Provider: checkpoint.Provider},
			contract.InvalidArgument,
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := meshtest.Send[contract.Empty](t, c.user, c.op, string(jsonx.MustMarshal(c.request)), nil)
			testkit.Refused(t, err, c.code)
		})
	}
	testkit.Equal(t, "another tenant's deletion", other.Discard(t, checkpoint).Status, contract.CleanupAlreadyAbsent)
	want := []int{1, 1}
	testkit.Equal(t, "captures and creates", []int{m.Provider.Calls(meshtest.BeforeScan), m.Provider.Calls(meshtest.BeforeCreate)}, want)
	m.NewFork(t, checkpoint, "")
}
