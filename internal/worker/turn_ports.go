package worker

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// maxAnnounced bounds the ports that a turn announces, since a suite of tests may open thousands.
	maxAnnounced = 100
	// maxBaseline bounds the ports that a turn's record holds. A sandbox that has more gets no announcements.
	maxBaseline = 1000
	// patience is how long a turn waits for a look, from when that began. It is long, so that a busy machine loses no announcement.
	patience = 2 * time.Second
)

// portWatch announces the ports that begin to listen during a turn. It never fails the turn. A nil portWatch does nothing.
//
// Its first look runs beside the snapshot before the turn, and its last beside the one after it.
type portWatch struct {
	job    *turnJob
	period time.Duration
	stop   func()

	// baseline has the ports that listened before the turn. It may be read once based is closed, and is nil if the first look failed.
	baseline []int
	based    chan struct{}
	// ending asks for the last look, and done is closed after it.
	ending, done chan struct{}
	// waitUntil is when the turn's patience with the first or the last look ends. It belongs to the job's goroutine.
	waitUntil time.Time

	// The rest belongs to the watch's goroutine. old has the ports that have listened at every look since before the turn.
	old, announced []int
	// unread says that the log may have announcements of an earlier worker's, which are not in announced.
	unread bool
}

// watchPorts returns a watch that runs until it is finished, or nil if the provider cannot list ports.
func watchPorts(ctx context.Context, job *turnJob) *portWatch {
	if job.sandboxes.descriptor.Capabilities.Ports == nil {
		return nil
	}
	w := &portWatch{
		job: job, period: 5 * time.Second, waitUntil: time.Now().Add(patience),
		baseline: job.record.Listening, unread: !job.execution.turn.FirstWorker,
		based: make(chan struct{}), ending: make(chan struct{}), done: make(chan struct{}),
	}
	if job.sandboxes.descriptor.HostBound {
		w.period = 500 * time.Millisecond
	}
	w.stop = wait.Go(ctx, w.run)
	return w
}

// awaitBaseline returns the ports that listened before the turn, or nil if they are not known in time.
func (w *portWatch) awaitBaseline(ctx context.Context) []int {
	if w == nil {
		return nil
	}
	_ = wait.For(ctx, w.based, time.Until(w.waitUntil))
	select {
	case <-w.based:
		return w.baseline
	default:
		return nil
	}
}

// beginLastLook is for a turn that has run to its end.
func (w *portWatch) beginLastLook() {
	if w != nil {
		w.waitUntil = time.Now().Add(patience)
		close(w.ending)
	}
}

// finish waits for the last look, if there is one. Nothing is announced after it has returned. It is safe to repeat.
func (w *portWatch) finish(ctx context.Context) {
	if w == nil {
		return
	}
	select {
	case <-w.ending:
		_ = wait.For(ctx, w.done, time.Until(w.waitUntil))
	default:
	}
	w.stop()
}

func (w *portWatch) run(ctx context.Context) {
	defer close(w.done)
	if w.old = slices.Clone(w.baseline); w.old == nil {
		w.look(ctx)
		if len(w.old) > maxBaseline {
			close(w.based)
			return
		}
		w.baseline = slices.Clone(w.old)
	}
	close(w.based)
	for last := false; !last && wait.For(ctx, w.ending, w.period) == nil; {
		select {
		case <-w.ending:
			last = true
		default:
		}
		w.look(ctx)
	}
}

// look announces what is new. The first look that succeeds only notes what is there.
func (w *portWatch) look(ctx context.Context) {
	found, err := w.job.sandboxes.listeners(ctx, w.job.record.SandboxID)
	switch {
	case err != nil:
	case w.old == nil:
		w.old = make([]int, len(found))
		for i, listener := range found {
			w.old[i] = listener.Port
		}
	default:
		err = w.announce(ctx, w.opened(found))
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Debug().Err(err).Msg("could not look for new ports")
	}
}

// opened brings old up to date, and returns the ports that are shown and are not in it.
func (w *portWatch) opened(found listeners) []int {
	w.old = slices.DeleteFunc(w.old, func(port int) bool { return !found.has(port) })
	for _, listener := range found {
		// An agent's own port must stay unannounced while the agent exits, when the provider can no longer name its program.
		if preset.ServesItself(listener.Program) && !slices.Contains(w.old, listener.Port) {
			w.old = append(w.old, listener.Port)
		}
	}
	return slices.DeleteFunc(found.shown(), func(port int) bool { return slices.Contains(w.old, port) })
}

func (w *portWatch) announce(ctx context.Context, opened []int) error {
	if len(opened) > 0 && w.unread {
		if err := w.readAnnounced(ctx); err != nil {
			return err
		}
	}
	for _, port := range opened {
		if slices.Contains(w.announced, port) || len(w.announced) >= maxAnnounced {
			continue
		}
		if err := w.job.output.interject(ctx, contract.PortOpenedEvent(port)); err != nil {
			return err
		}
		w.announced = append(w.announced, port)
	}
	return nil
}

func (w *portWatch) readAnnounced(ctx context.Context) error {
	w.announced = nil
	err := readEvents(ctx, w.job.db.Log, w.job.output.run, func(event contract.Event) (more bool) {
		if port, ok := event.PortOpened(); ok {
			w.announced = append(w.announced, port)
		}
		return true
	})
	w.unread = err != nil
	return err
}
