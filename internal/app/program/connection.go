package program

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// DefaultLogShards is the number of streams over which a new mesh spreads its turn logs.
const DefaultLogShards = 16

// connectTimeout lets a service start at the same time as its NATS server.
const connectTimeout = 30 * time.Second

// Connection says how a service reaches the mesh's own NATS account.
type Connection struct {
	URL string
	// Creds and CA are the paths of a credentials file and of the certificates to trust.
	Creds, CA string
	// KeyFile, if set, holds the deployment key.
	KeyFile string
	Store   store.Config
}

// Flags defines the flags that fill c.
func (c *Connection) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.URL, "nats-url", "",
		"NATS URLs, comma-separated, with the mesh account's user and password unless --nats-creds is given (required)")
	flags.StringVar(&c.Creds, "nats-creds", "", "the mesh account's credentials file: an nkey seed, or a .creds file with a JWT")
	flags.StringVar(&c.CA, "nats-ca", "", "PEM file of the authority that signed the NATS servers' certificates")
	flags.StringVar(&c.KeyFile, "key-file", "", "file that holds the deployment key, in place of --key")
	flags.StringVar(&c.Store.Key, "key", "",
		"deployment key, at least 32 characters and the same for all programs (required; prefer the variable)")
	flags.IntVar(&c.Store.Replicas, "replicas", 1, "replicas of each stream; fixed by the first program to start")
	flags.IntVar(&c.Store.LogShards, "log-shards", DefaultLogShards, "streams for turn logs; fixed by the first program to start")
	BlobFlags(flags, &c.Store.Blobs)
}

// Open connects and opens the store. The connection is re-established for as long as it takes.
func (c Connection) Open(ctx context.Context, name string) (_ *store.Store, disconnect func(), _ error) {
	if c.KeyFile != "" {
		key, err := os.ReadFile(c.KeyFile)
		if err != nil {
			return nil, nil, fmt.Errorf("--key-file: %w", err)
		}
		c.Store.Key = strings.TrimSpace(string(jsonx.TrimSpace(key)))
	}
	if c.URL == "" || c.Store.Key == "" {
		return nil, nil, fmt.Errorf("set %s and %s; to join a running `agentmesh dev`, take them from serviceEnv in its dev.json",
			Variable("nats-url"), Variable("key"))
	}
	conn, err := c.Dial(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	js, err := jetstream.New(conn)
	var db *store.Store
	if err == nil {
		db, err = store.Open(ctx, js, c.Store)
	}
	if err != nil {
		conn.Close()
		if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
			err = errors.New("JetStream is not enabled for this NATS user; " +
				"the URL must hold the credentials of the mesh's own account, not a tenant's")
		}
		return nil, nil, err
	}
	return db, func() {
		db.Close()
		conn.Close()
	}, nil
}

// Dial connects without opening the store.
func (c Connection) Dial(ctx context.Context, name string) (*nats.Conn, error) {
	security, err := natsio.SecurityOptions(c.Creds, c.CA)
	if err != nil {
		return nil, err
	}
	log := zerolog.Ctx(ctx)
	options := append(append(natsio.ReconnectOptions(name), security...),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn().Err(err).Msg("lost the connection to NATS")
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info().Msg("reconnected to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn().Err(err).Msg("NATS reported an error") }))

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 4 * time.Second}
	for {
		conn, err := nats.Connect(c.URL, options...)
		if _, malformed := errors.AsType[*url.Error](err); malformed {
			// The parser's own error would quote the password.
			return nil, errors.New("the NATS URL is malformed; it looks like nats://user:password@host:4222")
		}
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, nats.ErrAuthorization) {
			return nil, errors.New("NATS refused the credentials; they must be those of the mesh's own account")
		}
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return nil, fmt.Errorf("%w; give --nats-ca, and name the server as its certificate does", err)
		}
		log.Warn().Err(err).Msg("waiting for NATS")
		if backoff.Wait(ctx) != nil {
			return nil, fmt.Errorf("connect to NATS: %w", err)
		}
	}
}
