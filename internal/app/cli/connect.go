package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

type (
	// commandBody is the type of cobra.Command.RunE.
	commandBody = func(*cobra.Command, []string) error
	// meshAction is the work of a command that needs the mesh.
	meshAction func(ctx context.Context, mesh *client.Client, args []string) error
	// environmentAction is the work of a command whose first argument is an environment. It gets the remaining arguments.
	environmentAction func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error
)

// connector reaches the mesh that the flags name, or else the dev mesh that runs on the data directory.
type connector struct {
	ui      *stdio
	dataDir *string
	config  client.Config
}

func (c *connector) defineFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.config.URL, "url", "",
		"a mesh to use instead of dev: nats://tenant:password@host:4222, or a bridge's HTTP URL")
	flags.StringVar(&c.config.Tenant, "tenant", "", "tenant, if it is not the user in a NATS URL")
	flags.StringVar(&c.config.BridgeURL, "bridge-url", "",
		"a bridge's HTTP URL for files, attachments, images and forward, if --url is a NATS URL")
	flags.StringVar(&c.config.Token, "token", "", "bearer token for an HTTP URL")
	flags.StringVar(&c.config.CA, "nats-ca", "", "PEM file of the authority that signed the NATS servers' certificates")
	flags.StringVar(&c.config.Creds, "creds", "", "the tenant's NATS credentials file, if the URL has no password")
	flags.DurationVar(&c.config.Patience, "patience", client.DefaultPatience, "how long to keep retrying or waiting")
}

func (c *connector) connect(ctx context.Context) (*client.Client, error) {
	config := c.config
	config.OnRetry = func(err error) {
		cause, _, _ := strings.Cut(contract.Public(err).Message, ";") // The rest is advice that the client is following.
		c.ui.progress.show("retrying: " + cause)
	}
	if config.URL != "" {
		return client.New(config)
	}
	return connectToDev(ctx, *c.dataDir, config)
}

// connectToDev waits for a dev that is running but takes no connection, as when it restarts its NATS server.
func connectToDev(ctx context.Context, dir string, config client.Config) (*client.Client, error) {
	notRunning := fmt.Errorf("no dev mesh is running on %s; start one with `make run` or `agentmesh dev`, or give --data or --url", dir)
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(config.Patience, client.DefaultPatience))
	defer cancel()
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		info, err := dev.ReadInfo(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, notRunning
		}
		if err != nil {
			return nil, err
		}
		config.URL, config.Tenant, config.BridgeURL, config.Token = info.NATSURL, info.Tenant, info.HTTPURL, info.Token
		mesh, err := client.New(config)
		if err == nil {
			return mesh, nil
		}
		if !dev.Running(dir) {
			return nil, fmt.Errorf("%w (%w)", notRunning, err)
		}
		if !isUnreachable(err) {
			return nil, err
		}
		silent := contract.Errorf(contract.Unavailable, "the dev mesh takes no connection; see what it has printed (%v)", err)
		config.OnRetry(silent)
		if backoff.Wait(ctx) != nil {
			return nil, silent
		}
	}
}

func isUnreachable(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, io.EOF) || errors.Is(err, nats.ErrNoServers)
}

// withClient returns a command's body that connects to the mesh and runs the action.
func (c *connector) withClient(run meshAction) commandBody {
	return func(command *cobra.Command, args []string) error {
		mesh, err := c.connect(command.Context())
		if err != nil {
			return err
		}
		defer mesh.Close()
		return run(command.Context(), mesh, args)
	}
}

// withEnvironment returns a command's body that also finds the environment named by the first argument.
func (c *connector) withEnvironment(run environmentAction) commandBody {
	return c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
		env, err := findEnvironment(ctx, mesh, args[0])
		if err != nil {
			return err
		}
		return run(ctx, mesh, env, args[1:])
	})
}

// findEnvironment takes an id, or the key that created the environment.
func findEnvironment(ctx context.Context, mesh *client.Client, idOrKey string) (contract.Environment, error) {
	env, err := mesh.Environment(ctx, idOrKey)
	if contract.CodeOf(err) != contract.NotFound {
		return env, err
	}
	env, err = mesh.EnvironmentByKey(ctx, idOrKey)
	if contract.CodeOf(err) == contract.NotFound {
		return env, contract.Errorf(contract.NotFound, "no environment has the id or key %q; see: agentmesh env ls", idOrKey)
	}
	if err != nil || env.SourceCheckpointID != "" {
		return env, err
	}
	// Creates and forks have separate keys. If both have used this one, a guess could run a command in the wrong sandbox.
	reply, err := mesh.LookupFork(ctx, contract.LookupRequest{IdempotencyKey: idOrKey})
	if fork := reply.Environment; err == nil && fork != nil {
		return env, contract.Errorf(contract.InvalidArgument,
			"the key %q stands for both the environment %s and the fork %s; give one of these ids", idOrKey, env.ID, fork.EnvironmentID)
	}
	return env, err
}

// listing returns a group's command "ls".
func (c *connector) listing(summary string, list func(context.Context, *client.Client) error) *cobra.Command {
	return &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: summary, Args: noArguments,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error { return list(ctx, mesh) }),
	}
}

// removal returns a group's command "rm", for what is deleted by name and without a reply.
func (c *connector) removal(argument, summary string, remove func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: "rm " + argument, Aliases: []string{"delete"}, Short: summary, Args: cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			c.ui.ifInterrupted("The deletion may still take effect; it is safe to repeat.")
			if err := remove(mesh, ctx, args[0]); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
}
