package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/builtin"
	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/bridge"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers/local"
)

func (c machineCommands) devCommand() *cobra.Command {
	var config dev.Config
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole mesh in this process, on loopback",
		Args:  noArguments,
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.IntVar(&config.NATSPort.Number, "nats-port", 4222, "port for NATS; 0 picks one")
	flags.IntVar(&config.HTTPPort.Number, "http-port", program.DefaultHTTPPort, "port for HTTP; 0 picks one")
	flags.BoolVar(&config.NoWorker, "no-worker", false, "leave the work to a separate adapter-worker")
	flags.StringVar(&config.Key, "key", "", "deployment key; by default one is made and kept in the data directory")
	flags.StringVar(&config.DefaultProvider, "default-provider", "",
		"provider of a create that names none (default this machine's, if it can confine a sandbox)")
	file := flags.String("config", "", "a worker's config file, whose remote providers are served too")
	coordinatorConfig := coordinator.Flags(flags)
	bridgeConfig := bridge.Flags(flags, "http://localhost:*", "http://127.0.0.1:*")
	bridgeConfig.PreviewDomain = preview.Localhost()
	bridgeConfig.PreviewDomain.Flag(flags)
	workerConfig, sandboxes := worker.Flags(flags), builtin.LocalFlags(flags)
	level := program.LogLevelFlag(flags)
	drain := new(time.Duration)
	program.DrainFlag(flags, drain, 3*time.Second)
	var observer program.Observer
	program.BlobFlags(flags, &config.Blobs)
	observer.Flags(flags)

	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, err := program.WithLogger(command.Context(), c.ui.stderr, *level)
		if err != nil {
			return err
		}
		if config.Providers, err = builtin.Load(*file); err != nil {
			return err
		}
		config.Providers = slices.DeleteFunc(config.Providers, builtin.Entry.Local)
		if config.Dir, err = filepath.Abs(*c.dataDir); err != nil {
			return err
		}
		config.NATSPort.Required, config.HTTPPort.Required = flags.Changed("nats-port"), flags.Changed("http-port")
		config.Coordinator, config.Bridge = *coordinatorConfig, *bridgeConfig
		config.Worker, config.Sandboxes = *workerConfig, *sandboxes
		config.Coordinator.DrainTimeout, config.Bridge.DrainTimeout, config.Worker.DrainTimeout = *drain, *drain, *drain
		stop, err := observer.Start(ctx, "dev")
		if err != nil {
			return err
		}
		defer stop()
		err = dev.Run(ctx, config, func(started dev.Started) {
			observer.Ready(started.Store)
			_ = c.ui.print(started.Info, banner(config, started)) // If this fails, dev.json still has the addresses.
			fmt.Fprint(c.ui.stderr, confinementWarning(started))
		})
		return program.UnlessStopped(ctx, err)
	}
	return command
}

// confinementWarning returns the warning for a machine whose sandboxes have no namespaces, or else "".
func confinementWarning(started dev.Started) string {
	if started.NoNamespaces == nil {
		return ""
	}
	consequence := `The provider is "host". Landlock keeps commands from your files, but they have your network.`
	if started.NoLandlock != nil {
		consequence = `The only provider is "host", on which commands run UNCONFINED, with your files and network.
  It is used only where it is named: by a create's --provider, or by dev's --default-provider.`
	}
	return fmt.Sprintf(`
  ============================ WARNING: NO SANDBOX ============================
  %s
  Why: %v
  %s
  =============================================================================

`, consequence, errors.Join(started.NoNamespaces, started.NoLandlock), local.Remedy)
}

func banner(config dev.Config, started dev.Started) string {
	cli := "agentmesh"
	if path, err := os.Executable(); err == nil {
		cli = shellword.Quote(path)
	}
	if config.Dir != program.DefaultDataDir() {
		cli += " --data " + shellword.Quote(config.Dir)
	}
	const create = `'{"input":{"idempotencyKey":"demo"}}'`
	timeout := (config.Coordinator.CreateWait + events.HandlingTime) / time.Second
	subject := events.CommandSubject(started.Tenant, events.EnvCreate)
	return fmt.Sprintf(`agentmesh is ready. Its data is in %s; Ctrl-C stops it.

The console, signed in: %[7]s/#token=%[8]s

In another terminal, create a sandbox and run a turn in it:

  %[2]s env create --key demo
  %[2]s run demo 'for i in 1 2 3; do echo "step $i"; sleep 1; done'

The same key gives the same sandbox, from any NATS client or over HTTP:

  nats request --server %[3]s --timeout %[4]ds %[5]s %[6]s
  curl -sS %[7]s/v1/env.create -H 'Authorization: Bearer %[8]s' -d %[6]s

`, config.Dir, cli, started.NATSURL, timeout, subject, create, started.HTTPURL, started.Token)
}
