package kv

import (
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

// keepLatestOnly makes sure that a replaced revision is gone for good.
//
// A bucket's usual limit of one message for each key does not do that. The server removes such a message in memory
// only, finds it in its files again after a crash, and serves it if the key has since been deleted or has expired. A
// rollup is recorded on disk. So the limit is lifted, and every write rolls its key up.
//
// A crash between a write and its rollup leaves two revisions of a key. So can the buckets of the first release, which
// were created with the limit. This function removes the older revisions.
func (b *Bucket) keepLatestOnly(ctx context.Context) error {
	if err := b.stream.Configure(ctx, liftRevisionLimit); err != nil {
		return err
	}
	// Listing every key is costly, so first compare the counts of messages and keys. Do so several times, because the
	// counts also differ between another process's write and its rollup.
	const attempts = 10
	for range attempts {
		info, err := b.stream.Info(ctx)
		if err != nil || info.State.Msgs == info.State.NumSubjects {
			return err
		}
	}
	info, err := b.stream.Info(ctx, jetstream.WithSubjectFilter(b.prefix+">"))
	if err != nil {
		return err
	}
	for subject, revisions := range info.State.Subjects {
		if revisions == 1 {
			continue
		}
		if err := b.stream.RemoveAllButLast(ctx, subject); err != nil {
			return err
		}
	}
	return nil
}

// liftRevisionLimit removes the limit on a key's messages, and reports whether there was one.
func liftRevisionLimit(config *jetstream.StreamConfig) bool {
	const noLimit = math.MaxInt32 // nats.go does not accept a stream without any limit as a bucket.
	limited := config.MaxMsgsPerSubject != noLimit
	config.MaxMsgsPerSubject = noLimit
	// Without the limit, the server lengthens any TTL that is shorter than that of its expiry markers.
	config.SubjectDeleteMarkerTTL = time.Second
	return limited
}

// expiryGrace is how long the server gets to remove an expired value by itself.
const expiryGrace = time.Second

// dropIfExpired reports whether a value has outlived its TTL, and if so removes it.
// A server that has crashed can hold such a value, and no longer know that it expires.
func (b *Bucket) dropIfExpired(ctx context.Context, message jsio.Message) (bool, error) {
	if message.Expires.IsZero() || time.Since(message.Expires) < expiryGrace {
		return false, nil
	}
	// The server's clock decides, so that a machine whose clock is ahead cannot end a lease early.
	info, err := b.stream.Info(ctx)
	if err != nil || info.TimeStamp.Before(message.Expires) {
		return false, err
	}
	_ = b.stream.Remove(ctx, message.Subject, message.Sequence) // If this fails, the next reader tries again.
	return true, nil
}
