//go:build integration || e2e

package programs

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestOneKeyOneCheckpointOneFork(t *testing.T) {
	t.Parallel()
	for _, point := range []meshtest.Point{meshtest.BeforeScan, meshtest.WhileReading, meshtest.BeforeRestore, meshtest.AfterRestore} {
		t.Run(string(point), func(t *testing.T) {
			t.Parallel()
			d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
			workers := []*process{
				d.startWorker(t, faultyWorker, dir, "--at", string(point)),
				d.startWorker(t, faultyWorker, dir, "--at", string(point)),
			}
			const megabytes = 9 // A worker gets to WhileReading after 8 MiB.
			// Without automatic snapshots, the first to reach a point is the checkpoint's.
			created, err := d.SendCreate(t, `{"input":{},"snapshots":false}`)
			testkit.Must(t, err)
			source := created.Environment.ID
			checkpoint := d.CheckpointAfter(t, source, fmt.Sprintf("head -c %d000000 /dev/urandom > f", megabytes))
			fork := d.NewFork(t, checkpoint, "")
			testkit.Equal(t, "the victim's exit code", victim(t, dir, workers...).wait(t), -1)
			testkit.Equal(t, "the fork's file", d.Shell(t, fork, "cksum f"), d.Shell(t, source, "cksum f"))
			testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, dir)), 2)
			blobs, err := d.jetStream(t).Stream(testkit.Context(t), blob.StreamName)
			testkit.Must(t, err)
			testkit.Eventually(t, "the file is stored once", func() bool {
				info, err := blobs.Info(testkit.Context(t))
				return err == nil && info.State.Bytes/1e6 == megabytes
			})
		})
	}
}

func TestSpawnWhoseWorkerDiedRunsOnce(t *testing.T) {
	t.Parallel()
	d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
	first := d.startWorker(t, faultyWorker, dir, "--at", string(meshtest.AfterSpawn))
	id := d.NewExact(t, d.ExactInput(t))
	request := meshtest.Script(id, "echo ran >> /runs; cat /runs")
	request.OperationID = "op"
	testkit.Must(t, d.Conn.PublishRequest("mesh.dev.cmd.process.spawn", "nobody.listens", jsonx.MustMarshal(request)))
	victim(t, dir, first).wait(t)
	d.startWorker(t, "adapter-worker", dir)
	testkit.Equal(t, "output", d.RunExact(t, request).Stdout, "ran\n")
	processes, err := d.Processes(testkit.Context(t), id)
	testkit.Must(t, err)
	testkit.Equal(t, "processes", len(processes), 1)
}

func TestBranchingOnTheCommandLine(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	d.expect(t, 0, "env", "create", "--key", "demo")
	d.expect(t, 0, "run", "demo", "echo kept > f")
	checkpoint := d.printed(t, "checkpoint", "create", "demo", "--key", "base")
	d.expect(t, 0, "run", "demo", "echo later > f")
	testkit.Equal(t, "a repeat after later turns", d.printed(t, "checkpoint", "create", "demo", "--key", "base"), checkpoint)
	d.expect(t, 1, "checkpoint", "create", "demo", "--key", "base", "--name", "other").awaitOutput(t, "conflict")
	d.expect(t, 0, "checkpoint", "ls").awaitOutput(t, checkpoint)

	fork := d.printed(t, "fork", "create", "base", "--key", "try")
	got := []string{d.printed(t, "fork", "lookup", "try"), d.printed(t, "env", "read", "try", "f")}
	testkit.Equal(t, "the look-up and the file", got, []string{fork, "kept"})
	d.expect(t, 0, "env", "observe", "try").awaitOutput(t, "unknown")
	d.expect(t, 0, "env", "placement", "try").awaitOutput(t, "local")
	d.expect(t, 1, "fork", "verify", "try").awaitOutput(t, "not verified")
	d.expect(t, 1, "checkpoint", "rm", "base").awaitOutput(t, fork)
	namesake := d.printed(t, "fork", "create", "base", "--key", "demo")
	d.expect(t, 1, "env", "rm", "demo").awaitOutput(t, "and the fork "+namesake)
	d.expect(t, 0, "fork", "rm", namesake)
	testkit.Equal(t, "the file once the key is clear again", d.printed(t, "env", "read", "demo", "f"), "later")
	d.expect(t, 0, "fork", "rm", "try")
	testkit.Equal(t, "the deletion", d.printed(t, "checkpoint", "rm", "base"), checkpoint+" deleted")
	d.expect(t, 1, "checkpoint", "lookup", "base").awaitOutput(t, "not_found")
}
