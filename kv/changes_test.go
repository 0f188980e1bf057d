package kv_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

func TestAWriteThatFailedComesBackWhateverIsReplacedMeanwhile(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		ctx := testkit.Context(t)
		bucket, err := kv.OpenBucket(ctx, cluster.JetStream(t), kv.BucketConfig{Name: "young", Replicas: cluster.Replicas()})
		testkit.Must(t, err)
		changes, err := bucket.Changes(ctx, "test", time.Second, "key.*")
		testkit.Must(t, err)

		type handed struct {
			kv.Change
			outcome chan error
		}
		writes := make(chan handed, 8)
		defer wait.Go(ctx, func(ctx context.Context) {
			changes.Serve(ctx, 8, func(ctx context.Context, change kv.Change) error {
				outcome := make(chan error, 1)
				writes <- handed{change, outcome}
				select {
				case err := <-outcome:
					return err
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		})()
		next := func() handed {
			select {
			case write := <-writes:
				return write
			case <-time.After(20 * time.Second):
				t.Fatal("no write was handed out")
				return handed{}
			}
		}
		put := func(key string) handed {
			testkit.Must(t, bucket.Put(ctx, key, []byte("value"), 0))
			return next()
		}

		failing, replaced, replacement := put("key.a"), put("key.b"), put("key.b")
		replaced.outcome <- nil
		replacement.outcome <- nil
		failing.outcome <- errors.New("not now")
		again := next()
		testkit.Equal(t, "the revision that comes back", again.Revision, failing.Revision)
		testkit.Equal(t, "it is marked as repeated", again.Repeated, true)
	})
}
