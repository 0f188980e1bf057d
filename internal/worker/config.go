package worker

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/providers"
)

// Config holds a worker's settings.
type Config struct {
	// Dir, if set, is a directory in which the workers on one machine prove to each other that they are alive.
	// The jobs of one that has died then move on without waiting for its lease to run out.
	Dir string
	// Slots is how many turns run at once, apart from those that wait for an answer.
	Slots int
	// Concurrency is how many sandboxes are created or destroyed at once. The rest stay queued.
	Concurrency int
	// SweepInterval is how often one of a provider's workers looks for orphaned, extra and dead sandboxes.
	SweepInterval time.Duration
	// Lease is how long a silent worker keeps its jobs. If it is shorter than a JetStream election, jobs change hands needlessly.
	Lease time.Duration
	// ReadyTimeout is how long a sandbox may take to be made and to pass its probe.
	ReadyTimeout time.Duration
	// MaxLogBytes is the size of a log at which its turn fails.
	MaxLogBytes int64
	// InteractionTimeout is how long an agent waits for an answer before it is told no.
	InteractionTimeout time.Duration
	// KeepWarm is how long a session's agent waits for another turn, and MaxWarm how many wait at once. With either 0, none does.
	KeepWarm time.Duration
	MaxWarm  int
	// SnapshotWait is how long a turn or a stop waits for its snapshot.
	SnapshotWait time.Duration
	// GiveUpAfter is how long a job may keep failing.
	GiveUpAfter time.Duration
	// DrainTimeout is how long a worker that is stopping goes on with creates, destroys, calls, and turns that cannot be reattached.
	DrainTimeout time.Duration
	// PublicURL, if set, is where sandboxes that have no egress proxy of the mesh's reach a bridge.
	PublicURL string
	// Agents are the operator's own ACP agents, as NAME=COMMAND. All workers of a provider should have the same.
	Agents []string
}

// DefaultConfig returns the documented defaults.
func DefaultConfig() Config {
	return Config{
		Slots: 128, Concurrency: 64, Lease: 15 * time.Second, ReadyTimeout: 2 * time.Minute, SweepInterval: time.Minute,
		MaxLogBytes: 1 << 30, InteractionTimeout: 10 * time.Minute, GiveUpAfter: 15 * time.Minute, SnapshotWait: time.Minute,
		KeepWarm: 10 * time.Minute, MaxWarm: 8,
	}
}

// Flags defines the flags that a worker has whatever its provider is. They fill the returned Config.
func Flags(flags *pflag.FlagSet) *Config {
	c := DefaultConfig()
	duration := func(into *time.Duration, name, usage string) { flags.DurationVar(into, name, *into, usage) }
	flags.IntVar(&c.Slots, "slots", c.Slots, "turns that the worker runs at once")
	flags.IntVar(&c.Concurrency, "concurrency", c.Concurrency, "sandboxes that the worker creates or destroys at once")
	duration(&c.SweepInterval, "sweep-interval", "how often a remote provider is searched for orphaned, extra and dead sandboxes")
	duration(&c.Lease, "lease", "how long a silent worker keeps its jobs")
	duration(&c.ReadyTimeout, "ready-timeout", "how long a sandbox may take to get ready")
	duration(&c.SnapshotWait, "snapshot-wait", "how long a turn's result waits for its snapshot")
	duration(&c.GiveUpAfter, "give-up-after", "how long a job may keep failing before it is given up")
	flags.Int64Var(&c.MaxLogBytes, "max-log-bytes", c.MaxLogBytes, "size of a turn's log at which the turn fails")
	duration(&c.InteractionTimeout, "interaction-timeout", "how long an agent waits for an answer, unless its turn says")
	duration(&c.KeepWarm, "keep-warm", "how long a session's agent keeps running after a turn; 0 starts it anew for each")
	flags.IntVar(&c.MaxWarm, "max-warm", c.MaxWarm, "agents that the worker keeps running between turns")
	flags.StringVar(&c.PublicURL, "public-url", "",
		"`URL` at which remote sandboxes reach a bridge; their models and pushes then go through its gateway")
	flags.StringArrayVar(&c.Agents, "agent", nil,
		"a backend of your own as NAME=COMMAND, where the command speaks ACP in the sandbox; repeatable")
	return &c
}

func (c Config) check() error {
	shortest := min(c.ReadyTimeout, c.InteractionTimeout, c.SweepInterval, c.GiveUpAfter, c.SnapshotWait)
	if min(c.Slots, c.Concurrency) < 1 || c.Lease < time.Second || shortest <= 0 || c.MaxLogBytes <= 0 {
		return errors.New("a worker needs at least one slot, a lease of at least 1s, and positive timeouts and a positive log limit")
	}
	if c.MaxWarm < 0 || (c.KeepWarm != 0 && c.KeepWarm < time.Second) {
		return errors.New("--max-warm must not be negative, and --keep-warm must be 0 or at least 1s")
	}
	_, err := gateway.NewRoute(providers.Route{URL: c.PublicURL})
	if c.PublicURL != "" && (err != nil || strings.ContainsAny(c.PublicURL, "?# ")) {
		return errors.New("--public-url must be a bridge's URL, such as https://mesh.example.com, without a password or a query")
	}
	return nil
}
