// Package objects keeps large, sealed byte streams in JetStream object stores.
//
// It writes the store's own layout, so the nats CLI lists and backs up what is
// there. It does not use nats.go's client for that, which publishes chunks
// without waiting for them, cannot resend one safely, and reads through a consumer.
package objects

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

const chunkBytes = 512 << 10

// Store is one bucket, which is created by the first write.
type Store struct {
	js      jetstream.JetStream
	space   *jsio.Space
	keyring *kv.Keyring
	config  jetstream.ObjectStoreConfig
	stream  jsio.Stream
	exists  atomic.Bool
}

// New returns the store of one bucket. It does no I/O.
func New(js jetstream.JetStream, space *jsio.Space, keyring *kv.Keyring, config jetstream.ObjectStoreConfig) *Store {
	return &Store{js: js, space: space, keyring: keyring, config: config, stream: jsio.Bind(js, "OBJ_"+config.Bucket)}
}

func (s *Store) chunks(owner, version string) string {
	return "$O." + s.config.Bucket + ".C." + owner + "." + version
}

func (s *Store) meta(owner string) string {
	return "$O." + s.config.Bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(owner))
}

// sealKey binds a sealed chunk to its object and its offset, so that it opens nowhere else.
func sealKey(subject string, offset int64) string {
	return subject + "@" + strconv.FormatInt(offset, 10)
}

func (s *Store) ensure(ctx context.Context) error {
	if s.exists.Load() {
		return nil
	}
	err := jsio.Setup(ctx, func(ctx context.Context) error {
		_, err := s.js.ObjectStore(ctx, s.config.Bucket)
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			_, err = s.js.CreateObjectStore(ctx, s.config)
		}
		return err
	})
	s.exists.Store(err == nil)
	return err
}

// ErrTooLarge means that a stream went past the limit of its Put.
var ErrTooLarge = errors.New("the object is larger than its limit")

// Put stores a stream of up to limit bytes, with one chunk in memory. If it fails, it removes what it wrote.
// It fails with [jsio.ErrFull] as soon as the store is short of room.
func (s *Store) Put(ctx context.Context, owner string, content io.Reader, limit int64) (ref model.Object, err error) {
	ref = model.Object{Owner: owner, Version: rand.Text()[:12]}
	if err := s.space.Check(); err != nil {
		return ref, err
	}
	if err := s.ensure(ctx); err != nil {
		return ref, err
	}
	if err = s.write(ctx, &ref, content, limit); err != nil {
		_ = s.Drop(context.WithoutCancel(ctx), ref) // If this fails, the chunks are removed when their owner is.
	}
	return ref, err
}

func (s *Store) write(ctx context.Context, ref *model.Object, content io.Reader, limit int64) error {
	subject, buffer := s.chunks(ref.Owner, ref.Version), make([]byte, chunkBytes)
	info := jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: ref.Owner}, Bucket: s.config.Bucket, NUID: ref.Owner + "." + ref.Version,
	}
	for last, ended := uint64(0), false; !ended; {
		size, err := fill(content, buffer)
		ended = err == io.EOF //nolint:errorlint // A reader's true end is never wrapped, but a broken connection's EOF is.
		if err != nil && !ended {
			return err
		}
		if size == 0 {
			break
		}
		if ref.Bytes+int64(size) > limit {
			return ErrTooLarge
		}
		if err := s.space.Check(); err != nil {
			return err
		}
		sealed := s.keyring.Seal(sealKey(subject, ref.Bytes), buffer[:size])
		if last, err = s.append(ctx, subject, sealed, last); err != nil {
			return err
		}
		ref.Bytes += int64(size)
		info.Size += uint64(len(sealed))
		info.Chunks++
	}
	described, _ := json.Marshal(info)
	replace := nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}
	return s.stream.Publish(ctx, &nats.Msg{Subject: s.meta(ref.Owner), Data: described, Header: replace})
}

// fill reads until the buffer is full. Unlike io.ReadFull it returns the reader's own error, so that the end of
// the content can be told from a reader that fails with io.ErrUnexpectedEOF.
func fill(r io.Reader, buffer []byte) (size int, err error) {
	for size < len(buffer) && err == nil {
		var n int
		n, err = r.Read(buffer[size:])
		size += n
	}
	return size, err
}

func (s *Store) append(ctx context.Context, subject string, sealed []byte, last uint64) (uint64, error) {
	sequence, err := s.stream.Append(ctx, &nats.Msg{Subject: subject, Data: sealed}, last)
	if !errors.Is(err, jsio.ErrConflict) {
		return sequence, err
	}
	// Nobody else writes to this subject. So either this chunk was stored and then sent again, or the object was deleted.
	stored, err := s.stream.Last(ctx, subject)
	if errors.Is(err, jsio.ErrNoMessage) || (err == nil && !bytes.Equal(stored.Data, sealed)) {
		err = errMissing
	}
	return stored.Sequence, err
}

var errMissing = contract.Errorf(contract.Gone, "the stored data has been deleted")

// Open returns an object's bytes. An object that is missing, in part or whole, reads as contract.Gone.
func (s *Store) Open(ctx context.Context, ref model.Object) io.Reader {
	return &reader{ctx: ctx, store: s, subject: s.chunks(ref.Owner, ref.Version), size: ref.Bytes, next: 1}
}

type reader struct {
	ctx          context.Context
	store        *Store
	subject      string
	offset, size int64
	next         uint64
	unread       []byte
}

func (r *reader) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.offset == r.size {
			return 0, io.EOF
		}
		batch, err := r.store.stream.Batch(r.ctx, r.subject, r.next, 1)
		if err != nil {
			return 0, err
		}
		if len(batch) == 0 {
			return 0, errMissing
		}
		if r.unread, err = r.store.keyring.Open(sealKey(r.subject, r.offset), batch[0].Data); err != nil {
			return 0, errMissing // It is not the chunk that belongs here.
		}
		r.offset, r.next = r.offset+int64(len(r.unread)), batch[0].Sequence+1
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// Drop removes one version.
func (s *Store) Drop(ctx context.Context, ref model.Object) error {
	return s.purge(ctx, s.chunks(ref.Owner, ref.Version))
}

// purge keeps trying while the store is full, since what it removes may be the reason.
// A stream that has met a full disk refuses even that until its server has restarted.
func (s *Store) purge(ctx context.Context, subject string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		if err := s.stream.Purge(ctx, subject); !errors.Is(err, jsio.ErrFull) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// Delete removes all that was written for an owner, complete or not.
func (s *Store) Delete(ctx context.Context, owner string) error {
	err := s.purge(ctx, s.meta(owner))
	if err == nil {
		err = s.purge(ctx, s.chunks(owner, "*"))
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}
