package kv_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
)

// expireMarker waits until a key has a deletion marker, and removes that as the server would in time.
func expireMarker(t *testing.T, js jetstream.JetStream, key string) {
	t.Helper()
	ctx := testkit.Context(t)
	stream, err := js.Stream(ctx, "KV_test")
	testkit.Must(t, err)
	testkit.Eventually(t, key+" has a marker", func() bool {
		last, err := stream.GetLastMsgForSubject(ctx, "$KV.test."+key)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return true
		}
		testkit.Must(t, err)
		return len(last.Data) == 0 && stream.Purge(ctx, jetstream.WithPurgeSubject(last.Subject)) == nil
	})
}

func values(t *testing.T, bucket *kv.Bucket) (found []string) {
	t.Helper()
	for entry, err := range bucket.Scan(testkit.Context(t), "key.*", 0) {
		testkit.Must(t, err)
		found = append(found, entry.Key+"="+string(entry.Value))
	}
	return found
}

func TestRemovedKeysStayRemovedThroughACrash(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1)
	f, ctx := open(t, cluster), testkit.Context(t)
	for _, value := range []string{"first", "second"} {
		testkit.Must(t, f.bucket.Put(ctx, "key.kept", []byte(value), 0))
		testkit.Must(t, f.bucket.Put(ctx, "key.deleted", []byte(value), 0))
		testkit.Must(t, f.bucket.Put(ctx, "key.expired", []byte(value), time.Second))
	}
	testkit.Must(t, f.bucket.Delete(ctx, "key.deleted"))
	expireMarker(t, f.js, "key.deleted")
	expireMarker(t, f.js, "key.expired")

	cluster.Crash(t, 0)
	testkit.Equal(t, "the bucket", values(t, open(t, cluster).bucket), []string{"key.kept=second"})
}

// releasedBucket is a bucket as the first release made and wrote it.
func releasedBucket(t *testing.T, cluster *natstest.Cluster) (put func(key, value string, options ...jetstream.PublishOpt)) {
	js, ctx := cluster.JetStream(t), testkit.Context(t)
	_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "test", LimitMarkerTTL: time.Minute})
	testkit.Must(t, err)
	return func(key, value string, options ...jetstream.PublishOpt) {
		_, err := cluster.JetStream(t).PublishMsg(ctx, &nats.Msg{Subject: "$KV.test." + key, Data: []byte(value)}, options...)
		testkit.Must(t, err)
	}
}

func TestValueThatTheServerForgotToExpireIsAbsent(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1)
	put := releasedBucket(t, cluster)
	put("key.kept", "first")
	put("key.presence", "first", jetstream.WithMsgTTL(time.Second))
	expireMarker(t, cluster.JetStream(t), "key.presence")
	cluster.StopNode(t, 0)() // A clean stop notes that no TTL is pending.
	put("key.kept", "second")
	cluster.Crash(t, 0)

	f, ctx := open(t, cluster), testkit.Context(t)
	stream, err := f.js.Stream(ctx, "KV_test")
	testkit.Must(t, err)
	_, err = stream.GetLastMsgForSubject(ctx, "$KV.test.key.presence")
	testkit.Must(t, err) // The server has brought it back.
	testkit.Eventually(t, "only the lasting key is left", func() bool { return len(values(t, f.bucket)) == 1 })
	if _, err = stream.GetLastMsgForSubject(ctx, "$KV.test.key.presence"); !errors.Is(err, jetstream.ErrMsgNotFound) {
		t.Errorf("the expired value is still stored: %v", err)
	}
}

func TestOpeningRemovesRevisionsThatWereNotRolledUp(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1)
	put := releasedBucket(t, cluster)
	put("key.a", "first")
	open(t, cluster)
	put("key.a", "second")
	testkit.Equal(t, "the bucket", values(t, open(t, cluster).bucket), []string{"key.a=second"})
}

// forgetful is a cluster in which every other look at a stream reaches a node that has not heard of it.
type forgetful struct {
	jetstream.JetStream
	looks int
}

func (f *forgetful) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	f.looks++
	if f.looks%2 == 1 {
		return nil, jetstream.ErrStreamNotFound
	}
	return f.JetStream.Stream(ctx, name)
}

func TestNewBucketOpensThoughANodeHasNotHeardOfIt(t *testing.T) {
	t.Parallel()
	js := &forgetful{JetStream: natstest.Start(t, 1).JetStream(t)}
	_, err := kv.OpenBucket(testkit.Context(t), js, kv.BucketConfig{Name: "test", Replicas: 1})
	testkit.Must(t, err)
}

func TestProcessesThatRaceToMakeABucketAllOpenIt(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		processes := []jetstream.JetStream{cluster.JetStream(t), cluster.JetStream(t), cluster.JetStream(t), cluster.JetStream(t)}
		for round := range 5 {
			var racers errgroup.Group
			for _, js := range processes {
				racers.Go(func() error {
					config := kv.BucketConfig{Name: fmt.Sprint("race", round), Replicas: cluster.Replicas()}
					_, err := kv.OpenBucket(testkit.Context(t), js, config)
					return err
				})
			}
			testkit.Must(t, racers.Wait())
		}
	})
}
