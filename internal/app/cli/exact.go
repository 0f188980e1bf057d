package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// exactCommands is the group exact.
type exactCommands struct{ *connector }

func (c exactCommands) group() *cobra.Command {
	list := c.listing("List the live exact environments", func(ctx context.Context, mesh *client.Client) error {
		return printEnvironments(c.ui, mesh.ExactEnvironments(ctx, contract.ListExactRequest{}), false)
	})
	logs := c.processCommand("logs", "Print a process's output from its start, and exit with its status", c.followProcess)
	kill := c.processCommand("kill", "End a process and all that it started", c.killProcess)
	return group("exact", "Run programs in an image, with nothing added",
		c.createCommand(), list, c.spawnCommand(), c.processesCommand(), logs, kill)
}

func (c exactCommands) killProcess(ctx context.Context, mesh *client.Client, id string, pid int) error {
	c.ui.mayTakeEffect("exact ps " + id)
	if err := mesh.Kill(ctx, contract.KillRequest{EnvironmentID: id, PID: pid}); err != nil {
		return err
	}
	return c.ui.print(contract.Empty{}, "")
}

func (c exactCommands) createCommand() *cobra.Command {
	var (
		f       keyFlags
		request contract.CreateExactRequest
		ttl     time.Duration
	)
	in := &request.Input
	command := &cobra.Command{
		Use:     "create IMAGE",
		Short:   "Create an exact environment and print its id",
		Example: `  agentmesh exact create "$(agentmesh image import alpine.tar)" --key grade-7 --memory 256`,
		Args:    cobra.ExactArgs(1),
	}
	flags := command.Flags()
	f.define(flags)
	flags.StringVar(&request.Provider, "provider", "", "provider, instead of the mesh's default")
	flags.StringArrayVar(&in.Egress.AllowDomains, "allow-domain", nil, "a domain that processes may reach; repeatable")
	flags.Float64Var(&in.Resources.CPU, "cpu", 1, "cores")
	flags.Int64Var(&in.Resources.MemoryMB, "memory", 1024, "memory in MB")
	flags.Int64Var(&in.Resources.DiskMB, "disk", 1024, "room for changes to the image, in MB")
	flags.DurationVar(&ttl, "ttl", time.Hour, "lifetime")
	command.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
		if in.Metadata, err = f.parse(flags); err != nil {
			return err
		}
		in.Image, in.IdempotencyKey, in.MaxLifetime = args[0], cmp.Or(f.key, rand.Text()), contract.ToMillis(ttl)
		in.Egress.Mode = contract.EgressBlocked
		if in.Egress.AllowDomains != nil {
			in.Egress.Mode = contract.EgressStrict
		}
		c.ui.progress.show("creating the environment")
		c.ui.mayTakeEffect("exact ls")
		reply, err := mesh.CreateExact(ctx, request)
		if err != nil {
			return err
		}
		return printCreated(c.ui, reply)
	})
	return command
}

func (c exactCommands) spawnCommand() *cobra.Command {
	var (
		request   contract.SpawnRequest
		variables []string
		stdin     string
		timeout   time.Duration
		detach    bool
	)
	command := &cobra.Command{
		Use:     "run ENV [--] PROGRAM [ARGUMENT...]",
		Short:   "Start a program without a shell, print its output, and exit with its status",
		Example: "  agentmesh exact run grade-7 --env PATH=/bin -- ls -l /",
		Args:    cobra.MinimumNArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) (err error) {
			request.EnvironmentID, request.Timeout = env.ID, contract.ToMillis(timeout)
			request.Executable, request.Args = args[0], args[1:]
			if request.Env, err = addPairs(nil, "env", variables); err != nil {
				return err
			}
			if stdin != "" {
				content, err := c.ui.readInput(stdin, contract.MaxBulkBytes)
				if err != nil {
					return err
				}
				request.Stdin = string(content)
			}
			c.ui.mayTakeEffect("exact ps " + env.ID)
			process, err := mesh.Spawn(ctx, request)
			if err != nil {
				return err
			}
			if detach {
				return c.ui.print(process, fmt.Sprintln(process.PID))
			}
			return c.followProcess(ctx, mesh, env.ID, process.PID)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&request.Cwd, "cwd", "/", "working directory")
	flags.StringArrayVar(&variables, "env", nil, "environment variable as NAME=VALUE; repeatable, and there are no others")
	flags.StringVar(&stdin, "stdin", "", "text file to give it as input, or - for standard input")
	flags.DurationVar(&timeout, "timeout", 0, "when to kill it")
	flags.StringVar(&request.OperationID, "operation-id", "", "run at most once under this id")
	flags.BoolVarP(&detach, "detach", "d", false, "print the pid and return at once")
	return command
}

// processAction is what a command does to the process pid of the environment id.
type processAction func(ctx context.Context, mesh *client.Client, id string, pid int) error

func (c exactCommands) processCommand(name, summary string, run processAction) *cobra.Command {
	return &cobra.Command{
		Use: name + " ENV PID", Short: summary, Args: cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			pid, err := strconv.Atoi(args[0])
			if err != nil {
				return fmt.Errorf("%q is not a pid; see: agentmesh exact ps %s", args[0], env.ID)
			}
			return run(ctx, mesh, env.ID, pid)
		}),
	}
}

// followProcess prints a process's output and exits with its status. Under --json it prints a line for each piece of
// output, and then one for the status.
func (c exactCommands) followProcess(ctx context.Context, mesh *client.Client, id string, pid int) error {
	c.ui.ifInterrupted("The process goes on.\n  Resume: agentmesh exact logs %s %d\n  Stop:   agentmesh exact kill %[1]s %[2]d",
		id, pid)
	var printing sync.Mutex
	printPiece := func(stream contract.Stream, out io.Writer, text string) error {
		printing.Lock()
		defer printing.Unlock()
		c.ui.progress.stop()
		if c.ui.json {
			return c.ui.print(map[contract.Stream]string{stream: text}, "")
		}
		_, err := io.WriteString(out, text)
		return err
	}
	readers, reading := errgroup.WithContext(ctx)
	for stream, out := range map[contract.Stream]io.Writer{contract.Stdout: c.ui.output(), contract.Stderr: c.ui.stderr} {
		readers.Go(func() error {
			for text, err := range mesh.Output(reading, id, pid, stream) {
				if err != nil {
					return err
				}
				if err := printPiece(stream, out, text); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	process, err := mesh.AwaitProcess(ctx, id, pid)
	if err != nil {
		return err
	}
	status := exitStatus(process.ExitCode)
	if process.Termination.Kind != contract.TerminatedByExit {
		c.ui.note("agentmesh: %s", processStatus(process))
	}
	if process.Termination.Kind == contract.TerminatedByTimeout {
		status = exitTimeout
	}
	return c.ui.printAndExit(process, "", status)
}

func processStatus(process contract.Process) string {
	switch end := process.Termination; {
	case end == nil:
		return "running"
	case end.Kind == contract.TerminatedByExit:
		return fmt.Sprint("exited with ", process.ExitCode)
	case end.Kind == contract.TerminatedBySignal:
		return "ended by " + end.Signal
	case end.Kind == contract.TerminatedByTimeout:
		return fmt.Sprint("timed out after ", end.Timeout.Duration())
	}
	return "killed"
}

func (c exactCommands) processesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ps ENV", Short: "List the processes, ended ones too", Args: cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			processes, err := mesh.Processes(ctx, env.ID)
			if err != nil {
				return err
			}
			rows := [][]string{{"PID", "STATUS"}}
			for _, process := range processes {
				rows = append(rows, []string{strconv.Itoa(process.PID), processStatus(process)})
			}
			return c.ui.print(contract.ListProcessesReply{Processes: processes}, table(rows...))
		}),
	}
}
