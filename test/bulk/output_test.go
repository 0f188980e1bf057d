//go:build integration

package bulk

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/streaming"
)

func TestReadersReconnect200Times(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		m := meshtest.New(t, cluster).StartAll(t)
		m.StartCoordinator(t)
		m.StartWorker(t, m.Provider)
		testReconnections(t, m, m.NewEnvironment(t))
	})
}

// Readers reconnect 200 times during a turn of 10,000 events.
func testReconnections(t *testing.T, m *meshtest.Mesh, id string) {
	const total, reconnections = 10_000, 200
	ctx := testkit.Context(t)
	// A shell cannot be made to write exactly so many events, so the test is the writer of a turn that stays queued.
	m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "sleep 600"})
	run := m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "true"})
	writer, err := m.Store(t).Log.NewWriter(ctx, streaming.Run{Tenant: m.Tenant, ID: run}, streaming.WriterConfig{Epoch: 1})
	testkit.Must(t, err)
	defer writer.Close()

	// Each connection reads 50 events on average. The writer keeps pace with one
	// of the readers, so that connections meet stored events, live ones, and the seam.
	paces := make(chan int, reconnections+1)
	var readers sync.WaitGroup
	defer readers.Wait()
	transcripts := map[string]*meshtest.Transcript{}
	for name, read := range m.Readers() {
		seen, random := new(meshtest.Transcript), rand.New(rand.NewPCG(uint64(len(name)), 0))
		transcripts[name] = seen
		readers.Go(func() {
			for n := 1; n <= reconnections+1; n++ {
				goal := n*total/reconnections - random.IntN(total/reconnections)
				if name == "SSE" {
					paces <- goal + random.IntN(80)
				}
				err := read(ctx, run, seen.Cursor(), func(event contract.Event) bool {
					*seen = append(*seen, event)
					return len(*seen) < goal
				})
				if err != nil {
					t.Errorf("%s, connection %d: %v", name, n, err)
					return
				}
			}
		})
	}
	for written := 0; written < total; {
		select {
		case goal := <-paces:
			for ; written < min(goal, total); written++ {
				testkit.Must(t, writer.Append(ctx, "", contract.StderrEvent(fmt.Sprint(written))))
			}
		case <-ctx.Done():
			t.Fatal("the readers have stalled")
		}
	}
	testkit.Must(t, writer.Finish(ctx, model.Stop{Reason: contract.ReasonRequested}.Result()))
	readers.Wait()

	log := m.Stored(t, run)
	log.Result(t)
	testkit.Equal(t, "events", len(log), total+1)
	for name, seen := range transcripts {
		if !slices.EqualFunc(*seen, log, func(a, b contract.Event) bool { return a.ID == b.ID && string(a.Data) == string(b.Data) }) {
			t.Errorf("the transcript over %s differs from the log", name)
		}
	}
}

// An agent prints one 20 MB line, and NATS has its default limit of 1 MB.
func TestHugeLine(t *testing.T) {
	t.Parallel()
	const size = 20_000_000
	m := meshtest.Start(t)
	id := m.NewEnvironment(t)
	script := fmt.Sprintf(`head -c %d /dev/zero | tr '\0' x; echo; echo after; head -c 300000 /dev/zero >&2`, size)
	run := m.Start(t, id, contract.TurnInput{Prompt: script})
	want := strings.Repeat("x", size) + "\nafter\n"
	var log meshtest.Transcript
	for event, err := range m.Events(testkit.Context(t), run, "") {
		testkit.Must(t, err)
		log = append(log, event)
	}
	result := log.Result(t)
	testkit.Equal(t, "the log is whole", log.Text() == want && len(log.Stderr()) == 300_000, true)
	cut := result.Success && result.Truncated && result.Text == want[:contract.MaxBulkBytes]
	testkit.Equal(t, "the result is cut, and says so", cut, true)
	for name, read := range m.Readers() {
		tail := log[: len(log)-100 : len(log)-100]
		tail.Read(t, read, run, nil)
		testkit.Equal(t, name, tail.Cursor(), log.Cursor())
	}
}

func TestAgentsLargeChunkIsSplitAndAHugeOneIsLeftOut(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	sandboxtest.InstallSelf(t, m.Dir, agenttest.Name)
	m.WorkerConfig.Agents = []string{"scripted=" + agenttest.Name + " resume"}
	created, err := m.StartAll(t).SendCreate(t, `{"input":{"backend":"scripted"}}`)
	testkit.Must(t, err)

	log, _ := m.Finish(t, m.Start(t, created.Environment.ID, contract.TurnInput{Prompt: "big 2000000\nbig 34000000\nsay end"}))
	testkit.Equal(t, "text", log.Text() == strings.Repeat("é", 1_000_000)+"end", true)
	testkit.Equal(t, "warnings", len(log.Warnings()), 1)
}

func TestLogLimitFailsTheTurn(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.MaxLogBytes = 1 << 20
	id := m.StartAll(t).NewEnvironment(t)
	log, result := m.Finish(t, m.Start(t, id, contract.TurnInput{Prompt: "echo $$ > pid; exec yes"}))
	if result.Status != contract.TurnFailed || result.Reason != contract.ReasonLogLimit || len(log.Text()) > 1<<20 {
		t.Errorf("%s (%s) after %d bytes", result.Status, result.Reason, len(log.Text()))
	}
	testkit.Eventually(t, "the command has ended", func() bool { return m.Shell(t, id, `kill -0 $(cat pid) || echo ended`) != "" })
}

func TestTerminalWaitsForItsReaderAndSaysWhatItDropped(t *testing.T) {
	t.Parallel()
	const size = 3 * contract.TerminalHistory
	m, ctx := meshtest.Start(t), testkit.Context(t)
	command := fmt.Sprintf(`read go; head -c %d /dev/zero | tr '\0' x`, size)
	terminal, err := m.Attach(ctx, contract.AttachRequest{EnvironmentID: m.NewEnvironment(t), Command: command})
	testkit.Must(t, err)
	testkit.Must(t, terminal.Input(ctx, []byte("\r")))

	var last *int64
	read := 0
	for frame, err := range terminal.Frames(ctx, nil) {
		testkit.Must(t, err)
		if last != nil && frame.Seq != *last+1 {
			t.Fatalf("frame %d came after frame %d", frame.Seq, *last)
		}
		last = &frame.Seq
		read += strings.Count(frame.Data, "x")
	}
	testkit.Equal(t, "bytes read", read, size)

	for frame, err := range terminal.Frames(ctx, new(int64(0))) {
		testkit.Must(t, err)
		testkit.Equal(t, "the first frame for a late reader", frame.Type, contract.FrameError)
		break
	}
}
