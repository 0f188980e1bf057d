package blob

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

const (
	// StreamName is the stream that holds the blobs.
	StreamName = "AGENTMESH_BLOBS"
	// DefaultMaxBytes is the default bound of that stream.
	DefaultMaxBytes = 10 << 30

	subjectPrefix = "agentmesh.blob."
	// pageBytes is the size of the messages that a blob is cut into. It is part of the stored format.
	pageBytes = 256 << 10

	// A writer asks for the stream's size again after this time, or after writing this much.
	measureAfter, measureAfterBytes = time.Second, 32 << 20
)

// JetStream keeps each page of a blob on a subject of its own, so that any range can be read without a consumer.
type JetStream struct {
	stream   jsio.Stream
	space    *jsio.Space
	maxBytes int64

	mu sync.Mutex
	// measured is the stream's size at measuredAt, and written is what this process has added since.
	measured, written int64
	measuredAt        time.Time
}

// OpenJetStream opens the stream, creating it if need be. Put refuses to grow it beyond maxBytes.
//
// The writers keep that bound, and not the stream's own limit, for which a server would set the whole amount aside at once.
func OpenJetStream(ctx context.Context, js jetstream.JetStream, space *jsio.Space, replicas int, maxBytes int64) (*JetStream, error) {
	stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
		Name: StreamName, Description: "The packs of snapshots, sealed", Subjects: []string{subjectPrefix + ">"},
		Replicas: replicas, Discard: jetstream.DiscardNew, AllowDirect: true,
	})
	return &JetStream{stream: stream, space: space, maxBytes: maxBytes}, err
}

func subjectOf(name, page string) string {
	return subjectPrefix + strings.Replace(name, "/", ".", 1) + "." + page
}

// Put implements [Store].
func (s *JetStream) Put(ctx context.Context, name string, data []byte) error {
	err := s.reserve(ctx, int64(len(data)))
	for page := 0; err == nil && len(data) > 0; page++ {
		size := min(len(data), pageBytes)
		err = s.putPage(ctx, subjectOf(name, strconv.Itoa(page)), data[:size])
		data = data[size:]
	}
	if errors.Is(err, jsio.ErrFull) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

func (s *JetStream) putPage(ctx context.Context, subject string, page []byte) error {
	if err := s.space.Check(); err != nil {
		return err
	}
	_, err := s.stream.Append(ctx, &nats.Msg{Subject: subject, Data: page}, 0)
	if errors.Is(err, jsio.ErrConflict) {
		return nil // A name has one writer, so the page was stored and then sent again.
	}
	return err
}

// reserve counts size against the bound. It refuses only on a fresh measurement, because blobs may have been deleted.
func (s *JetStream) reserve(ctx context.Context, size int64) error {
	if s.fits(size) {
		return nil
	}
	info, err := s.stream.Info(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.measured, s.written, s.measuredAt = int64(info.State.Bytes), 0, time.Now()
	if s.measured+size > s.maxBytes {
		return fmt.Errorf("%w: they fill the %d bytes of --blob-max-bytes; raise it, or delete environments or checkpoints",
			ErrFull, s.maxBytes)
	}
	s.written = size
	return nil
}

// fits counts size against the bound, if a recent measurement shows that there is room.
func (s *JetStream) fits(size int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.measuredAt) > measureAfter || s.written > measureAfterBytes || s.measured+s.written+size > s.maxBytes {
		return false
	}
	s.written += size
	return true
}

// Get implements [Store].
func (s *JetStream) Get(ctx context.Context, name string, offset int64, into []byte) error {
	for len(into) > 0 {
		page, err := s.stream.LastSince(ctx, subjectOf(name, strconv.FormatInt(offset/pageBytes, 10)), 0)
		if err != nil && !errors.Is(err, jsio.ErrNoMessage) {
			return err
		}
		start := int(offset % pageBytes)
		if start >= len(page.Data) {
			return ErrMissing
		}
		copied := copy(into, page.Data[start:])
		into, offset = into[copied:], offset+int64(copied)
	}
	return nil
}

// List implements [Store].
func (s *JetStream) List(ctx context.Context, folder string) ([]string, error) {
	prefix := subjectPrefix + folder + "."
	info, err := s.stream.Info(ctx, jetstream.WithSubjectFilter(prefix+">"))
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for subject := range info.State.Subjects {
		file, _, _ := strings.Cut(strings.TrimPrefix(subject, prefix), ".")
		names[folder+"/"+file] = true
	}
	return slices.Sorted(maps.Keys(names)), nil
}

// Delete implements [Store].
func (s *JetStream) Delete(ctx context.Context, name string) error {
	return s.stream.Purge(ctx, subjectOf(name, "*"))
}
