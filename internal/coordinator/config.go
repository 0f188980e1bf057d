package coordinator

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/coordinator/reconcile"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
	"github.com/agentmesh/agentmesh/internal/webhook"
	"github.com/agentmesh/agentmesh/providers"
)

// Config holds a coordinator's settings. All coordinators of a mesh should have the same.
type Config struct {
	// Tenants are registered at the start, if they are new.
	Tenants []string
	// Providers are known before any worker has announced them.
	Providers       []providers.Descriptor
	DefaultProvider string
	// NoDefault, if set, is the reason why a new create must name its provider.
	NoDefault string
	// BillingOwners says, as "tenant:owner", whom a tenant may bill besides itself. The owner "*" is anybody.
	BillingOwners []string
	// Prices give the cost of each call of a model.
	Prices model.Prices
	// CreateWait is how long env.create waits for a ready environment.
	CreateWait time.Duration
	// DefaultTTL, if set, is an environment's lifetime when its create names none.
	DefaultTTL time.Duration
	// DefaultIdle is how long an environment may go unused before it stops, when its create does not say.
	DefaultIdle time.Duration
	// AttestationVerifier is the program that says whether a provider signed an attestation. Without one nothing is verified.
	AttestationVerifier string
	// EventRetention is how long lifecycle events are kept.
	EventRetention time.Duration
	// WebhookAllowPrivate lists the addresses that receivers of webhooks may have, besides public ones.
	WebhookAllowPrivate publicnet.Rules
	// PreviewDomain is the bridges' setting of that name.
	PreviewDomain preview.Domain
	// DrainTimeout is how long a coordinator that is stopping waits for its execs.
	DrainTimeout time.Duration
	// The other retentions, the maximum lifetime and the host timeout are the reconciler's.
	reconcile.Config
}

// DefaultConfig returns the documented defaults.
func DefaultConfig() Config {
	const day = 24 * time.Hour
	return Config{
		Tenants:         []string{"dev"},
		DefaultProvider: "local",
		CreateWait:      contract.DefaultCreateWait,
		DefaultIdle:     time.Hour,
		EventRetention:  lifecycle.DefaultRetention,
		Config: reconcile.Config{
			KeyRetention: day,
			LogRetention: 7 * day,
			MaxLifetime:  day,
			HostTimeout:  15 * time.Minute,
		},
	}
}

// Flags defines the flags that a coordinator has both in its own program and in dev. They fill the returned Config.
func Flags(flags *pflag.FlagSet) *Config {
	c := DefaultConfig()
	duration := func(into *time.Duration, name, usage string) { flags.DurationVar(into, name, *into, usage) }
	duration(&c.CreateWait, "create-wait", "how long env.create waits for a ready environment")
	duration(&c.DefaultTTL, "default-ttl",
		"lifetime of an environment whose create names none; by default it lasts until it is destroyed")
	duration(&c.DefaultIdle, "default-idle", "how long an environment may go unused before it stops, unless its create says")
	duration(&c.MaxLifetime, "max-lifetime", "limit on a lifetime, on a turn, and on how long a sandbox runs without a stop")
	duration(&c.KeyRetention, "key-retention", "how long a key stays bound after its environment ends")
	duration(&c.LogRetention, "log-retention", "how long a turn's log is kept after its environment ends")
	duration(&c.CheckpointRetention, "checkpoint-retention",
		"how long a checkpoint is kept, unless it has a live fork; without it, until it is deleted")
	flags.StringVar(&c.AttestationVerifier, "attestation-verifier", "",
		"a `program` that reads an attestation and exits with 0 if its provider signed it")
	duration(&c.EventRetention, "event-retention", "how long lifecycle events are kept")
	duration(&c.HostTimeout, "host-timeout", "how long a host may have no worker before its environments go on elsewhere")
	flags.StringSliceVar(&c.BillingOwners, "billing-owners", nil,
		"whom tenants may bill besides themselves, as tenant:owner, comma-separated")
	flags.Func("prices", "JSON `file` with what a million tokens of each model cost", func(path string) (err error) {
		if path != "" {
			c.Prices, err = readPrices(path)
		}
		return err
	})
	flags.Var(&c.WebhookAllowPrivate, "webhook-allow-private",
		"private `addresses` that receivers of webhooks may have, such as 127.0.0.1:3000 or 10.0.0.0/8, comma-separated")
	return &c
}

func (c Config) webhooks() webhook.Config {
	return webhook.Config{AllowPrivate: c.WebhookAllowPrivate, EventRetention: c.EventRetention}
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
	optional := min(c.DefaultTTL, c.CheckpointRetention)
	if optional < 0 || min(c.CreateWait, c.DefaultIdle, c.MaxLifetime, c.KeyRetention, c.LogRetention) <= 0 {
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
