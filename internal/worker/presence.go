package worker

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	lockSuffix = ".alive"
	// farewellTimeout bounds what a stopping worker still tells JetStream.
	farewellTimeout = 2 * time.Second
)

// join announces the worker and keeps it present. The returned function frees all its leases.
func (w *Worker) join(ctx context.Context) (leave func(), err error) {
	unlock, err := w.lock()
	if err != nil {
		return nil, err
	}
	if err := jsio.Await(ctx, func() error { return w.announce(ctx) }); err != nil {
		unlock()
		return nil, err
	}
	// It stays present while it drains.
	stop := wait.Every(context.WithoutCancel(ctx), w.config.Lease/3, func(ctx context.Context) {
		if err := w.renew(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not renew this worker's leases")
		}
	})
	return func() {
		stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
		defer cancel()
		_ = w.store.RemoveWorker(ctx, w.id) // If this fails, the leases run out.
		unlock()
	}, nil
}

// announce is safe to repeat.
func (w *Worker) announce(ctx context.Context) error {
	if err := w.removeDeadNeighbours(ctx); err != nil {
		return err
	}
	if err := w.store.Upgrade(ctx); err != nil {
		return err
	}
	if err := w.store.AnnounceProvider(ctx, w.descriptor); err != nil {
		return err
	}
	return w.renew(ctx)
}

func (w *Worker) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.config.Lease)
	defer cancel()
	err := w.store.RenewWorker(ctx, w.id, w.route.Provider, w.config.Lease)
	w.present.Store(err == nil)
	if err == nil && w.route.Host != "" {
		err = w.store.RenewHost(ctx, w.route, w.config.Lease)
	}
	if err != nil {
		return err
	}
	return w.removeDeadNeighbours(ctx)
}

// lock holds a file in the shared directory for as long as this process lives.
func (w *Worker) lock() (unlock func(), err error) {
	if w.config.Dir == "" {
		return func() {}, nil
	}
	if err := os.MkdirAll(w.config.Dir, 0o700); err != nil {
		return nil, err
	}
	// It gets its name only once locked, so that no neighbour sees it free.
	file, err := flock.Acquire(filepath.Join(w.config.Dir, w.id))
	if err != nil {
		return nil, err
	}
	if err := os.Rename(file.Name(), file.Name()+lockSuffix); err != nil {
		file.Close()
		return nil, err
	}
	return func() { file.Close() }, nil
}

// removeDeadNeighbours ends the leases of workers whose lock is free.
func (w *Worker) removeDeadNeighbours(ctx context.Context) error {
	if w.config.Dir == "" {
		return nil
	}
	entries, err := os.ReadDir(w.config.Dir)
	for _, entry := range entries {
		id, isLock := strings.CutSuffix(entry.Name(), lockSuffix)
		if !isLock {
			continue // Even testing it could keep a starting neighbour from locking it.
		}
		path := filepath.Join(w.config.Dir, entry.Name())
		if held, err := flock.Held(path); held || err != nil {
			continue
		}
		if err := w.store.RemoveWorker(ctx, id); err != nil {
			return err
		}
		_ = os.Remove(path) // Another neighbour may have been quicker.
	}
	return err
}
