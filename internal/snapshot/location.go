package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/kv"
)

// locationKey holds the location of the mesh's blob store, on which all processes must agree.
const locationKey = "location"

// inUseSubject is where the processes that use a blob store answer.
func inUseSubject(location string) string { return "agentmesh.blobs-in-use." + kv.Hash(location) }

// Join checks that this process has the mesh's blob store. Each role that uses snapshots calls it before it serves.
//
// The first process decides on the store. A later one may change it only if no process with the former one is running,
// and the new one has every pack that a snapshot uses. Join can be repeated after contract.Unavailable.
func (s *Store) Join(ctx context.Context) error {
	s.joining.Lock()
	defer s.joining.Unlock()
	if s.inUse != nil {
		return nil
	}
	inUse, err := s.conn.Subscribe(inUseSubject(s.blobs.Location()), func(msg *nats.Msg) {
		_ = msg.Respond(nil) // The asker takes silence for a yes as well.
	})
	if err != nil {
		return err
	}
	if err := s.agree(ctx); err != nil {
		_ = inUse.Unsubscribe() // It fails only on a closed connection.
		return err
	}
	s.inUse = inUse
	return nil
}

// Close releases what the store holds. The connection stays open.
func (s *Store) Close() {
	s.joining.Lock()
	defer s.joining.Unlock()
	if s.inUse != nil {
		_ = s.inUse.Unsubscribe() // It fails only on a closed connection.
	}
	s.blobs.Close()
}

func (s *Store) agree(ctx context.Context) error {
	mine := s.blobs.Location()
	for {
		entry, err := s.bucket.Get(ctx, locationKey)
		if err != nil {
			return err
		}
		agreed := string(entry.Value)
		if agreed == mine {
			return s.tryAgreed(ctx)
		}
		if agreed != "" {
			if err := s.mayLeave(ctx, agreed); err != nil {
				return err
			}
		}
		if err := s.try(ctx); err != nil {
			return err
		}
		if _, err = s.bucket.Swap(ctx, locationKey, []byte(mine), entry.Revision, 0); !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
}

// tryAgreed refuses wrong credentials. It lets a process start while the store is away or full, which only delays snapshots.
func (s *Store) tryAgreed(ctx context.Context) error {
	err := s.try(ctx)
	if errors.Is(err, ErrFull) || contract.CodeOf(err) == contract.Unavailable {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("starting, although no snapshot can be stored now")
		return nil
	}
	return err
}

// try makes each kind of call once, so that a missing permission shows at the start and not at the first restore.
func (s *Store) try(ctx context.Context) error {
	if s.blobs.Location() == blob.InJetStream {
		return nil
	}
	const folder = "trial"
	name, written := folder+"/"+randomText(16), []byte("agentmesh")
	if err := s.blobs.Put(ctx, name, written); err != nil {
		return err
	}
	read := make([]byte, len(written)-1)
	names, err := s.blobs.List(ctx, folder)
	if err := errors.Join(err, s.blobs.Get(ctx, name, 1, read), s.blobs.Delete(ctx, name)); err != nil {
		return err
	}
	if !slices.Contains(names, name) || !bytes.Equal(read, written[1:]) {
		return fmt.Errorf("the blob store %s does not show what has just been written to it, which snapshots need", s.blobs.Location())
	}
	return nil
}

// mayLeave returns nil if the mesh may change from its agreed blob store to that of this process.
func (s *Store) mayLeave(ctx context.Context, agreed string) error {
	askCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := s.conn.RequestWithContext(askCtx, inUseSubject(agreed), nil); !errors.Is(err, nats.ErrNoResponders) {
		return s.disagreement(agreed, "stop every coordinator and worker first")
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(4 * parallelCalls)
	for row, err := range s.records.Scan(groupCtx, "timeline.*") {
		group.Go(func() error {
			if err != nil {
				return err
			}
			return s.hasPacks(groupCtx, row.Value.roots())
		})
	}
	err := group.Wait()
	if errors.Is(err, ErrDamaged) {
		return s.disagreement(agreed, "first copy every object to the new bucket, or destroy every environment and checkpoint")
	}
	return err
}

// hasPacks returns ErrDamaged unless the blob store has the last byte of every pack that some manifests use.
func (s *Store) hasPacks(ctx context.Context, roots []ref) error {
	packs, err := vault{blobs: s.blobs, keyring: s.keyring}.packsOf(ctx, roots)
	if err != nil {
		return err
	}
	for pack, size := range packs {
		err := s.blobs.Get(ctx, pack, size-1, make([]byte, 1))
		if errors.Is(err, blob.ErrMissing) {
			return ErrDamaged
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) disagreement(agreed, toChange string) error {
	remedy := "give it --blob-url '" + agreed + "'"
	if agreed == blob.InJetStream {
		remedy = "start it without --blob-url"
	}
	return fmt.Errorf("this mesh keeps its snapshots in %s, but this program would use %s; %s; to change the store, %s",
		agreed, s.blobs.Location(), remedy, toChange)
}

// requireAgreed stops a process that was cut off while the mesh changed its blob store.
func (s *Store) requireAgreed(ctx context.Context) error {
	entry, err := s.bucket.Get(ctx, locationKey)
	if agreed := string(entry.Value); agreed != "" && agreed != s.blobs.Location() {
		return s.disagreement(agreed, "restart it")
	}
	return err
}
