package streaming

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestReaderNeedsNoLiveMessages(t *testing.T) {
	t.Parallel()
	ctx, run := testkit.Context(t), Run{"dev", "run"}
	log, err := Open(ctx, natstest.Start(t, 1).JetStream(t), Config{Shards: 1, Replicas: 1})
	testkit.Must(t, err)
	reader, err := log.NewReader(ctx, run, "")
	testkit.Must(t, err)
	defer reader.Close()
	testkit.Must(t, reader.feed.subscription.Unsubscribe())

	w, err := log.NewWriter(ctx, run, WriterConfig{Epoch: 1}, contract.StartedEvent())
	testkit.Must(t, err)
	defer w.Close()
	testkit.Must(t, w.Finish(ctx, contract.Result{Status: contract.TurnCompleted}))

	page, err := reader.Next(ctx, 10, testkit.Timeout)
	testkit.Must(t, err)
	if len(page.Events) != 2 || !page.Done {
		t.Errorf("got %s, done=%t", page.Events, page.Done)
	}
}

func TestFeedIsBounded(t *testing.T) {
	f := &feed{changed: make(chan struct{}), feeds: new(atomic.Int64)}
	for sequence := range uint64(1000) {
		f.add(&message{sequence: sequence + 1, size: int64(sequence) * 100})
		if len(f.recent) > recentMessages || f.size > recentBytes {
			t.Fatalf("the feed holds %d messages of %d bytes", len(f.recent), f.size)
		}
	}
}

func TestQuietFeedShrinks(t *testing.T) {
	t.Parallel()
	ctx, run := testkit.Context(t), Run{"dev", "run"}
	log, err := Open(ctx, natstest.Start(t, 1).JetStream(t), Config{Shards: 1, Replicas: 1})
	testkit.Must(t, err)
	live, err := log.NewReader(ctx, run, "")
	testkit.Must(t, err)
	defer live.Close()
	const messages, eventsInEach = 3, 2
	large := contract.Event{Type: "raw", Data: []byte(`{"text":"` + strings.Repeat("x", 50_000) + `"}`)}
	w, err := log.NewWriter(ctx, run, WriterConfig{Epoch: 1})
	testkit.Must(t, err)
	defer w.Close()
	read := 0
	for range messages {
		testkit.Must(t, w.Append(ctx, "", large, large))
		page, err := live.Next(ctx, 10, testkit.Timeout)
		testkit.Must(t, err)
		read += len(page.Events)
	}
	testkit.Equal(t, "events", read, messages*eventsInEach)

	testkit.Eventually(t, "the feed holds no events", func() bool {
		_, err := live.Next(ctx, 10, minTailCheck)
		testkit.Must(t, err)
		live.feed.mu.Lock()
		defer live.feed.mu.Unlock()
		return len(live.feed.recent) == 1 && live.feed.recent[0].events == nil
	})
	for seen := 1; seen < read; seen++ {
		late, err := log.NewReader(ctx, run, contract.EventID(run.tag(), uint64(seen)))
		testkit.Must(t, err)
		page, err := late.Next(ctx, 10, 0)
		late.Close()
		testkit.Must(t, err)
		testkit.Equal(t, "events after the cursor", len(page.Events), read-seen)
	}
}
