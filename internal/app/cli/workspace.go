package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// workspaceCommands are the commands of the group env that work inside a sandbox.
type workspaceCommands struct{ *connector }

func (c workspaceCommands) execCommand() *cobra.Command {
	var request contract.ExecRequest
	var variables []string
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "exec ENV [--] COMMAND...",
		Short:   "Run a short command, and exit with its status",
		Example: "  agentmesh env exec demo 'ls | wc -l'\n  agentmesh env exec demo -- ls -l",
		Args:    cobra.MinimumNArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) (err error) {
			request.EnvironmentID, request.Command, request.Timeout = env.ID, script(args), contract.ToMillis(timeout)
			if request.Env, err = addPairs(nil, "env", variables); err != nil {
				return err
			}
			c.ui.showWaking(env)
			// Without a terminal, this line would be taken for the command's own output.
			if c.ui.progress.onTerminal() && !env.Status.Asleep() {
				c.ui.progress.show("running")
			}
			c.ui.ifInterrupted("If the command has started, it goes on until it ends or its %v are up.\n"+
				"  Find it: agentmesh env exec %s 'ps x'",
				timeout, env.ID)
			reply, err := mesh.Exec(ctx, request)
			if err != nil {
				return err
			}
			if err := c.ui.print(reply, reply.Stdout); err != nil {
				return err
			}
			if !c.ui.json {
				fmt.Fprint(c.ui.stderr, reply.Stderr)
			}
			if reply.Truncated {
				c.ui.note("agentmesh: the output was cut; `agentmesh run` keeps all of it")
			}
			if reply.TimedOut {
				c.ui.note("agentmesh: the command was killed after %v; see --timeout", timeout)
				return exitStatus(exitTimeout)
			}
			return exitStatus(reply.ExitCode)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&request.Cwd, "cwd", "", "working directory, relative to the workspace")
	flags.StringArrayVar(&variables, "env", nil, "environment variable as NAME=VALUE; repeatable")
	flags.DurationVar(&timeout, "timeout", contract.DefaultExecTimeout, "when to kill the command")
	flags.StringVar(&request.OperationID, "operation-id", "", "run at most once under this id, and make retries safe")
	return command
}

func (c workspaceCommands) readCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "read ENV PATH",
		Short: "Print a file from the workspace",
		Args:  cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			c.ui.showWaking(env)
			content, err := mesh.ReadFile(ctx, env.ID, args[0])
			if err != nil {
				return err
			}
			return c.ui.printFile(content)
		}),
	}
}

// printFile prints a file's bytes as they are, or with --json in base64.
func (ui *stdio) printFile(content []byte) error {
	reply := map[string]string{"encoding": string(contract.Base64), "content": base64.StdEncoding.EncodeToString(content)}
	return ui.print(reply, string(content))
}

func (c workspaceCommands) writeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "write ENV PATH [FILE]",
		Short:   "Write a file, or standard input, to the workspace",
		Example: "  agentmesh env write demo test.sh ./test.sh",
		Args:    cobra.RangeArgs(2, 3),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			content, err := c.ui.readInput(optionalPath(args, 1), contract.MaxBulkBytes)
			if err != nil {
				return err
			}
			c.ui.mayTakeEffect("env read " + env.ID + " " + shellword.Quote(args[0]))
			c.ui.showWaking(env)
			if err := mesh.WriteFile(ctx, env.ID, args[0], content); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
}

func (c workspaceCommands) filesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "files ENV [FOLDER]",
		Short: "List a folder of the workspace",
		Args:  cobra.RangeArgs(1, 2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			c.ui.showWaking(env)
			reply, err := mesh.Files(ctx, env.ID, cmp.Or(args...))
			if err != nil {
				return err
			}
			rows := [][]string{{"TYPE", "SIZE", "MODIFIED", "NAME"}}
			for _, entry := range reply.Entries {
				bytes := "-"
				if entry.Type == contract.TypeFile {
					bytes = size(entry.Size)
				}
				rows = append(rows, []string{string(entry.Type), bytes, timestamp(entry.ModifiedAt), escaped(entry.Name)})
			}
			if err := c.ui.print(reply, table(rows...)); err != nil {
				return err
			}
			if reply.Truncated {
				c.ui.note("agentmesh: the list was cut; for all of it, use: agentmesh run %s ls", env.ID)
			}
			return nil
		}),
	}
}
