package program

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/natsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/wait"
)

// DefaultLogShards is the number of streams over which a new mesh spreads its turn logs.
const DefaultLogShards = 16

// connectPatience lets a service start at the same time as its NATS server.
const connectPatience = 30 * time.Second

// Connection says how a service reaches the mesh's own NATS account.
type Connection struct {
	URL   string
	Store state.Config
}

// Flags defines the flags that fill c.
func (c *Connection) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.URL, "nats-url", "", "NATS URLs, comma-separated, with the mesh account's user and password (required)")
	flags.StringVar(&c.Store.Key, "key", "", "deployment key, at least 32 characters and the same for all programs (required; prefer the variable)")
	flags.IntVar(&c.Store.Replicas, "replicas", 1, "replicas of each stream; fixed by the first program to start")
	flags.IntVar(&c.Store.LogShards, "log-shards", DefaultLogShards, "streams for turn logs; fixed by the first program to start")
}

// Open connects and opens the store. The connection is re-established for as long as it takes.
func (c Connection) Open(ctx context.Context, name string) (_ *state.Store, disconnect func(), _ error) {
	if c.URL == "" || c.Store.Key == "" {
		return nil, nil, fmt.Errorf("set %s and %s; to join a running `agentmesh dev`, take them from serviceEnv in its dev.json", Variable("nats-url"), Variable("key"))
	}
	conn, err := c.connect(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	js, err := jetstream.New(conn)
	var store *state.Store
	if err == nil {
		store, err = state.Open(ctx, js, c.Store)
	}
	if err != nil {
		conn.Close()
		if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
			err = errors.New("JetStream is not enabled for this NATS user; the URL must hold the credentials of the mesh's own account, not a tenant's")
		}
		return nil, nil, err
	}
	return store, func() {
		store.Close()
		conn.Close()
	}, nil
}

func (c Connection) connect(ctx context.Context, name string) (*nats.Conn, error) {
	log := zerolog.Ctx(ctx)
	options := append(natsio.Persistent(name),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn().Err(err).Msg("lost the connection to NATS")
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info().Msg("reconnected to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn().Err(err).Msg("NATS reported an error") }))

	ctx, cancel := context.WithTimeout(ctx, connectPatience)
	defer cancel()
	for backoff := (wait.Backoff{Min: 100 * time.Millisecond, Max: 4 * time.Second}); ; {
		conn, err := nats.Connect(c.URL, options...)
		if _, malformed := errors.AsType[*url.Error](err); malformed {
			return nil, errors.New("the NATS URL is malformed; it looks like nats://user:password@host:4222") // The error would quote the password.
		}
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, nats.ErrAuthorization) {
			return nil, errors.New("NATS refused the user or password; the URL must hold those of the mesh's own account")
		}
		if log.Warn().Err(err).Msg("waiting for NATS"); backoff.Wait(ctx) != nil {
			return nil, fmt.Errorf("connect to NATS: %w", err)
		}
	}
}
