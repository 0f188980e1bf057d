// Package coordinator answers commands and reconciles records. It holds no
// state of its own, so any number of coordinators can run side by side.
package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// Config holds a coordinator's settings. All coordinators of a mesh should have the same.
type Config struct {
	// Tenants are registered, if they are not.
	Tenants []string
	// Providers are known before any worker has announced them.
	Providers       []providers.Descriptor
	DefaultProvider string
	// NoDefault, if set, is the reason for which a new create must name its provider.
	NoDefault string
	// BillingOwners says, as "tenant:owner", whom a tenant may bill besides itself. The owner "*" is anybody.
	BillingOwners []string
	// CreateWait is how long env.create waits for a ready environment.
	CreateWait time.Duration
	// DefaultTTL is an environment's lifetime when its create names none.
	DefaultTTL time.Duration
	// MaxLifetime bounds every lifetime, with all its extensions.
	MaxLifetime time.Duration
	// KeyRetention is how long a key stays bound after its environment has ended.
	KeyRetention time.Duration
	// LogRetention is how long a turn's log is kept after the turn has ended.
	LogRetention time.Duration
	// CheckpointRetention is how long a checkpoint is kept, unless it has a live fork.
	CheckpointRetention time.Duration
	// AttestationVerifier is the program that says whether a provider signed an attestation. Without one nothing is verified.
	AttestationVerifier string
	// EventRetention is how long lifecycle events are kept.
	EventRetention time.Duration
	// HostTimeout is how long a host may have no worker before its environments are given up.
	HostTimeout time.Duration
	// DrainTimeout is how long a coordinator that is stopping waits for its execs.
	DrainTimeout time.Duration
}

// DefaultConfig returns the documented defaults.
func DefaultConfig() Config {
	return Config{
		Tenants:             []string{"dev"},
		DefaultProvider:     "local",
		CreateWait:          contract.DefaultCreateWait,
		DefaultTTL:          time.Hour,
		MaxLifetime:         24 * time.Hour,
		KeyRetention:        24 * time.Hour,
		LogRetention:        7 * 24 * time.Hour,
		EventRetention:      lifecycle.DefaultRetention,
		CheckpointRetention: 7 * 24 * time.Hour,
		HostTimeout:         15 * time.Minute,
	}
}

func (c Config) check() error {
	var problems []error
	for _, tenant := range c.Tenants {
		problems = append(problems, events.CheckTenant(tenant))
	}
	for _, pair := range c.BillingOwners {
		if tenant, owner, _ := strings.Cut(pair, ":"); events.CheckTenant(tenant) != nil || owner == "" {
			problems = append(problems, errors.New("a billing owner is given as tenant:owner"))
		}
	}
	if min(c.CreateWait, c.DefaultTTL, c.KeyRetention, c.LogRetention, c.CheckpointRetention) <= 0 {
		problems = append(problems, errors.New("waits, lifetimes and retentions must be positive"))
	}
	if min(c.EventRetention, c.HostTimeout) < time.Second {
		problems = append(problems, errors.New("the event retention and the host timeout must be at least 1s"))
	}
	if c.CreateWait > contract.MaxCreateWait {
		problems = append(problems, fmt.Errorf("the create wait must be at most %v", contract.MaxCreateWait))
	}
	if c.DefaultTTL > c.MaxLifetime {
		problems = append(problems, errors.New("the default lifetime must be at most the maximum lifetime"))
	}
	if c.AttestationVerifier != "" {
		_, err := exec.LookPath(c.AttestationVerifier)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

const (
	// ackWait is how soon another coordinator takes over a submitted command or a changed record.
	ackWait = 5 * time.Second
	// maxCommands bounds the commands in progress for each tenant and operation, and maxSubmitted for each tenant. Most only wait.
	maxCommands  = 4096
	maxSubmitted = 256
	// reconcileSlots bounds the records that one coordinator reconciles at once.
	reconcileSlots = 16
	maxVerifiers   = 8
)

// Coordinator is one coordinator.
type Coordinator struct {
	config   Config
	store    *state.Store
	handlers map[string]handler

	// admissions serializes this process's admissions to each session, by environment and session id.
	admissions wait.Locks[[2]string]
	// verifiers bounds the runs of the attestation verifier.
	verifiers *semaphore.Weighted
	rates     rates
	// shares holds a *jsio.Share for each tenant.
	shares sync.Map
	hosts  hosts
	// holding keeps this process's holds on one tenant's quota from racing each other.
	holding wait.Locks[string]
}

// Run serves until ctx ends. It calls ready once commands are being answered.
func Run(ctx context.Context, store *state.Store, config Config, ready func()) error {
	if err := config.check(); err != nil {
		return err
	}
	config.Providers = slices.Clone(config.Providers)
	for i, descriptor := range config.Providers {
		config.Providers[i] = catalog.Offer(descriptor, preset.All())
	}
	c := &Coordinator{config: config, store: store, verifiers: semaphore.NewWeighted(maxVerifiers)}
	c.handlers = c.routes()

	var changes *state.Changes
	if err := jsio.Await(ctx, func() (err error) { changes, err = c.prepare(ctx); return err }); err != nil {
		return err
	}

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tasks.Go(func() { changes.Serve(ctx, reconcileSlots, c) })
	served := map[string]bool{}
	if err := jsio.Await(ctx, func() error { return c.serveNewTenants(ctx, served, &tasks) }); err != nil {
		return err
	}
	defer wait.Every(ctx, state.TenantRefresh, func(tick context.Context) {
		if err := c.serveNewTenants(ctx, served, &tasks); err != nil && tick.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not read the tenants")
		}
	})()
	defer wait.Every(ctx, min(config.HostTimeout/8, 10*time.Second), c.watchHosts)()
	defer cancel() // Before the loops above are waited for.
	return c.serveCommands(ctx, ready)
}

// prepare puts the configuration in the store, and returns the reconciler's queue. It is safe to repeat.
func (c *Coordinator) prepare(ctx context.Context) (*state.Changes, error) {
	if err := c.store.Events.Retain(ctx, c.config.EventRetention); err != nil {
		return nil, err
	}
	for _, tenant := range c.config.Tenants {
		if err := c.store.Tenants.Register(ctx, tenant); err != nil {
			return nil, err
		}
	}
	return c.store.Changes(ctx, ackWait)
}
