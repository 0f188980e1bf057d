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

func (a *app) exactCommand() *cobra.Command {
	list := a.listing("List the live exact environments", func(ctx context.Context, mesh *client.Client) error {
		return a.printEnvironments(mesh.ExactEnvironments(ctx, contract.ListExactRequest{}), false)
	})
	logs := a.processCommand("logs", "Print a process's output from its start, and exit with its status", a.followProcess)
	kill := a.processCommand("kill", "End a process and all that it started", func(ctx context.Context, mesh *client.Client, id string, pid int) error {
		a.mayTakeEffect("exact ps " + id)
		if err := mesh.Kill(ctx, contract.KillRequest{EnvironmentID: id, PID: pid}); err != nil {
			return err
		}
		return a.print(contract.Empty{}, "")
	})
	return group("exact", "Run programs in an image, with nothing added", a.createExactCommand(), list, a.spawnCommand(), a.processesCommand(), logs, kill)
}

func (a *app) createExactCommand() *cobra.Command {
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
	command.RunE = a.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
		if in.Metadata, err = f.parse(flags); err != nil {
			return err
		}
		in.Image, in.IdempotencyKey, in.MaxLifetime = args[0], cmp.Or(f.key, rand.Text()), contract.ToMillis(ttl)
		if in.Egress.Mode = contract.EgressBlocked; in.Egress.AllowDomains != nil {
			in.Egress.Mode = contract.EgressStrict
		}
		a.progress.show("creating the environment")
		a.mayTakeEffect("exact ls")
		reply, err := mesh.CreateExact(ctx, request)
		if err != nil {
			return err
		}
		return a.printCreated(reply)
	})
	return command
}

func (a *app) spawnCommand() *cobra.Command {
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
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) (err error) {
			request.EnvironmentID, request.Executable, request.Args, request.Timeout = env.ID, args[0], args[1:], contract.ToMillis(timeout)
			if request.Env, err = addPairs(nil, "env", variables); err != nil {
				return err
			}
			if stdin != "" {
				content, err := a.readInput(stdin, contract.MaxBulkBytes)
				if err != nil {
					return err
				}
				request.Stdin = string(content)
			}
			a.mayTakeEffect("exact ps " + env.ID)
			process, err := mesh.Spawn(ctx, request)
			if err != nil {
				return err
			}
			if detach {
				return a.print(process, fmt.Sprintln(process.PID))
			}
			return a.followProcess(ctx, mesh, env.ID, process.PID)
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

func (a *app) processCommand(name, summary string, run func(ctx context.Context, mesh *client.Client, id string, pid int) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " ENV PID", Short: summary, Args: cobra.ExactArgs(2),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			pid, err := strconv.Atoi(args[0])
			if err != nil {
				return fmt.Errorf("%q is not a pid; see: agentmesh exact ps %s", args[0], env.ID)
			}
			return run(ctx, mesh, env.ID, pid)
		}),
	}
}

// followProcess prints, under --json, a line for each piece of output and then the status.
func (a *app) followProcess(ctx context.Context, mesh *client.Client, id string, pid int) error {
	a.ifInterrupted("The process goes on.\n  Resume: agentmesh exact logs %s %d\n  Stop:   agentmesh exact kill %[1]s %[2]d", id, pid)
	var printing sync.Mutex
	readers, reading := errgroup.WithContext(ctx)
	for stream, out := range map[contract.Stream]io.Writer{contract.Stdout: a.output(), contract.Stderr: a.stderr} {
		readers.Go(func() error {
			for text, err := range mesh.Output(reading, id, pid, stream) {
				printing.Lock()
				if a.progress.stop(); err == nil && a.json {
					err = a.print(map[contract.Stream]string{stream: text}, "")
				} else if err == nil {
					_, err = io.WriteString(out, text)
				}
				if printing.Unlock(); err != nil {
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
		a.note("agentmesh: %s", processStatus(process))
	}
	if process.Termination.Kind == contract.TerminatedByTimeout {
		status = exitTimeout
	}
	return a.printAndExit(process, "", status)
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

func (a *app) processesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ps ENV", Short: "List the processes, ended ones too", Args: cobra.ExactArgs(1),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			processes, err := mesh.Processes(ctx, env.ID)
			if err != nil {
				return err
			}
			rows := [][]string{{"PID", "STATUS"}}
			for _, process := range processes {
				rows = append(rows, []string{strconv.Itoa(process.PID), processStatus(process)})
			}
			return a.print(contract.ListProcessesReply{Processes: processes}, table(rows...))
		}),
	}
}
