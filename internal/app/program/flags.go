package program

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/bridge"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// These are the flags that a role has both in its own program and in dev.

// LogLevelFlag defines --log-level.
func LogLevelFlag(flags *pflag.FlagSet) *string {
	return flags.String("log-level", "info", "debug, info, warn or error")
}

// DefaultDrainTimeout is within the 30 s that Kubernetes allows.
const DefaultDrainTimeout = 25 * time.Second

// DrainFlag defines --drain-timeout.
func DrainFlag(flags *pflag.FlagSet, into *time.Duration, byDefault time.Duration) {
	flags.DurationVar(into, "drain-timeout", byDefault, "how long a SIGTERM waits for work that no other process could take over")
}

// CoordinatorFlags defines a coordinator's flags.
func CoordinatorFlags(flags *pflag.FlagSet) *coordinator.Config {
	c := coordinator.DefaultConfig()
	flags.DurationVar(&c.CreateWait, "create-wait", c.CreateWait, "how long env.create waits for a ready environment")
	flags.DurationVar(&c.DefaultTTL, "default-ttl", c.DefaultTTL, "lifetime of an environment whose create names none")
	flags.DurationVar(&c.MaxLifetime, "max-lifetime", c.MaxLifetime, "limit on a lifetime with all its extensions")
	flags.DurationVar(&c.KeyRetention, "key-retention", c.KeyRetention, "how long a key stays bound after its environment ends")
	flags.DurationVar(&c.LogRetention, "log-retention", c.LogRetention, "how long a turn's log is kept after the turn ends")
	flags.DurationVar(&c.CheckpointRetention, "checkpoint-retention", c.CheckpointRetention, "how long a checkpoint is kept, unless it has a live fork")
	flags.StringVar(&c.AttestationVerifier, "attestation-verifier", c.AttestationVerifier, "a `program` that reads an attestation and exits with 0 if its provider signed it")
	flags.DurationVar(&c.EventRetention, "event-retention", c.EventRetention, "how long lifecycle events are kept")
	flags.DurationVar(&c.HostTimeout, "host-timeout", c.HostTimeout, "how long a host may have no worker before its environments are given up")
	flags.StringSliceVar(&c.BillingOwners, "billing-owners", nil, "whom tenants may bill besides themselves, as tenant:owner, comma-separated")
	return &c
}

// AnyWorkerFlags defines the flags of a worker, whatever its provider.
func AnyWorkerFlags(flags *pflag.FlagSet) *worker.Config {
	w := worker.DefaultConfig()
	flags.IntVar(&w.Slots, "slots", w.Slots, "turns that the worker runs at once")
	flags.IntVar(&w.Concurrency, "concurrency", w.Concurrency, "sandboxes that the worker creates or destroys at once")
	flags.DurationVar(&w.SweepInterval, "sweep-interval", w.SweepInterval, "how often a remote provider is searched for orphaned, extra and dead sandboxes")
	flags.DurationVar(&w.Lease, "lease", w.Lease, "how long a silent worker keeps its jobs")
	flags.DurationVar(&w.ReadyTimeout, "ready-timeout", w.ReadyTimeout, "how long a sandbox may take to get ready")
	flags.DurationVar(&w.GiveUpAfter, "give-up-after", w.GiveUpAfter, "how long a job may keep failing before it is given up")
	flags.Int64Var(&w.MaxLogBytes, "max-log-bytes", w.MaxLogBytes, "size of a turn's log at which the turn fails")
	flags.DurationVar(&w.InteractionTimeout, "interaction-timeout", w.InteractionTimeout, "how long an agent waits for an answer before it is told no")
	flags.StringArrayVar(&w.Agents, "agent", nil, "a backend of your own as NAME=COMMAND, where the command speaks ACP in the sandbox; repeatable")
	return &w
}

// WorkerFlags defines a worker's flags, and those of the local provider.
func WorkerFlags(flags *pflag.FlagSet) (*worker.Config, *local.Config) {
	w, l := AnyWorkerFlags(flags), local.Config{}
	flags.IntVar(&l.SpareID, "sandbox-uid", local.DefaultSpareID, "uid and gid of local sandboxes when running as root")
	flags.StringVar(&l.AgentsDir, "agents-dir", "", "directory of agent programs, which sandboxes see at /opt/agents (default <data>/agents)")
	flags.StringSliceVar(&l.Share, "share", nil, "more directories that sandboxes see, read-only and at the same path")
	flags.StringSliceVar(&l.EgressAllowPrivate, "egress-allow-private", nil, "private addresses that local sandboxes may reach: address, address:port or CIDR")
	return w, &l
}

// BridgeFlags defines a bridge's timing flags.
func BridgeFlags(flags *pflag.FlagSet, origins ...string) *bridge.Config {
	b := bridge.DefaultConfig()
	flags.DurationVar(&b.Heartbeat, "heartbeat", b.Heartbeat, "longest silence on an SSE or WebSocket connection")
	flags.StringSliceVar(&b.AllowedOrigins, "allowed-origins", origins, "other pages that may use the bridge, as https://app.example.com, comma-separated")
	return &b
}

// BuiltIn returns the descriptors of providers whose claims depend on no settings.
func BuiltIn(names ...string) (descriptors []providers.Descriptor, _ error) {
	for _, name := range names {
		descriptor, ok := local.Describe(name)
		if !ok {
			return nil, fmt.Errorf("provider %q is known once a worker has announced it; only %s and %s can be known before", name, local.Name, local.HostName)
		}
		descriptors = append(descriptors, descriptor)
	}
	return descriptors, nil
}
