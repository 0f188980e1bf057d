// Package cli is the agentmesh command line. Results go to standard output;
// progress, hints and errors go to standard error.
//
// Each group of commands is a small type, such as envCommands. The groups share a stdio, which reads and prints, and
// those that talk to a mesh share a connector.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/program"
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

// Run runs the command line and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ui := &stdio{stdin: stdin, stdout: stdout, stderr: stderr, progress: &progress{out: stderr}, interrupted: ctx.Done()}
	root := rootCommand(ui)
	argumentsValid := false
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		err := applyVariables(command)
		if err == nil { // Cobra checks these only later, when a failure would no longer count as bad usage.
			err = errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups())
		}
		argumentsValid = err == nil
		return err
	}
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetFlagErrorFunc(withoutValue)
	command, err := root.ExecuteContextC(ctx)
	ui.progress.stop()

	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	switch {
	case !argumentsValid:
		fmt.Fprintf(stderr, "agentmesh: %v\nUsage: %s\nSee %s --help.\n", err, command.UseLine(), command.CommandPath())
		return exitUsage
	case ctx.Err() != nil || errors.Is(err, errInterruptKey):
		ui.reportInterrupt()
		return exitInterrupted
	}
	ui.printError("", err)
	return exitFailure
}

func rootCommand(ui *stdio) *cobra.Command {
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
	}
	data := new(string)
	mesh := &connector{ui: ui, dataDir: data}
	flags := root.PersistentFlags()
	flags.StringVar(data, "data", program.DefaultDataDir(), "data directory of the dev mesh")
	flags.BoolVar(&ui.json, "json", false, "print JSON, one value a line")
	mesh.defineFlags(flags)

	root.AddCommand(envCommands{mesh}.group(), createCommands{mesh}.digestCommand())
	root.AddCommand(providersCommand(mesh), copyCommands{mesh}.command())
	root.AddCommand(turnCommands{mesh}.all()...)
	root.AddCommand(sessionCommands{mesh}.group(), attachmentCommands{mesh}.group())
	root.AddCommand(snapshotCommands{mesh}.all()...)
	root.AddCommand(terminalCommands{mesh}.attachCommand(), terminalCommands{mesh}.group())
	root.AddCommand(serviceCommands{mesh}.group(), portCommands{mesh}.group(), forwardCommand(mesh))
	root.AddCommand(branchCommands{mesh}.checkpointGroup(), branchCommands{mesh}.forkGroup())
	root.AddCommand(exactCommands{mesh}.group(), imageCommands{mesh}.group())
	root.AddCommand(secretCommands{mesh}.group(), profileCommands{mesh}.group(), heldOutCommands{mesh}.group())
	root.AddCommand(webhookCommands{mesh}.group(), tokenCommand(mesh), usageCommand(mesh), conformanceCommand(mesh))

	machine := machineCommands{ui: ui, dataDir: data}
	root.AddCommand(machine.devCommand(), machine.agentGroup(), machine.doctorCommand())
	root.AddCommand(deployCommands{ui}.initCommand(), deployCommands{ui}.keyGroup(), tenantCommands{ui}.group(), hostCommands{ui}.group())
	return root
}

// applyVariables sets the flags that were not given from their environment variables. The variable of a command's own
// flag has the command in its name; otherwise AGENTMESH_KEY, the deployment key, would be taken for "env create --key".
// The flags of dev have the same variables as the separate programs.
func applyVariables(command *cobra.Command) error {
	scope := strings.Fields(command.CommandPath())[1:]
	if command.Name() == "dev" {
		scope = nil
	}
	return errors.Join(program.ApplyVariables(command.InheritedFlags()), program.ApplyVariables(command.LocalFlags(), scope...))
}

// noArguments is cobra.NoArgs without the argument in its error, since a stray one may be a secret's value.
func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return errors.New("it takes flags only; quote a flag's value if that has spaces")
	}
	return nil
}

// refuseEmpty refuses the named flags if they are given with an empty value, which is what an unset shell variable gives.
func refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			return contract.CheckID("--"+name, "")
		}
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
