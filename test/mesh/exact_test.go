//go:build integration

package mesh

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func exited(code int) contract.Termination {
	return contract.Termination{Kind: contract.TerminatedByExit, ExitCode: &code}
}

func TestExactProcessGetsOnlyWhatItIsGiven(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	id := m.NewExact(t, m.ExactInput(t))
	for name, c := range map[string]struct {
		request contract.SpawnRequest
		want    meshtest.Outcome
	}{
		"no variables": {contract.SpawnRequest{Executable: "/bin/env"}, meshtest.Outcome{Termination: exited(0)}},
		"one variable": {
			contract.SpawnRequest{Executable: "/bin/env", Env: map[string]string{"A": "$(x) 'é'"}},
			meshtest.Outcome{Stdout: "A=$(x) 'é'\n", Termination: exited(0)},
		},
		"standard input": {
			contract.SpawnRequest{Executable: "/bin/cat", Stdin: "in\r\n"},
			meshtest.Outcome{Stdout: "in\r\n", Termination: exited(0)},
		},
		"both streams": {
			meshtest.Script(id, "echo out; echo err >&2; exit 3"),
			meshtest.Outcome{Stdout: "out\n", Stderr: "err\n", Termination: exited(3)},
		},
		"only the image": {
			meshtest.Script(id, "test -e /bin/sh && ! test -e /usr/bin -o -e /opt/agents "),
			meshtest.Outcome{Termination: exited(0)},
		},
		"a signal": {
			meshtest.Script(id, "kill -TERM $$"),
			meshtest.Outcome{Termination: contract.Termination{Kind: contract.TerminatedBySignal, Signal: "SIGTERM"}},
		},
		"a timeout": {
			contract.SpawnRequest{Executable: "/bin/sleep", Args: []string{"600"}, Timeout: 50},
			meshtest.Outcome{Termination: contract.Termination{Kind: contract.TerminatedByTimeout, Timeout: 50}},
		},
		"too much memory": {
			meshtest.Script(id, "a=x; for i in 1 2 3 4 5 6 7 8 9; do a=$a$a$a$a$a$a$a$a; done; while :; do :; done"),
			meshtest.Outcome{Termination: contract.Termination{Kind: contract.TerminatedBySignal, Signal: "SIGKILL"}},
		},
	} {
		c.request.EnvironmentID, c.request.Cwd = id, "/"
		testkit.Equal(t, name, m.RunExact(t, c.request), c.want)
	}
	overflow := m.RunExact(t, meshtest.Script(id, `said=$(head -c 20000000 /dev/zero 2>&1 >/big); rm /big; echo "$said"`)).Stdout
	contains(t, overflow, "No space left")
	long := m.RunExact(t, meshtest.Script(id, `i=0; while [ $i -lt 50000 ]; do printf 'é€x'; i=$((i+1)); done`)).Stdout
	testkit.Equal(t, "a long output", long, strings.Repeat("é€x", 50000))
}

func TestExactEnvironmentsShareNothing(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	input := m.ExactInput(t)
	m.RunExact(t, meshtest.Script(m.NewExact(t, input), "rm /bin/cat; echo x > /mark"))
	input.IdempotencyKey = "second"
	second := m.RunExact(t, meshtest.Script(m.NewExact(t, input), "test -e /bin/cat -a ! -e /mark")).Termination
	testkit.Equal(t, "the second", second, exited(0))
}

func TestKillEndsTheWholeTree(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewExact(t, m.ExactInput(t))
	request := meshtest.Script(id, "(sleep 600 &); sleep 601 & wait")
	request.OperationID = "op"
	process, err := m.Spawn(ctx, request)
	testkit.Must(t, err)
	sleepers := func() int {
		return strings.Count(m.RunExact(t, meshtest.Script(id, "cat /proc/*/comm")).Stdout, "sleep")
	}
	testkit.Eventually(t, "both children run", func() bool { return sleepers() == 2 })
	again, err := m.Spawn(ctx, request)
	testkit.Must(t, err)
	testkit.Equal(t, "the retry", again, contract.Process{PID: process.PID, Running: true, ExitCode: -1})

	testkit.Must(t, m.Kill(ctx, contract.KillRequest{EnvironmentID: id, PID: process.PID}))
	ended, err := m.AwaitProcess(ctx, id, process.PID)
	testkit.Must(t, err)
	testkit.Equal(t, "the termination", *ended.Termination, contract.Termination{Kind: contract.TerminatedByCancel})
	testkit.Eventually(t, "no child is left", func() bool { return sleepers() == 0 })

	request.OperationID = "aborted"
	testkit.Must(t, m.Kill(ctx, contract.KillRequest{EnvironmentID: id, OperationID: request.OperationID}))
	_, err = m.Spawn(ctx, request)
	testkit.Refused(t, err, contract.Gone)
}

func TestExactAndOrdinaryDoNotMix(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	input := m.ExactInput(t)
	exact, ordinary := m.NewExact(t, input), m.NewEnvironment(t)
	for op, members := range map[string]string{
		events.EnvExec: `"command":"true"`, events.TurnStart: `"turn":{"prompt":"true"}`,
		events.EnvExtend: `"ttlMs":1000`, events.TerminalAttach: `"cols":80`,
		events.ServicePut: `"name":"a","command":"true"`, events.ServiceDelete: `"name":"a"`,
	} {
		_, err := meshtest.Send[contract.Empty](t, m.User, op, `{"environmentId":"`+exact+`",`+members+`}`, nil)
		testkit.Refused(t, err, contract.Unsupported)
	}
	_, err := m.Spawn(ctx, meshtest.Script(ordinary, "true"))
	testkit.Refused(t, err, contract.Unsupported)
	found, err := m.ExactEnvironment(ctx, ordinary)
	testkit.Must(t, err)
	testkit.Equal(t, "exact.get of an ordinary one", found, nil)

	other := m.As(t, natstest.OtherTenant)
	_, err = other.Spawn(ctx, meshtest.Script(exact, "true"))
	testkit.Refused(t, err, contract.NotFound)
	_, err = other.CreateExact(ctx, contract.CreateExactRequest{Input: input})
	contains(t, testkit.Refused(t, err, contract.FailedPrecondition).Message, "image")
}

func TestImages(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	digest, tarball := m.ExactInput(t).Image, meshtest.Tarball(t)
	testkit.Equal(t, "the digest", digest, fmt.Sprintf("sha256:%x", sha256.Sum256(tarball)))
	stored := m.ObjectBytes(t)
	m.ExactInput(t)
	testkit.Equal(t, "stored bytes after a second import", m.ObjectBytes(t), stored)
	for _, bad := range []io.Reader{
		strings.NewReader(""), strings.NewReader("text"),
		bytes.NewReader(tarball[:5000]), tarOf(t, tar.Header{Name: "../f"}),
	} {
		_, err := m.ImportImage(ctx, "", bad)
		testkit.Refused(t, err, contract.InvalidArgument)
	}
	images, err := m.Images(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "images", len(images), 1)

	created, err := m.SendCreate(t, `{"input":{"workspace":{"image":"shell@`+digest+`"}}}`)
	testkit.Must(t, err)
	const inImage = "test ! -e /usr/bin && cat f"
	checkpoint := m.CheckpointAfter(t, created.Environment.ID, "echo kept > f; "+inImage)
	machine, _ := secondHost(t, m)
	fork := m.NewFork(t, checkpoint, machine)

	testkit.Must(t, m.DeleteImage(ctx, digest))
	testkit.Equal(t, "a fork that outlives the image", m.Shell(t, fork, inImage), "kept\n")
	_, err = m.SendCreate(t, `{"input":{"workspace":{"image":"`+digest+`"}}}`)
	testkit.Refused(t, err, contract.FailedPrecondition)
	_, err = m.SendCreate(t, `{"input":{"workspace":{"image":"alpine:latest"}}}`)
	contains(t, fmt.Sprint(err), "image import")
}
