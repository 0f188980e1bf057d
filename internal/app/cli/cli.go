// Package cli is the agentmesh command line. Results go to standard output;
// progress, hints and errors go to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Exit statuses, besides those that a command in a sandbox chose.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitTimeout     = 124
	exitInterrupted = 130
)

// exitStatus ends the program with a status and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// app is one run of the command line.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	progress       *progress

	data   string
	json   bool
	config client.Config
	// started says that the arguments were understood.
	started bool
	// interrupted is closed by Ctrl-C, after which the user is told aftermath.
	interrupted <-chan struct{}
	aftermath   string
}

// Run runs the command line and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, progress: &progress{out: stderr}, interrupted: ctx.Done()}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetFlagErrorFunc(withoutValue)
	command, err := root.ExecuteContextC(ctx)
	a.progress.stop()

	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	switch {
	case !a.started:
		fmt.Fprintf(stderr, "agentmesh: %v\nUsage: %s\nSee %s --help.\n", err, command.UseLine(), command.CommandPath())
		return exitUsage
	case ctx.Err() != nil || errors.Is(err, errInterruptKey):
		a.reportInterrupt()
		return exitInterrupted
	case a.json:
		refusal, ok := errors.AsType[*contract.Error](err)
		if !ok {
			refusal = &contract.Error{Code: contract.FailedPrecondition, Message: err.Error()}
		}
		fmt.Fprintf(stderr, "%s\n", jsonx.MustMarshal(contract.ErrorBody{Error: refusal}))
	default:
		fmt.Fprintf(stderr, "agentmesh: %v\n", err)
	}
	return exitFailure
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "agentmesh",
		Short: "Keyed sandboxes and resumable turns, on NATS JetStream",
		Long: `Keyed sandboxes and resumable turns, on NATS JetStream.

Commands find a running "agentmesh dev" by themselves; --url reaches any other mesh.
ENV is an environment's id, or the key that created it.
Each flag has a variable: --url is AGENTMESH_URL, and "env create --ttl" is AGENTMESH_ENV_CREATE_TTL.`,
		Version:       program.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			// A client command's flags are scoped, or the deployment key would pass for --key.
			scope := strings.Fields(command.CommandPath())[1:]
			if command.Name() == "dev" {
				scope = nil
			}
			err := errors.Join(program.ApplyVariables(command.InheritedFlags()), program.ApplyVariables(command.LocalFlags(), scope...))
			a.started = err == nil
			return err
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.data, "data", program.DefaultDataDir(), "data directory of the dev mesh")
	flags.BoolVar(&a.json, "json", false, "print JSON, one value a line")
	flags.StringVar(&a.config.URL, "url", "", "a mesh to use instead of dev: nats://tenant:password@host:4222, or a bridge's HTTP URL")
	flags.StringVar(&a.config.Tenant, "tenant", "", "tenant, if it is not the user in a NATS URL")
	flags.StringVar(&a.config.BridgeURL, "bridge-url", "", "a bridge's HTTP URL for files and images, if --url is a NATS URL")
	flags.StringVar(&a.config.Token, "token", "", "bearer token for an HTTP URL")
	flags.StringVar(&a.config.CA, "nats-ca", "", "PEM file of the authority that signed the NATS servers' certificates")
	flags.StringVar(&a.config.Creds, "creds", "", "the tenant's NATS credentials file, if the URL has no password")
	flags.DurationVar(&a.config.Patience, "patience", client.DefaultPatience, "how long to keep retrying or waiting")
	root.AddCommand(a.devCommand(), a.envCommand(), a.runCommand(), a.tailCommand(), a.cancelCommand(), a.turnsCommand(), a.secretCommand(), a.tokenCommand(), a.providersCommand(), a.digestCommand())
	root.AddCommand(a.respondCommand(), a.profileCommand(), a.usageCommand(), a.agentCommand(), a.doctorCommand(), a.conformanceCommand())
	root.AddCommand(a.heldOutCommand(), a.checkpointCommand(), a.forkCommand(), a.copyCommand(), a.imageCommand(), a.exactCommand(), a.attachCommand(), a.terminalCommand())
	root.AddCommand(a.initCommand(), a.tenantCommand(), a.keyCommand())
	return root
}

// noArguments is cobra.NoArgs without the argument in its error, since a stray one may be a secret's value.
func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return errors.New("it takes flags only; quote a flag's value if that has spaces")
	}
	return nil
}

// withoutValue keeps the error of a mistyped flag, such as -token=VALUE, from repeating what follows the name.
func withoutValue(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag: -%s; a flag's full name takes two hyphens", unknown.GetSpecifiedName())
	}
	if _, ok := errors.AsType[*pflag.InvalidSyntaxError](err); ok {
		return errors.New("a flag is malformed; write it as --name VALUE")
	}
	return err
}

// group returns a command that only holds others.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   name,
		Short: summary,
		Args:  cobra.NoArgs, // With RunE, this makes a misspelt subcommand an error.
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(commands...)
	return command
}

// withClient makes a command's body of a function that needs the mesh.
func (a *app) withClient(run func(ctx context.Context, mesh *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		mesh, err := a.connect()
		if err != nil {
			return err
		}
		defer mesh.Close()
		return run(command.Context(), mesh, args)
	}
}

func (a *app) connect() (*client.Client, error) {
	config := a.config
	config.OnRetry = func(err error) {
		cause, _, _ := strings.Cut(contract.Public(err).Message, ";") // The rest is advice that the client is following.
		a.progress.show("retrying: " + cause)
	}
	if config.URL != "" {
		return client.New(config)
	}
	notRunning := fmt.Errorf("no dev mesh is running on %s; start one with `make run` or `agentmesh dev`, or give --data or --url", a.data)
	info, err := dev.ReadInfo(a.data)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notRunning
	}
	if err != nil {
		return nil, err
	}
	config.URL, config.Tenant, config.BridgeURL, config.Token = info.NATSURL, info.Tenant, info.HTTPURL, info.Token
	mesh, err := client.New(config)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", notRunning, err)
	}
	return mesh, nil
}

// listing returns a group's command "ls".
func (a *app) listing(summary string, list func(context.Context, *client.Client) error) *cobra.Command {
	return &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: summary, Args: noArguments,
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error { return list(ctx, mesh) }),
	}
}

// removal returns a group's command "rm", for what is deleted by name and without a reply.
func (a *app) removal(argument, summary string, remove func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: "rm " + argument, Aliases: []string{"delete"}, Short: summary, Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			a.ifInterrupted("The deletion may still take effect; it is safe to repeat.")
			if err := remove(mesh, ctx, args[0]); err != nil {
				return err
			}
			return a.print(contract.Empty{}, "")
		}),
	}
}
