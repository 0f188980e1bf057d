package streaming_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/streaming"
)

var completed = contract.Result{Status: contract.TurnCompleted}

type fixture struct {
	*streaming.Log
	js *natstest.LossyAcks
}

func open(t testing.TB, cluster *natstest.Cluster) fixture {
	return openOn(t, cluster.JetStream(t), cluster.Replicas())
}

func openOn(t testing.TB, connected jetstream.JetStream, replicas int) fixture {
	js := &natstest.LossyAcks{JetStream: connected}
	log, err := streaming.Open(testkit.Context(t), js, streaming.Config{Shards: 1, Replicas: replicas})
	testkit.Must(t, err)
	return fixture{log, js}
}

func newRun() streaming.Run { return streaming.Run{Tenant: "dev", ID: strings.ToLower(rand.Text())} }

func (f fixture) writer(t testing.TB, run streaming.Run, config streaming.WriterConfig) *streaming.Writer {
	t.Helper()
	w, err := f.NewWriter(t.Context(), run, config)
	testkit.Must(t, err)
	t.Cleanup(w.Close)
	return w
}

// count appends the numbers after the writer's offset up to last, each as an event and as the offset.
func count(ctx context.Context, w *streaming.Writer, last, padding int) error {
	first, _ := strconv.Atoi(w.Offset())
	for n := first + 1; n <= last; n++ {
		if err := w.Append(ctx, strconv.Itoa(n), contract.StderrEvent(strconv.Itoa(n)+strings.Repeat(" ", padding))); err != nil {
			return err
		}
	}
	return nil
}

// read returns up to limit events after a cursor, waiting for each.
func (f fixture) read(ctx context.Context, run streaming.Run, cursor string, limit int) (events []contract.Event, done bool, _ error) {
	reader, err := f.NewReader(ctx, run, cursor)
	if err != nil {
		return nil, false, err
	}
	defer reader.Close()
	for !done && len(events) < limit {
		page, err := reader.Next(ctx, limit-len(events), time.Second)
		if err != nil {
			return nil, false, err
		}
		for i, id := range reader.IDs(page) {
			var event contract.Event
			if err := json.Unmarshal(page.Events[i], &event); err != nil || event.ID != id {
				return nil, false, fmt.Errorf("event %s came as %s", id, page.Events[i])
			}
			events = append(events, event)
		}
		done = page.Done
	}
	return events, done, nil
}

func (f fixture) readAll(t *testing.T, run streaming.Run) []contract.Event {
	t.Helper()
	events, _, err := f.read(testkit.Context(t), run, "", 1<<30)
	testkit.Must(t, err)
	return events
}

// checkCount requires the numbers from 1 to last, with ids to match, and then one result.
func checkCount(t *testing.T, events []contract.Event, last int) {
	t.Helper()
	if len(events) != last+1 || events[last].Type != contract.EventResult {
		t.Errorf("got %d events, want %d and a result", len(events), last)
		return
	}
	for i, event := range events[:last] {
		if _, n, _ := contract.ParseEventID(event.ID); int(n) != i+1 || strings.TrimSpace(event.Stderr()) != strconv.Itoa(i+1) {
			t.Errorf("event %d is %s %.40s", i+1, event.ID, event.Data)
			return
		}
	}
}

func TestLog(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		a, b := open(t, cluster), open(t, cluster)
		for name, test := range map[string]func(*testing.T, fixture, fixture){
			"readers resume at random places":        testResume,
			"every cursor gives exactly the rest":    testEveryCursor,
			"a later writer fences an earlier":       testFence,
			"writers that overlap leave no gap":      testOverlappingWriters,
			"a lost acknowledgement repeats nothing": testLostAcknowledgement,
			"cursors that cannot be honoured":        testBadCursors,
			"a full log can still be finished":       testFull,
			"racing aborts store one result":         testAbort,
		} {
			t.Run(name, func(t *testing.T) { test(t, a, b) })
		}
	})
}

func testResume(t *testing.T, a, b fixture) {
	const total = 5000
	ctx, run := testkit.Context(t), newRun()
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			random := mathrand.New(mathrand.NewPCG(seed, 0))
			var all []contract.Event
			for cursor, done := "", false; !done; cursor = all[len(all)-1].ID {
				events, finished, err := b.read(ctx, run, cursor, 1+random.IntN(300))
				if err != nil {
					t.Error(err)
					return
				}
				all, done = append(all, events...), finished
			}
			checkCount(t, all, total)
		})
	}
	w := a.writer(t, run, streaming.WriterConfig{Epoch: 1})
	if err := errors.Join(count(ctx, w, total, 600), w.Finish(ctx, completed)); err != nil {
		t.Error(err)
	}
	readers.Wait()
}

func testEveryCursor(t *testing.T, a, b fixture) {
	ctx, run := testkit.Context(t), newRun()
	// Takeovers put empty markers, and another turn puts foreign messages, between the events.
	for epoch := range 12 {
		w := a.writer(t, run, streaming.WriterConfig{Epoch: uint64(epoch + 1)})
		testkit.Must(t, count(ctx, w, 3*(epoch+1), 0))
		_, _, err := a.read(ctx, run, "", 3*(epoch+1))
		testkit.Must(t, err)
		testkit.Must(t, a.writer(t, newRun(), streaming.WriterConfig{Epoch: 1}).Finish(ctx, completed))
	}
	testkit.Must(t, a.writer(t, run, streaming.WriterConfig{Epoch: 13}).Finish(ctx, completed))
	all := a.readAll(t, run)
	checkCount(t, all, 36)
	for i, event := range all {
		rest, done, err := b.read(ctx, run, event.ID, 100)
		testkit.Must(t, err)
		testkit.Equal(t, "after "+event.ID, append([]contract.Event{}, rest...), all[i+1:])
		testkit.Equal(t, "done", done, true)
	}
}

func testFence(t *testing.T, a, b fixture) {
	ctx, run := testkit.Context(t), newRun()
	old := a.writer(t, run, streaming.WriterConfig{Epoch: 1})
	testkit.Must(t, count(ctx, old, 3, 0))
	_, _, err := b.read(ctx, run, "", 3)
	testkit.Must(t, err)

	successor := b.writer(t, run, streaming.WriterConfig{Epoch: 2})
	testkit.Equal(t, "offset", successor.Offset(), "3")
	if err := old.Finish(ctx, contract.Result{Status: contract.TurnFailed}); !errors.Is(err, streaming.ErrFenced) {
		t.Errorf("the old writer got %v", err)
	}
	if _, err := a.NewWriter(ctx, run, streaming.WriterConfig{Epoch: 1}); !errors.Is(err, streaming.ErrFenced) {
		t.Errorf("reopening at the old epoch gave %v", err)
	}
	testkit.Must(t, errors.Join(count(ctx, successor, 5, 0), successor.Finish(ctx, completed)))
	if _, err := a.NewWriter(ctx, run, streaming.WriterConfig{Epoch: 3}); !errors.Is(err, streaming.ErrEnded) {
		t.Errorf("opening an ended log gave %v", err)
	}
	checkCount(t, a.readAll(t, run), 5)
}

func testOverlappingWriters(t *testing.T, a, b fixture) {
	const total, writers = 3000, 6
	ctx, run := testkit.Context(t), newRun()
	var running sync.WaitGroup
	defer running.Wait()
	for epoch := 1; epoch <= writers; epoch++ {
		w := []fixture{a, b}[epoch%2].writer(t, run, streaming.WriterConfig{Epoch: uint64(epoch)})
		running.Go(func() {
			err := count(ctx, w, total, 1000)
			if err == nil && epoch == writers {
				err = w.Finish(ctx, completed)
			}
			if err != nil && (epoch == writers || !errors.Is(err, streaming.ErrFenced)) {
				t.Errorf("writer %d: %v", epoch, err)
			}
		})
		_, _, err := a.read(ctx, run, "", 50*epoch)
		testkit.Must(t, err)
	}
	checkCount(t, a.readAll(t, run), total)
}

func testLostAcknowledgement(t *testing.T, a, _ fixture) {
	ctx, run := testkit.Context(t), newRun()
	a.js.Lose.Store(1)
	w := a.writer(t, run, streaming.WriterConfig{Epoch: 1})
	a.js.Lose.Store(100)
	defer a.js.Lose.Store(0)
	testkit.Must(t, errors.Join(count(ctx, w, 1000, 1000), w.Finish(ctx, completed)))
	if lost := 100 - a.js.Lose.Load(); lost < 4 {
		t.Errorf("only %d acknowledgements were lost", lost)
	}
	checkCount(t, a.readAll(t, run), 1000)
}

func testBadCursors(t *testing.T, a, b fixture) {
	ctx, run, other := testkit.Context(t), newRun(), newRun()
	for _, r := range []streaming.Run{run, other} {
		w := a.writer(t, r, streaming.WriterConfig{Epoch: 1})
		testkit.Must(t, errors.Join(count(ctx, w, 20, 100_000), w.Finish(ctx, completed)))
	}
	tag, _, _ := contract.ParseEventID(a.readAll(t, run)[0].ID)
	for _, cursor := range []string{"1", "nonsense", tag + ":0", tag + ":22", a.readAll(t, other)[0].ID} {
		_, err := b.NewReader(ctx, run, cursor)
		testkit.Refused(t, err, contract.CursorInvalid)
	}

	reader, err := b.NewReader(ctx, run, "")
	testkit.Must(t, err)
	defer reader.Close()
	testkit.Must(t, a.Purge(ctx, run))
	// A replica may serve the log for a moment more; what must not happen is a skip or a hang.
	delivered := 0
	for page := (contract.EventPage{}); err == nil && !page.Done; delivered += len(page.Events) {
		page, err = reader.Next(ctx, 1, time.Second)
	}
	if err != nil || delivered != 21 {
		testkit.Refused(t, err, contract.CursorExpired)
	}
}

func testFull(t *testing.T, a, _ fixture) {
	ctx, run := testkit.Context(t), newRun()
	w := a.writer(t, run, streaming.WriterConfig{Epoch: 1, MaxBytes: 10_500})
	if err := count(ctx, w, 100, 1000); !errors.Is(err, streaming.ErrFull) {
		t.Fatalf("got %v, want ErrFull", err)
	}
	testkit.Must(t, w.Finish(ctx, completed))
	checkCount(t, a.readAll(t, run), 9)
}

func testAbort(t *testing.T, a, b fixture) {
	ctx, run := testkit.Context(t), newRun()
	notes := make([]string, 8)
	var racers sync.WaitGroup
	for i := range notes {
		racers.Go(func() {
			result, err := []fixture{a, b}[i%2].Abort(ctx, run, contract.Result{Status: contract.TurnCancelled, Error: strconv.Itoa(i)})
			if err != nil {
				t.Error(err)
				return
			}
			notes[i] = result.Error
		})
	}
	racers.Wait()
	events := a.readAll(t, run)
	checkCount(t, events, 0)
	stored, _ := events[0].Result()
	testkit.Equal(t, "outcomes", strings.Join(notes, ""), strings.Repeat(stored.Error, len(notes)))
}

func TestLogSurvivesASocketThatBreaksUnderAWrite(t *testing.T) {
	t.Parallel()
	cluster, run := natstest.Start(t, 1), newRun()
	ctx, f := testkit.Context(t), openOn(t, cluster.BreakingJetStream(t, contract.EventStderr), 1)
	w := f.writer(t, run, streaming.WriterConfig{Epoch: 1})
	// nats.go writes so large a message from the caller's goroutine, which so gets the socket's error.
	testkit.Must(t, count(ctx, w, 3, 100<<10))
	testkit.Must(t, w.Finish(ctx, completed))
	checkCount(t, f.readAll(t, run), 3)
}

func BenchmarkAppend(b *testing.B) {
	w := open(b, natstest.Start(b, 1)).writer(b, newRun(), streaming.WriterConfig{Epoch: 1})
	testkit.Must(b, errors.Join(count(b.Context(), w, b.N, 150), w.Finish(b.Context(), completed)))
}
