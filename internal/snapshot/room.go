package snapshot

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/providers"
)

// size is a class of the memory that a Take or a Restore needs.
type size int

const (
	// small is what every one needs: up to manyEntries entries, and up to bulkBytes of content.
	small size = iota
	// large is for up to hugeEntries entries, and huge is for more.
	large
	huge
	// bulk is for the buffers that move more than bulkBytes.
	bulk
	sizes

	manyEntries, hugeEntries = 2_000, 100_000
	bulkBytes                = 1 << 20
)

// room bounds the memory of a process, by the number of operations that may be in each class at once.
// An operation enters the classes in their order as it finds that it needs them, so none can wait for another in a circle.
// Small ones never wait for large ones to finish, unless those are so many that they fill the first class as well.
type room [sizes]*semaphore.Weighted

func newRoom() *room {
	return &room{
		small: semaphore.NewWeighted(128), large: semaphore.NewWeighted(8), huge: semaphore.NewWeighted(1), bulk: semaphore.NewWeighted(4),
	}
}

// seat is the classes that one operation is in.
type seat struct {
	room *room
	in   [sizes]bool
}

func (r *room) enter(ctx context.Context) (*seat, error) {
	s := &seat{room: r}
	return s, s.need(ctx, small)
}

func (s *seat) need(ctx context.Context, class size) error {
	if s.in[class] {
		return nil
	}
	for later := class + 1; later < sizes; later++ {
		s.leaveClass(later) // Waiting while in a later class could close a circle.
	}
	err := s.room[class].Acquire(ctx, 1)
	s.in[class] = err == nil
	return err
}

// needEntries enters the classes for a number of entries.
func (s *seat) needEntries(ctx context.Context, count int) error {
	if count <= manyEntries {
		return nil
	}
	if err := s.need(ctx, large); err != nil || count <= hugeEntries {
		return err
	}
	return s.need(ctx, huge)
}

func (s *seat) leaveClass(class size) {
	if s.in[class] {
		s.in[class] = false
		s.room[class].Release(1)
	}
}

func (s *seat) leave() {
	for class := range sizes {
		s.leaveClass(class)
	}
}

// turns lets the Takes of one instance in this process go one at a time. Only one of them could commit, and the next
// finds most of its work done. Correctness does not depend on it.
type turns struct{ running sync.Map }

type turnKey struct {
	timeline string
	instance providers.Instance
}

func (t *turns) await(ctx context.Context, key turnKey) (done func(), _ error) {
	mine := make(chan struct{})
	for {
		other, taken := t.running.LoadOrStore(key, mine)
		if !taken {
			return func() {
				t.running.Delete(key)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
