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
	bulkBytes                = 2 << 20
)

// seatsPerTenant is how many operations of one tenant may be in each class at once. A process allows twice as many in all,
// so no tenant can hold up the others with slow sandboxes or huge files.
var seatsPerTenant = [sizes]int64{small: 128, large: 8, huge: 1, bulk: 4}

// room bounds the memory of a process, by the number of operations that may be in each class at once.
// An operation enters the classes in their order as it finds that it needs them, so none can wait for another in a circle.
type room struct {
	all     *classes
	tenants sync.Map
}

type classes [sizes]*semaphore.Weighted

func newClasses(tenants int64) *classes {
	var c classes
	for class, seats := range seatsPerTenant {
		c[class] = semaphore.NewWeighted(tenants * seats)
	}
	return &c
}

func newRoom() *room { return &room{all: newClasses(2)} }

// seat is the classes that one operation is in.
type seat struct {
	tenant, all *classes
	in          [sizes]bool
}

func (r *room) enter(ctx context.Context, tenant string) (*seat, error) {
	own, found := r.tenants.Load(tenant)
	if !found {
		own, _ = r.tenants.LoadOrStore(tenant, newClasses(1))
	}
	s := &seat{tenant: own.(*classes), all: r.all}
	return s, s.need(ctx, small)
}

func (s *seat) need(ctx context.Context, class size) error {
	if s.in[class] {
		return nil
	}
	for later := class + 1; later < sizes; later++ {
		s.leaveClass(later) // Waiting while in a later class could close a circle.
	}
	if err := s.tenant[class].Acquire(ctx, 1); err != nil {
		return err
	}
	if err := s.all[class].Acquire(ctx, 1); err != nil {
		s.tenant[class].Release(1)
		return err
	}
	s.in[class] = true
	return nil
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
		s.all[class].Release(1)
		s.tenant[class].Release(1)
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
