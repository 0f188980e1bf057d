// Package worker is the role that does jobs through a provider. Everything that providers have in common is written
// here once: idempotency tokens, retries, readiness, leases and clean-up.
//
// A worker has five duties:
//
//   - Jobs. A lane (lane.go) takes a job from a queue, and the runner (runner.go) takes the record's lease, works, retries
//     and gives up. What the work is depends on the record: environment.go, turn.go and checkpoint.go.
//   - Calls. Execs, files, processes and terminals are requests that a coordinator or a bridge passes on (calls.go).
//     So are connections to a sandbox's ports (ports_reach.go).
//   - Sweeping. It compares the provider's sandboxes with the records (sweep.go).
//   - Warm agents. It ends those that have waited too long for a turn, or are too many (warm.go).
//   - Presence. It shows that it is alive, which is what keeps its leases (presence.go).
package worker

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/providers"
)

// Run serves until ctx ends. It calls ready once the worker takes jobs and calls.
// Turns that are running when it returns go on in their sandboxes, and the next worker reattaches to them.
func Run(ctx context.Context, db *store.Store, provider providers.Provider, config Config, ready func()) error {
	w, err := newWorker(db, provider, config)
	if err != nil {
		return err
	}
	ctx = zerolog.Ctx(ctx).With().Str("worker", w.id).Str("provider", w.sandboxes.route.Provider).Logger().WithContext(ctx)
	ctx = redact.With(ctx, providers.CredentialsOf(provider)...)
	w.serving = ctx

	presence := newPresence(w)
	lanes := newLanes(w)
	if err := jsio.Await(ctx, func() error { return openLanes(ctx, lanes, presence.renewed.Load) }); err != nil {
		return err
	}
	leave, err := presence.join(ctx)
	if err != nil {
		return err
	}
	defer leave()
	stopCalls, err := newCallServer(w).serve(ctx)
	if err != nil {
		return err
	}
	defer stopCalls()
	stopTunnels, err := portReacher{w}.serveTunnels(ctx)
	if err != nil {
		return err
	}
	defer stopTunnels()
	if err := jsio.AwaitSubscriptions(ctx, db.JetStream.Conn()); err != nil {
		return err
	}
	stopSweeping := (&sweeper{worker: w}).start(ctx, presence.sweepDue)
	defer stopSweeping()

	var tasks sync.WaitGroup
	for _, lane := range lanes {
		tasks.Go(func() { lane.serve(ctx) })
	}
	tasks.Go(func() { w.warm.serve(ctx) })
	ready()
	tasks.Wait()
	return nil
}

// worker holds what all of one worker's duties share.
type worker struct {
	id        string
	config    Config
	db        *store.Store
	steps     workflow.Steps
	sandboxes *sandboxes
	backends  catalog.Backends
	warm      *warmAgents
	// serving ends when the worker is told to stop. The contexts of jobs and calls last longer, so that they can drain.
	serving context.Context
}

func newWorker(db *store.Store, provider providers.Provider, config Config) (*worker, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	if err := providers.Verify(provider); err != nil {
		return nil, err
	}
	codingAgents, err := preset.Catalog(config.Agents)
	if err != nil {
		return nil, err
	}
	descriptor := catalog.WithPublicURL(provider.Describe(), strings.TrimRight(config.PublicURL, "/"))
	w := &worker{
		id: strings.ToLower(rand.Text()[:16]), config: config, db: db, steps: workflow.New(db),
		sandboxes: newSandboxes(db, provider, catalog.Offer(descriptor, codingAgents)),
		backends:  catalog.Open(provider, codingAgents),
	}
	w.warm = newWarmAgents(w)
	w.sandboxes.endAgents = w.warm.endIn
	return w, nil
}
