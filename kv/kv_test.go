package kv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
)

const deploymentKey = "0123456789abcdef0123456789abcdef"

type record struct {
	Owner string `json:"owner"`
	Count int    `json:"count"`
}

type fixture struct {
	js      *natstest.LossyAcks
	bucket  *kv.Bucket
	keyring *kv.Keyring
	table   kv.Table[record]
}

func open(t *testing.T, cluster *natstest.Cluster) (f fixture) {
	var err error
	f.js = &natstest.LossyAcks{JetStream: cluster.JetStream(t)}
	f.bucket, err = kv.OpenBucket(testkit.Context(t), f.js, kv.BucketConfig{Name: "test", Replicas: cluster.Replicas(), Watchable: true})
	testkit.Must(t, err)
	f.keyring, err = kv.OpenKeyring(testkit.Context(t), f.bucket, deploymentKey)
	testkit.Must(t, err)
	f.table = kv.NewTable[record](f.bucket, f.keyring)
	return f
}

func increment(r *record, _ bool) error {
	r.Count++
	return nil
}

func TestTable(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		processes := []fixture{open(t, cluster), open(t, cluster), open(t, cluster)}
		f := processes[0]

		t.Run("a claim has one winner, whom every loser sees", func(t *testing.T) {
			ctx := testkit.Context(t)
			for round := range 20 {
				owners := make([]string, 16)
				var racers sync.WaitGroup
				for i := range owners {
					racers.Go(func() {
						row, err := processes[i%3].table.Upsert(ctx, fmt.Sprint("claim.", round), func(r *record, exists bool) error {
							if exists {
								return kv.ErrUnchanged
							}
							r.Owner = fmt.Sprint("racer", i)
							return nil
						})
						owners[i] = fmt.Sprint(row.Value.Owner, err)
					})
				}
				racers.Wait()
				for _, owner := range owners {
					if owner != owners[0] || !strings.HasSuffix(owner, "<nil>") {
						t.Fatalf("the racers disagree: %v", owners)
					}
				}
			}
		})

		t.Run("no update is lost, and each is read back at once", func(t *testing.T) {
			ctx := testkit.Context(t)
			var writers sync.WaitGroup
			for _, process := range processes {
				writers.Go(func() {
					for range 30 {
						written, writeErr := process.table.Upsert(ctx, "counter", increment)
						read, readErr := process.table.Get(ctx, "counter")
						if err := errors.Join(writeErr, readErr); err != nil || read.Revision < written.Revision {
							t.Errorf("wrote revision %d, read %d: %v", written.Revision, read.Revision, err)
						}
					}
				})
			}
			writers.Wait()
			row, err := f.table.Get(ctx, "counter")
			testkit.Must(t, err)
			testkit.Equal(t, "count", row.Value.Count, 90)
		})

		t.Run("a write whose acknowledgement is lost counts once", func(t *testing.T) {
			f.js.Lose.Store(1)
			row, err := f.table.Upsert(testkit.Context(t), "unacknowledged", increment)
			testkit.Must(t, err)
			testkit.Equal(t, "acknowledgements left to lose", f.js.Lose.Load(), 0)
			testkit.Equal(t, "count", row.Value.Count, 1)
		})

		t.Run("a key can be claimed again after deletion or expiry", func(t *testing.T) {
			ctx := testkit.Context(t)
			testkit.Must(t, f.table.Put(ctx, "again.deleted", record{Count: 7}))
			testkit.Must(t, f.table.Expiring(time.Second).Put(ctx, "again.expired", record{Count: 7}))
			_, err := f.table.Update(ctx, "again.deleted", func(*record) error { return kv.ErrDelete })
			testkit.Must(t, err)
			for _, key := range []string{"again.deleted", "again.expired"} {
				testkit.Eventually(t, key+" is gone", func() bool {
					_, err := f.table.Get(ctx, key)
					return errors.Is(err, kv.ErrNotFound)
				})
				row, err := f.table.Upsert(ctx, key, increment)
				testkit.Must(t, err)
				testkit.Equal(t, key, row.Value.Count, 1)
			}
		})

		t.Run("a scan sees the write just before it", func(t *testing.T) {
			ctx := testkit.Context(t)
			for n := 1; n <= 30; n++ {
				testkit.Must(t, f.table.Put(ctx, fmt.Sprint("scan.", n), record{Count: n}))
				seen := 0
				for row, err := range processes[1].table.Scan(ctx, "scan.*") {
					testkit.Must(t, err)
					seen++
					testkit.Equal(t, "order", row.Value.Count, seen)
				}
				testkit.Equal(t, "rows", seen, n)
			}
		})

		t.Run("browsing gives every key once, also where it turns to batches", func(t *testing.T) {
			ctx := testkit.Context(t)
			var written []string
			for n := range 140 {
				written = append(written, fmt.Sprint("browse.", n))
				testkit.Must(t, f.bucket.Put(ctx, fmt.Sprint("between.", n), []byte("1"), 0))
				testkit.Must(t, f.bucket.Put(ctx, written[n], []byte("1"), 0))
				if n < 125 {
					continue
				}
				var seen []string
				for entry, err := range processes[1].bucket.Browse(ctx, "browse.*", 0) {
					testkit.Must(t, err)
					seen = append(seen, entry.Key)
				}
				testkit.Equal(t, "keys", fmt.Sprint(seen), fmt.Sprint(written))
			}
		})

		t.Run("a waiter sees another process's change", func(t *testing.T) {
			ctx := testkit.Context(t)
			testkit.Must(t, f.table.Put(ctx, "awaited", record{}))
			row, err := f.table.Await(ctx, "awaited", func(r record) bool {
				if r.Owner == "" {
					testkit.Must(t, processes[1].table.Put(ctx, "awaited", record{Owner: "other"}))
				}
				return r.Owner != ""
			})
			testkit.Must(t, err)
			testkit.Equal(t, "owner", row.Value.Owner, "other")
		})
	})
}

func TestSealing(t *testing.T) {
	t.Parallel()
	f, ctx := open(t, natstest.Start(t, 1)), testkit.Context(t)
	testkit.Must(t, f.table.Put(ctx, "a", record{Owner: "planted-secret"}))
	entry, err := f.bucket.Get(ctx, "a")
	testkit.Must(t, err)
	if bytes.Contains(entry.Value, []byte("planted")) {
		t.Error("the value is stored in the clear")
	}

	testkit.Must(t, f.bucket.Put(ctx, "b", entry.Value, 0))
	if _, err := f.table.Get(ctx, "b"); err == nil {
		t.Error("a value opened under another key")
	}
	testkit.Must(t, f.bucket.Put(ctx, "a", append([]byte{2}, entry.Value[1:]...), 0))
	if _, err := f.table.Get(ctx, "a"); !errors.Is(err, kv.ErrNewerFormat) {
		t.Errorf("a later format gave %v", err)
	}
	if _, err := kv.OpenKeyring(ctx, f.bucket, strings.ToUpper(deploymentKey)); !errors.Is(err, kv.ErrWrongKey) {
		t.Errorf("another deployment key gave %v", err)
	}
	if other := open(t, natstest.Start(t, 1)); other.keyring.Digest("x") == f.keyring.Digest("x") {
		t.Error("two installations with one deployment key have the same digests")
	}
}

// Stored keys depend on this value, so it must never change.
func TestHashIsStable(t *testing.T) {
	testkit.Equal(t, "hash", kv.Hash("dev", "environment", "demo"), "3sg2biwisbfxc2vsxz77myij")
	if kv.Hash("ab", "c") == kv.Hash("a", "bc") {
		t.Error("the parts run together")
	}
}

func TestLeasePassesOnOnlyFromTheDead(t *testing.T) {
	living := map[string]bool{"a": true}
	alive := func(_ context.Context, worker string) (bool, error) { return living[worker], nil }
	var lease kv.Lease
	testkit.Must(t, lease.Acquire(t.Context(), "a", alive))
	if err := lease.Acquire(t.Context(), "b", alive); !errors.Is(err, kv.ErrHeld) {
		t.Fatalf("got %v, want ErrHeld", err)
	}
	living["a"] = false
	testkit.Must(t, lease.Acquire(t.Context(), "b", alive))
	testkit.Equal(t, "lease", lease, kv.Lease{Holder: "b", Epoch: 2})
}
