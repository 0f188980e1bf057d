//go:build integration || e2e

package programs

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var freeze = fmt.Sprint("--signal=", int(syscall.SIGSTOP))

// One key is sent fifty times to three workers. Replies are dropped, and one worker is killed in mid-create.
func TestOneKeyOneSandbox(t *testing.T) {
	t.Parallel()
	for _, point := range []meshtest.Point{meshtest.BeforeCreate, meshtest.AfterCreate, meshtest.BeforeProbe} {
		t.Run(string(point), func(t *testing.T) {
			t.Parallel()
			d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
			var workers []*process
			for range 3 {
				workers = append(workers, d.startWorker(t, faultyWorker, dir, "--at", string(point)))
			}
			const request = `{"input":{"idempotencyKey":"k","name":"first"}}`
			ids := make([]string, 50)
			var senders sync.WaitGroup
			for i := range ids {
				senders.Go(func() {
					err := d.Conn.PublishRequest("mesh.dev.cmd.env.create", "nobody.listens", []byte(request))
					reply, retryErr := d.SendCreate(t, request)
					ids[i] = reply.Environment.ID
					if err != nil || retryErr != nil {
						t.Error(err, retryErr)
					}
				})
			}
			senders.Wait()

			testkit.Equal(t, "the victim's exit code", victim(t, dir, workers...).wait(t), -1)
			testkit.Equal(t, "ids", strings.Join(ids, ""), strings.Repeat(ids[0], len(ids)))
			testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, dir)), 1)
			testkit.Equal(t, "output", d.Shell(t, ids[0], "echo alive"), "alive\n")
			_, err := d.SendCreate(t, strings.Replace(request, "first", "second", 1))
			testkit.Refused(t, err, contract.IdempotencyConflict)
		})
	}
}

// The worker dies just before or just after a step that must not repeat.
func TestOneTurnOneRunOneLog(t *testing.T) {
	t.Parallel()
	for _, point := range []meshtest.Point{meshtest.BeforeStart, meshtest.AfterStart, meshtest.AtExit, meshtest.BeforeRelease} {
		t.Run(string(point), func(t *testing.T) {
			t.Parallel()
			d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
			first := d.startWorker(t, faultyWorker, dir, "--at", string(point))
			id := d.NewEnvironment(t)
			run := d.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "echo ran >> runs; echo out"})
			next := d.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "cat runs"})
			live := start(t, command(t, nil, "agentmesh", "tail", run, "--url", d.HTTPURL, "--token", d.Token))
			victim(t, dir, first).wait(t)
			d.startWorker(t, "adapter-worker", dir)

			testkit.Equal(t, "the live reader", fmt.Sprint(live.wait(t), " ", live.stdout.String()), "0 out\n")
			for name, read := range d.Readers() {
				var late meshtest.Transcript
				late.Read(t, read, run, nil)
				got := late.Result(t)
				testkit.Contains(t, "the snapshot's id", got.SnapshotID, "snap_")
				want := contract.Result{Status: contract.TurnCompleted, Success: true, Text: "out\n", ExitCode: new(0)}
				want.SnapshotID = got.SnapshotID
				testkit.Equal(t, name, got, want)
				testkit.Must(t, read(testkit.Context(t), run, late.Cursor(), nil))
			}
			_, result := d.Finish(t, next)
			testkit.Equal(t, "runs, as the session's next turn sees them", result.Text, "ran\n")
			d.stored(t, run).Result(t)
			testkit.Equal(t, "events", d.Statuses(t, run, "completed"), []string{"queued", "starting", "running", "completed"})
		})
	}
}

// chatter returns a turn that prints a line every few milliseconds, in rounds that each end when a file appears.
// text gives its whole output, from the number of lines.
func chatter(rounds int) (turn contract.TurnInput, text func(lines int) string) {
	script := fmt.Sprintf(`echo ran >> runs; n=0
for round in $(seq %d); do
	echo "round $round" >&2
	until [ -e "go$round" ]; do n=$((n + 1)); printf '%%s \303' $n; printf '\251\n'; sleep 0.002; done
done
echo $n > lines`, rounds)
	return contract.TurnInput{Prompt: script}, func(lines int) string {
		var want strings.Builder
		for n := range lines {
			fmt.Fprintf(&want, "%d é\n", n+1)
		}
		return want.String()
	}
}

// checkSurvival runs a chattering turn, with a client reading all along, and causes a fault in each round.
func checkSurvival(t *testing.T, d *devMesh, rounds int, fault func()) {
	id := d.NewEnvironment(t)
	turn, text := chatter(rounds)
	run := d.Start(t, id, turn)
	var seen meshtest.Transcript
	round := 0
	for event, err := range d.Events(testkit.Context(t), run, "") {
		testkit.Must(t, err)
		seen = append(seen, event)
		if round < rounds && event.Text() != "" && strings.Contains(seen.Stderr(), fmt.Sprint("round ", round+1)) {
			fault()
			round++
			testkit.Must(t, d.WriteFile(testkit.Context(t), id, fmt.Sprint("go", round), nil))
		}
	}
	lines, err := strconv.Atoi(strings.TrimSpace(d.Shell(t, id, "cat lines")))
	testkit.Must(t, err)
	stored := d.stored(t, run)
	result := stored.Result(t)
	testkit.Equal(t, "text", seen.Text(), text(lines))
	testkit.Equal(t, "the result's text", result.Text, text(lines))
	testkit.Equal(t, "the client's transcript", seen, stored)
	testkit.Equal(t, "runs", d.Shell(t, id, "cat runs"), "ran\n")
}

func TestTurnSurvivesKilledWorkers(t *testing.T) {
	t.Parallel()
	d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
	worker := d.startWorker(t, "adapter-worker", dir)
	checkSurvival(t, d, 3, func() {
		worker.kill(t)
		worker = d.startWorker(t, "adapter-worker", dir)
	})
}

func TestTurnSurvivesKilledDev(t *testing.T) {
	t.Parallel()
	d := startDev(t, "--lease", "3s")
	checkSurvival(t, d, 2, func() {
		d.kill(t)
		d.run(t, "--lease", "3s")
	})
}

func TestFrozenWorkerIsFenced(t *testing.T) {
	t.Parallel()
	d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
	frozen := d.startWorker(t, "adapter-worker", dir)
	id := d.NewEnvironment(t)
	turn, text := chatter(2)
	run := d.Start(t, id, turn)
	d.ReadUntil(t, run, "1 é")

	frozen.signal(t, syscall.SIGSTOP)
	d.startWorker(t, "adapter-worker", dir)
	// Only the successor can store the second round. The gate is opened by a turn, since an exec could go to the frozen worker.
	d.Finish(t, d.Start(t, id, contract.TurnInput{Prompt: "touch go1"}))
	var log meshtest.Transcript
	log.Read(t, d.Readers()["SSE"], run, func(tr meshtest.Transcript) bool { return strings.Contains(tr.Stderr(), "round 2") })
	frozen.signal(t, syscall.SIGCONT)
	testkit.Eventually(t, "both workers are present", func() bool {
		list, err := d.Providers(t.Context())
		return err == nil && list[0].Workers == 2
	})
	d.Shell(t, id, "touch go2")

	log.Read(t, d.Readers()["SSE"], run, nil)
	testkit.Equal(t, "the stored log", d.stored(t, run), log)
	lines, err := strconv.Atoi(strings.TrimSpace(d.Shell(t, id, "cat lines")))
	testkit.Must(t, err)
	testkit.Equal(t, "text", log.Text(), text(lines))
}

func TestCreatorThatWakesTooLateDeletesWhatItMade(t *testing.T) {
	t.Parallel()
	d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
	frozen := d.startWorker(t, faultyWorker, dir, "--at", string(meshtest.BeforeCreate), freeze)
	admitted, err := d.SendCreate(t, `{"wait":false,"input":{}}`)
	testkit.Must(t, err)
	victim(t, dir, frozen)
	d.startWorker(t, "adapter-worker", dir)
	id := admitted.Environment.ID
	d.AwaitStatus(t, id, contract.EnvironmentRunning)
	testkit.Must(t, d.Conn.Publish("mesh.dev.cmd.env.destroy", []byte(`{"environmentId":"`+id+`"}`)))
	d.AwaitStatus(t, id, contract.EnvironmentDestroyed)

	frozen.signal(t, syscall.SIGCONT)
	// A worker that has been away also sweeps at once, which now and then finds the sandbox before its create has returned.
	frozen.awaitOutput(t, "deleted a sandbox that")
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, dir)), 0)
}

func TestExecWhoseWorkerDiedIsNotRunAgain(t *testing.T) {
	t.Parallel()
	d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
	first := d.startWorker(t, faultyWorker, dir, "--at", string(meshtest.AfterExec))
	id := d.NewEnvironment(t)
	request := `{"environmentId":"` + id + `","operationId":"op","command":"echo ran >> runs"}`
	testkit.Must(t, d.Conn.PublishRequest("mesh.dev.cmd.env.exec", "nobody.listens", []byte(request)))
	victim(t, dir, first).wait(t)
	d.startWorker(t, "adapter-worker", dir)
	_, err := meshtest.Send[contract.ExecReply](t, d.User, "env.exec", request, nil)
	testkit.Refused(t, err, contract.OutcomeUnknown)
	testkit.Equal(t, "runs", d.Shell(t, id, "cat runs"), "ran\n")
}

// A worker's memory does not grow with a turn's output.
func TestWorkerMemoryIsBounded(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("it reads the peak from /proc")
	}
	const outputMB = 200
	d, dir := startDev(t, "--no-worker"), sandboxtest.Dir(t)
	worker := d.startWorker(t, "adapter-worker", dir, "--lease", "15s")
	run := d.Start(t, d.NewEnvironment(t), contract.TurnInput{Prompt: fmt.Sprintf(`head -c %d000000 /dev/zero | tr '\0' x`, outputMB)})
	d.Statuses(t, run, "completed")

	peak := worker.peakMB()
	t.Logf("peak: %d MB", peak)
	if peak > outputMB/2 {
		t.Errorf("the worker peaked at %d MB for %d MB of output", peak, outputMB)
	}
}
