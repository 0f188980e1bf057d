// Package kv stores the mesh's records in JetStream key-value buckets. It provides claims by compare-and-swap, sealed
// values, and leases.
//
// The bucket's leader answers reads, so a caller always sees its own writes. The exceptions are scans and
// [Table.GetSince], which a replica may answer.
package kv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

var (
	// ErrNotFound means that the key has no value.
	ErrNotFound = errors.New("no such key")
	// ErrConflict means that the key changed since it was read.
	ErrConflict = jsio.ErrConflict
)

const (
	operationHeader = "KV-Operation"
	// markerTTL is how long a deleted key leaves a marker.
	markerTTL = time.Minute
)

// Entry is a key's value at one revision.
type Entry struct {
	Key string
	// Value is nil if the key is absent.
	Value []byte
	// Revision is what a write must expect. An absent key can have one too,
	// while its deletion marker lasts.
	Revision uint64
}

// Bucket is a key-value bucket that keeps one revision of each key.
type Bucket struct {
	stream  jsio.Stream
	prefix  string
	changes *nats.Subscription

	mu       sync.Mutex
	watchers map[string]map[*watcher]struct{}
}

// BucketConfig describes a bucket, for the first process that opens it.
type BucketConfig struct {
	Name        string
	Description string
	Replicas    int
	// Watchable makes the bucket announce its changes, for [Table.Await].
	Watchable bool
}

// OpenBucket opens a bucket, creating it if need be.
func OpenBucket(ctx context.Context, js jetstream.JetStream, config BucketConfig) (*Bucket, error) {
	b := &Bucket{
		stream:   jsio.Bind(js, "KV_"+config.Name),
		prefix:   "$KV." + config.Name + ".",
		watchers: map[string]map[*watcher]struct{}{},
	}
	changed := "agentmesh.changed." + config.Name + "."
	// This is the stream that nats.go would create for a bucket. It is created here because that call cannot set what
	// liftRevisionLimit sets.
	stream := jetstream.StreamConfig{
		Name: b.stream.Name(), Description: config.Description, Subjects: []string{b.prefix + ">"}, Replicas: config.Replicas,
		Discard: jetstream.DiscardNew, DenyDelete: true, AllowRollup: true, AllowDirect: true, AllowMsgTTL: true,
	}
	liftRevisionLimit(&stream)
	if config.Watchable {
		stream.RePublish = &jetstream.RePublish{Source: b.prefix + ">", Destination: changed + ">", HeadersOnly: true}
	}
	if _, err := jsio.Ensure(ctx, js, stream); err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", config.Name, err)
	}
	if err := b.keepLatestOnly(ctx); err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", config.Name, err)
	}
	if !config.Watchable {
		return b, nil
	}
	// One subscription serves every watcher: a KV watch would cost a consumer each.
	changes, err := js.Conn().Subscribe(changed+">", func(msg *nats.Msg) {
		revision, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
		b.notify(strings.TrimPrefix(msg.Subject, changed), revision)
	})
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", config.Name, err)
	}
	b.changes = changes
	return b, nil
}

// Close stops listening for changes.
func (b *Bucket) Close() {
	if b.changes != nil {
		_ = b.changes.Unsubscribe() // It fails only on a closed connection.
	}
}

// Get returns a key's entry, with a nil Value if the key is absent.
func (b *Bucket) Get(ctx context.Context, key string) (Entry, error) { return b.getSince(ctx, key, 0) }

// getSince returns a revision that is no older than the given one or, for 0, the latest.
func (b *Bucket) getSince(ctx context.Context, key string, revision uint64) (_ Entry, err error) {
	var message jsio.Message
	if revision == 0 {
		message, err = b.stream.Last(ctx, b.prefix+key)
	} else {
		message, err = b.stream.LastSince(ctx, b.prefix+key, revision)
	}
	if errors.Is(err, jsio.ErrNoMessage) {
		return Entry{Key: key}, nil
	}
	if err != nil {
		return Entry{}, err
	}
	return b.entry(ctx, message)
}

func (b *Bucket) entry(ctx context.Context, message jsio.Message) (Entry, error) {
	entry := Entry{Key: strings.TrimPrefix(message.Subject, b.prefix), Revision: message.Sequence}
	if len(message.Data) == 0 { // Deletion and expiry markers have no data.
		return entry, nil
	}
	expired, err := b.dropIfExpired(ctx, message)
	if err == nil && !expired {
		entry.Value = message.Data
	}
	return entry, err
}

// Scan yields the present keys that match a wildcard, in the order of their
// last writes, after a revision. A value may be one that was just replaced.
func (b *Bucket) Scan(ctx context.Context, filter string, after uint64) iter.Seq2[Entry, error] {
	return b.present(ctx, b.stream.Scan(ctx, b.prefix+filter, after+1))
}

// Browse is Scan for a caller that will stop after about a hundred keys. Its cost does not grow with the number of keys
// that remain.
func (b *Bucket) Browse(ctx context.Context, filter string, after uint64) iter.Seq2[Entry, error] {
	return b.present(ctx, b.stream.Browse(ctx, b.prefix+filter, after+1))
}

// BrowseBackward yields the keys that Browse would, latest first, before a revision. With 0 it begins at the latest write.
func (b *Bucket) BrowseBackward(ctx context.Context, filter string, before uint64) iter.Seq2[Entry, error] {
	return b.present(ctx, b.stream.Backward(ctx, b.prefix+filter, before))
}

func (b *Bucket) present(ctx context.Context, messages iter.Seq2[jsio.Message, error]) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for message, err := range messages {
			var entry Entry
			if err == nil {
				entry, err = b.entry(ctx, message)
			}
			if (err != nil || entry.Value != nil) && !yield(entry, err) {
				return
			}
		}
	}
}

// Put sets a key unconditionally. A ttl other than 0 removes it after that long.
func (b *Bucket) Put(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return b.stream.Publish(ctx, b.message(key, value, ttl))
}

// Swap sets a key if it still has the given revision, and returns the new one.
// A nil value deletes the key.
func (b *Bucket) Swap(ctx context.Context, key string, value []byte, revision uint64, ttl time.Duration) (uint64, error) {
	revision, err := b.stream.Append(ctx, b.message(key, value, ttl), revision)
	if !errors.Is(err, ErrConflict) {
		return revision, err
	}
	// The conflict may be with this very write, if it was stored and then resent because its acknowledgement was lost.
	current, err := b.Get(ctx, key)
	if err == nil && !bytes.Equal(current.Value, value) {
		return 0, ErrConflict
	}
	return current.Revision, err
}

// Insert sets a key unless it has a value or a deletion marker. In that case it does nothing, and returns nil.
func (b *Bucket) Insert(ctx context.Context, key string, value []byte) error {
	if _, err := b.stream.Append(ctx, b.message(key, value, 0), 0); !errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}

// Delete removes a key unconditionally.
func (b *Bucket) Delete(ctx context.Context, key string) error { return b.Put(ctx, key, nil, 0) }

// Purge removes every key that matches a wildcard, and leaves no markers.
func (b *Bucket) Purge(ctx context.Context, filter string) error {
	return b.stream.Purge(ctx, b.prefix+filter)
}

func (b *Bucket) message(key string, value []byte, ttl time.Duration) *nats.Msg {
	msg := nats.NewMsg(b.prefix + key)
	msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject) // See keepLatestOnly.
	msg.Data = value
	if value == nil {
		msg.Header.Set(operationHeader, "PURGE")
		ttl = markerTTL
	}
	if ttl > 0 {
		// The server counts whole seconds.
		msg.Header.Set(jetstream.MsgTTLHeader, (ttl + time.Second - 1).Truncate(time.Second).String())
	}
	return msg
}
