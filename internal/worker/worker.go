// Package worker does the jobs of one provider. Everything that providers have
// in common is written here, once: tokens, retries, readiness, leases and clean-up.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// Config holds a worker's settings.
type Config struct {
	// Dir, if set, is a directory in which workers on one machine prove to each
	// other that they are alive. A dead one's jobs then move without waiting for its lease.
	Dir string
	// Slots is how many turns run at once.
	Slots int
	// Concurrency is how many sandboxes are created or destroyed at once. The rest stay queued.
	Concurrency int
	// SweepInterval is how often one of a provider's workers looks for orphans, extras and dead sandboxes.
	SweepInterval time.Duration
	// Lease is how long a silent worker keeps its jobs. Below the time that a
	// JetStream election takes, jobs change hands needlessly.
	Lease time.Duration
	// ReadyTimeout is how long a sandbox may take to be made and pass its probe.
	ReadyTimeout time.Duration
	// MaxLogBytes is the size at which a turn fails.
	MaxLogBytes int64
	// InteractionTimeout is how long an agent waits for an answer, before it is told no.
	InteractionTimeout time.Duration
	// GiveUpAfter is how long a job may keep failing.
	GiveUpAfter time.Duration
	// DrainTimeout is how long a worker that is stopping goes on with creates, destroys, calls, and turns that cannot be reattached.
	DrainTimeout time.Duration
	// Agents are the operator's own ACP agents, as NAME=COMMAND. All workers of a provider should have the same.
	Agents []string
}

// DefaultConfig returns the documented defaults.
func DefaultConfig() Config {
	return Config{
		Slots: 128, Concurrency: 64, Lease: 15 * time.Second, ReadyTimeout: 2 * time.Minute, SweepInterval: time.Minute,
		MaxLogBytes: 1 << 30, InteractionTimeout: 10 * time.Minute, GiveUpAfter: 15 * time.Minute,
	}
}

const (
	// providerTimeout bounds a provider call that has no deadline of its own.
	providerTimeout = 30 * time.Second
)

// errNothingToDo ends a job whose record needs no worker.
var errNothingToDo = errors.New("nothing to do")

// Worker is one worker.
type Worker struct {
	id       string
	config   Config
	store    *state.Store
	provider providers.Provider
	// descriptor includes what the mesh adds to the provider.
	descriptor providers.Descriptor
	// route has a host only for a host-bound provider.
	route    state.Route
	backends catalog.Backends
	methods  map[string]method
	// installation marks this mesh's sandboxes at the provider.
	installation string
	// A limit on sandboxes must not hold back the destroys that would lift it, so creates are throttled apart.
	creates, calls throttle

	// serving ends when the worker is told to stop.
	serving context.Context
	// present says that the last renewal of the worker's presence succeeded.
	present atomic.Bool
	// active holds the ids of the records being worked on.
	active sync.Map
}

// Run serves until ctx ends. It calls ready once the worker takes jobs. Turns
// that are running when it returns go on in their sandboxes, for the next worker.
func Run(ctx context.Context, store *state.Store, provider providers.Provider, config Config, ready func()) error {
	w, err := newWorker(store, provider, config)
	if err != nil {
		return err
	}
	ctx = zerolog.Ctx(ctx).With().Str("worker", w.id).Str("provider", w.route.Provider).Logger().WithContext(ctx)
	ctx = redact.With(ctx, providers.CredentialsOf(provider)...)
	w.serving = ctx
	var lanes []*lane
	if err := jsio.Await(ctx, func() (err error) { lanes, err = w.openLanes(ctx); return err }); err != nil {
		return err
	}
	leave, err := w.join(ctx)
	if err != nil {
		return err
	}
	defer leave()
	stopCalls, err := w.serveCalls(ctx)
	if err != nil {
		return err
	}
	defer stopCalls()

	if monitor, ok := provider.(providers.Monitor); ok {
		// Once before anything is served, since a reboot has ended every sandbox.
		w.buryDead(ctx, monitor)
		defer wait.Every(ctx, config.Lease, func(ctx context.Context) { w.buryDead(ctx, monitor) })()
	}

	defer wait.Every(ctx, config.SweepInterval, w.sweep)()

	var tasks sync.WaitGroup
	for _, lane := range lanes {
		tasks.Go(func() { lane.serve(ctx) })
	}
	ready()
	tasks.Wait()
	return nil
}

func newWorker(store *state.Store, provider providers.Provider, config Config) (*Worker, error) {
	if min(config.Slots, config.Concurrency) < 1 || config.Lease < time.Second || min(config.ReadyTimeout, config.InteractionTimeout, config.SweepInterval, config.GiveUpAfter) <= 0 || config.MaxLogBytes <= 0 {
		return nil, errors.New("a worker needs at least one slot, a lease of at least 1s, and positive timeouts and a positive log limit")
	}
	if err := providers.Verify(provider); err != nil {
		return nil, err
	}
	codingAgents, err := preset.Catalog(config.Agents)
	if err != nil {
		return nil, err
	}
	w := &Worker{
		id: strings.ToLower(rand.Text()[:16]), config: config, store: store, installation: store.Installation(),
		provider: provider, descriptor: catalog.Offer(provider.Describe(), codingAgents), backends: catalog.Open(provider, codingAgents),
	}
	w.route.Provider, w.calls.provider = w.descriptor.Name, w.descriptor.Name
	if bound, ok := provider.(providers.HostBound); ok {
		w.route.Host = bound.Host()
	}
	w.methods = w.offeredMethods()
	return w, nil
}

// persist repeats a clean-up that nobody else would do, for as long as JetStream
// is away. Any other failure is logged, after a few more tries.
func persist(ctx context.Context, cleanUp func() error) {
	const tries = 5
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for failures := 0; ctx.Err() == nil; _ = backoff.Wait(ctx) {
		err := cleanUp()
		if err == nil || contract.CodeOf(err) == contract.NotFound {
			return
		}
		if contract.CodeOf(err) != contract.Unavailable {
			if failures++; failures == tries {
				zerolog.Ctx(ctx).Error().Err(err).Msg("gave up on a clean-up")
				return
			}
		}
	}
}

// refusalIn returns the definite refusal in a provider's error, or nil if the outcome is open.
func refusalIn(err error) *contract.Error {
	refusal, _ := errors.AsType[*contract.Error](err)
	return refusal
}
