package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/deploy"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

const defaultDeployment = "deployment"

const encryptionNotice = `The nodes now have a key for their stores. Convert one at a time: stop it, move its store aside, start it,
and wait until it has copied every stream from the others. A single node needs a backup and a restore instead.

`

// deployCommands are the commands that write a deployment's files: init, and the group key.
type deployCommands struct{ ui *stdio }

func (c deployCommands) initCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write the configuration, certificates and keys of a cluster",
		Long: `Write the configuration, certificates and keys of a cluster, by default to ./` + defaultDeployment + `.
The files name each other by absolute paths, so copy them to the same place on each machine.
Run it again to renew the nodes' certificates; keys and tenants are kept.`,
		Example: "  agentmesh init /etc/agentmesh --nodes nats1.example.com,nats2.example.com,nats3.example.com" +
			" --store-dir /var/lib/nats",
		Args: cobra.MaximumNArgs(1),
	}
	addresses := command.Flags().StringSlice("nodes", nil, "the NATS servers, as host or host:port (default three on this machine)")
	storeDir := command.Flags().String("store-dir", "", "where they keep their data (default DIR/data)")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		nodes := make([]deploy.Node, len(*addresses))
		for i, address := range *addresses {
			if nodes[i], err = deploy.ParseNode(address); err != nil {
				return err
			}
		}
		dir := defaultDeployment
		if len(args) > 0 {
			dir = args[0]
		}
		wasPlain := deploy.HasPlainStores(dir)
		d, err := deploy.Init(dir, nodes, *storeDir)
		if err != nil {
			return err
		}
		if wasPlain {
			fmt.Fprint(c.ui.stderr, encryptionNotice)
		}
		var servers strings.Builder
		for i := range d.Nodes {
			fmt.Fprintf(&servers, "  nats-server -c %s &\n", shellword.Quote(d.NodeFile(i)))
		}
		text := fmt.Sprintf(`Wrote %s. Back it up: nothing that the mesh stores opens without its key.

Start each NATS server, and then any number of each role:

%s  set -a; . %s; set +a
  coordinator & adapter-worker & bridge &

Then add a tenant:

  agentmesh tenant add acme --dir %s
`, d.Dir, &servers, shellword.Quote(d.Path(deploy.EnvFile)), shellword.Quote(d.Dir))
		return c.ui.print(map[string]string{"dir": d.Dir}, text)
	}
	return command
}

// operator is a command's access to the mesh's own NATS account. Its deployment is nil if the connection came from the
// programs' environment variables and not from a directory that init wrote.
type operator struct {
	*store.Store
	deployment *deploy.Deployment
}

// asOperator turns a function that needs the store into a command's body.
func asOperator(run func(ctx context.Context, o operator, args []string) error) commandBody {
	return func(command *cobra.Command, args []string) error {
		var o operator
		var connection program.Connection
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		connection.Flags(flags)
		if err := program.ApplyVariables(flags); err != nil {
			return err
		}
		dir := command.Flag("dir")
		deployment, err := deploy.Load(dir.Value.String())
		if err == nil {
			o.deployment = deployment
			shards := connection.Store.LogShards
			connection = deployment.Connection()
			connection.Store.LogShards = shards
		} else if dir.Changed || connection.URL == "" {
			return err
		}
		db, disconnect, err := connection.Open(command.Context(), "operator")
		if err != nil {
			return err
		}
		defer disconnect()
		o.Store = db
		if err := db.Tenants.Refresh(command.Context()); err != nil {
			return err
		}
		return run(command.Context(), o, args)
	}
}

func operatorGroup(name, summary string, commands ...*cobra.Command) *cobra.Command {
	command := group(name, summary, commands...)
	command.PersistentFlags().String("dir", defaultDeployment,
		"the directory that init wrote; without one, the programs' own variables say where the mesh is")
	return command
}

func (c deployCommands) keyGroup() *cobra.Command {
	step := func(name, summary, done string, run func(*deploy.Deployment, context.Context, *store.Store) error) *cobra.Command {
		body := asOperator(func(ctx context.Context, o operator, _ []string) error {
			if o.deployment == nil {
				return errors.New("the key is kept in the directory that init wrote; give --dir")
			}
			if err := run(o.deployment, ctx, o.Store); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, done+"\n")
		})
		return &cobra.Command{Use: name, Short: summary, Args: noArguments, RunE: body}
	}
	return operatorGroup("key", "Rotate the deployment key",
		step("rotate", "Make a new key; the last stays good",
			"Copy the new mesh/deployment.key to each machine, and then run: agentmesh key retire", (*deploy.Deployment).RotateKey),
		step("retire", "Leave only the new key good", "No earlier key opens the store now.", (*deploy.Deployment).RetireKey))
}
