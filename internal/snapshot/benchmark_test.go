package snapshot

import (
	"context"
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sampletree"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// BenchmarkStore is for profiling. Its NATS server runs in the same process, and syncs and encrypts as in production.
func BenchmarkStore(b *testing.B) {
	w, box := newWorld(b), newSandbox(b)
	w.ctx, w.js = context.Background(), natstest.Start(b, 1).JetStream(b)
	space, err := jsio.WatchSpace(w.js.Conn())
	testkit.Must(b, err)
	blobs, err := blob.Open(w.ctx, blob.Config{}, w.js, space, 1)
	testkit.Must(b, err)
	store, count := w.open(w.js, blobs), 0
	testkit.Must(b, sampletree.Write(box.path("workspace"), sampletree.Files, sampletree.Bytes))
	timeline := store.Of(tenant, "env")
	first := w.take(timeline, box)

	measure := func(name string, take func() int64) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var added int64
			for b.Loop() {
				count++
				added += take()
			}
			b.ReportMetric(float64(added)/float64(b.N), "stored-B/op")
		})
	}
	change := func(timeline Timeline, box *sandbox) int64 {
		box.write("workspace/"+sampletree.Path(count*7919%sampletree.Files), fmt.Sprint(count))
		return w.take(timeline, box).AddedBytes
	}
	measure("scan alone", func() int64 {
		for _, err := range box.ScanFiles(w.ctx, box.files().Instance) {
			if err != nil {
				b.Fatal(err)
			}
		}
		return 0
	})
	measure("no change", func() int64 { return w.take(timeline, box).AddedBytes - first.AddedBytes })
	measure("first", func() int64 { return w.take(store.Of(tenant, fmt.Sprint(count)), box).AddedBytes })
	measure("verify", func() int64 {
		testkit.Must(b, timeline.Check(w.ctx))
		return 0
	})
	measure("template", func() int64 {
		made := store.Of(tenant, fmt.Sprint(count))
		testkit.Must(b, made.Share(w.ctx, timeline, first.ID, false))
		return w.take(made, w.restored(made, first.ID)).AddedBytes
	})
	measure("one change", func() int64 { return change(timeline, box) })
	tiny := newSandbox(b)
	measure("tiny, one change", func() int64 {
		tiny.write("workspace/file", fmt.Sprint(count))
		return w.take(store.Of(tenant, "tiny"), tiny).AddedBytes
	})
	measure("tiny, no change", func() int64 {
		w.take(store.Of(tenant, "tiny"), tiny)
		return 0
	})
}
