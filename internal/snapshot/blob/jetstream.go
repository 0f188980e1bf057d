package blob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

const (
	// StreamName is the stream that holds the blobs.
	StreamName = "AGENTMESH_BLOBS"
	// InJetStream is the location of that stream.
	InJetStream = "JetStream"

	subjectPrefix = "agentmesh.blob."
	// pageBytes is the size of the messages that a blob is cut into. It is part of the stored format.
	pageBytes = 256 << 10
	// pagesInFlight bounds what a process has on its way, so that its leases and logs never queue behind much.
	pagesInFlight = 8
)

// JetStream keeps each page of a blob on a subject of its own, so that any range can be read without a consumer.
type JetStream struct {
	stream jsio.Stream
	space  *jsio.Space
	bound  *bound
	pages  *jsio.Share
	// diskHasRoom may be nil.
	diskHasRoom func() bool
}

// openJetStream opens the stream, creating it if need be.
func openJetStream(ctx context.Context, config Config, js jetstream.JetStream, space *jsio.Space, replicas int) (Store, error) {
	stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
		Name: StreamName, Description: "The packs of snapshots, sealed", Subjects: []string{subjectPrefix + ">"},
		Replicas: replicas, Discard: jetstream.DiscardNew, AllowDirect: true,
	})
	if err != nil {
		return nil, err
	}
	b := &bound{
		limit: cmp.Or(config.MaxBytes, DefaultMaxBytes), allowed: cmp.Or(config.MaxBytes, alwaysFits), lock: semaphore.NewWeighted(1),
		measure: func(ctx context.Context) (int64, error) {
			info, err := stream.Info(ctx)
			if err != nil {
				return 0, err
			}
			return int64(info.State.Bytes), nil
		},
		hasCapacity: func(ctx context.Context, bytes int64) (bool, error) {
			return jsio.HasCapacity(ctx, js, replicas, bytes)
		},
	}
	return &JetStream{stream: stream, space: space, bound: b, pages: jsio.NewShare(pagesInFlight), diskHasRoom: config.DiskHasRoom}, nil
}

// Location implements [Store].
func (*JetStream) Location() string { return InJetStream }

// Close implements [Store].
func (*JetStream) Close() {}

func subjectOf(name, page string) string {
	return subjectPrefix + strings.Replace(name, "/", ".", 1) + "." + page
}

// Put implements [Store].
func (s *JetStream) Put(ctx context.Context, name string, data []byte) error {
	err := s.bound.reserve(ctx, int64(len(data)))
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
	if s.diskHasRoom != nil && !s.diskHasRoom() {
		return fmt.Errorf("%w: the disk of the mesh's store is nearly full; free some of it", ErrFull)
	}
	_, err := s.stream.Append(s.pages.Limit(ctx), &nats.Msg{Subject: subject, Data: page}, 0)
	if errors.Is(err, jsio.ErrConflict) {
		return nil // A name has one writer, so the page was stored and then sent again.
	}
	return err
}

// Get implements [Store].
func (s *JetStream) Get(ctx context.Context, name string, offset int64, into []byte) error {
	for len(into) > 0 {
		page, err := s.stream.Only(s.pages.Limit(ctx), subjectOf(name, strconv.FormatInt(offset/pageBytes, 10)))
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
