package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// detachKey is Ctrl-].
	detachKey = 0x1d
	endOfFile = 0x04
)

var errDetached = errors.New("detached")

// terminalCommands are attach and the group terminal.
type terminalCommands struct{ *connector }

func (c terminalCommands) attachCommand() *cobra.Command {
	var request contract.AttachRequest
	command := &cobra.Command{
		Use:   "attach ENV [-- COMMAND...]",
		Short: "Open a terminal in an environment, or return to one",
		Long: `Open a terminal in an environment, or return to one, and exit with its status.

Ctrl-] detaches and leaves it running. On a return, its last MiB of output is shown again.`,
		Example: "  agentmesh attach demo\n  agentmesh attach demo -- top",
		Args:    cobra.MinimumNArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			request.EnvironmentID = env.ID
			if len(args) > 0 {
				request.Command = script(args)
			}
			request.Cols, request.Rows = c.windowSize()
			c.ui.mayTakeEffect("terminal ls " + env.ID)
			terminal, err := mesh.Attach(ctx, request)
			if err != nil {
				return err
			}
			err = c.relay(ctx, terminal)
			if !errors.Is(err, errDetached) && ctx.Err() == nil {
				return err
			}
			c.ui.note("\ndetached; return with: agentmesh attach %s --terminal %s", env.ID, terminal.Ref.TerminalSessionID)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			defer cancel()
			_ = terminal.Detach(ctx) // If this fails, the terminal only waits a little longer for this reader.
			return nil
		}),
	}
	command.Flags().StringVarP(&request.TerminalSessionID, "terminal", "t", "",
		`the terminal to return to, from "agentmesh terminal ls"`)
	command.Flags().StringVar(&request.Cwd, "cwd", "", "working directory, relative to the workspace")
	return command
}

// windowSize returns zeros unless the output is a terminal.
func (c terminalCommands) windowSize() (cols, rows int) {
	if file, ok := c.ui.stdout.(*os.File); ok {
		cols, rows, _ = term.GetSize(int(file.Fd()))
	}
	return max(0, cols), max(0, rows)
}

// relay connects the user to a terminal until it exits, or they detach.
func (c terminalCommands) relay(ctx context.Context, terminal *client.Terminal) error {
	if file, ok := c.ui.stdin.(*os.File); ok {
		if before, err := term.MakeRaw(int(file.Fd())); err == nil {
			defer term.Restore(int(file.Fd()), before) //nolint:errcheck // Nothing else can be tried.
		}
	}
	parts, ctx := errgroup.WithContext(ctx)
	keys := make(chan []byte, 256)
	detached := make(chan struct{})
	go c.readKeys(ctx, keys, detached) // Reading standard input cannot be interrupted, so this may end with the program.
	parts.Go(func() error { return c.printFrames(ctx, terminal) })
	parts.Go(func() error { return c.sendInput(ctx, terminal, keys) })
	// Detaching has its own goroutine, so that it also works while sendInput is waiting for a mesh that is down.
	parts.Go(func() error {
		select {
		case <-detached:
			_ = wait.Sleep(ctx, 200*time.Millisecond) // Let the keys that were typed just before reach the terminal.
			return errDetached
		case <-ctx.Done():
			return nil
		}
	})
	return parts.Wait()
}

func (c terminalCommands) readKeys(ctx context.Context, keys chan<- []byte, detached chan<- struct{}) {
	buffer := make([]byte, 4096)
	for {
		n, err := c.ui.stdin.Read(buffer)
		typed, _, detaches := bytes.Cut(bytes.Clone(buffer[:n]), []byte{detachKey})
		if err != nil && !detaches {
			typed = append(typed, endOfFile)
		}
		select {
		case keys <- typed:
		case <-ctx.Done():
			return
		}
		if detaches {
			close(detached)
		}
		if detaches || err != nil {
			return
		}
	}
}

func (c terminalCommands) sendInput(ctx context.Context, terminal *client.Terminal, keys <-chan []byte) (err error) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for err == nil {
		select {
		case typed := <-keys:
			for len(keys) > 0 {
				typed = append(typed, <-keys...)
			}
			err = terminal.Input(ctx, typed)
		case <-resized:
			if cols, rows := c.windowSize(); cols > 0 && rows > 0 {
				err = terminal.Resize(ctx, cols, rows)
			}
		case <-ctx.Done():
			return nil
		}
	}
	if contract.CodeOf(err) == contract.Gone {
		return nil // The frames say how it ended.
	}
	return err
}

// printFrames prints the terminal's output. It never returns nil: a normal end gives an exitStatus.
func (c terminalCommands) printFrames(ctx context.Context, terminal *client.Terminal) error {
	status := exitStatus(exitFailure)
	for frame, err := range terminal.Frames(ctx, nil) {
		if err != nil {
			return err
		}
		if frame.Type == contract.FrameError {
			frame.Data = "\r\n[" + frame.Message + "]\r\n"
		}
		if frame.ExitCode != nil {
			status = exitStatus(*frame.ExitCode)
		}
		if err := c.ui.print(frame, frame.Data); err != nil {
			return err
		}
	}
	return status
}

func (c terminalCommands) group() *cobra.Command {
	list := &cobra.Command{
		Use: "ls ENV", Aliases: []string{"list"}, Short: "List an environment's terminals", Args: cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			terminals, err := mesh.Terminals(ctx, env.ID)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "RUNNING", "ACTIVE", "COMMAND"}}
			for _, t := range terminals {
				command := cell(cmp.Or(t.Command, t.Shell))
				rows = append(rows, []string{
					t.TerminalSessionID, strconv.FormatBool(t.IsRunning), timestamp(t.LastActivityAt), command,
				})
			}
			return c.ui.print(contract.ListTerminalsReply{Terminals: terminals}, table(rows...))
		}),
	}
	remove := &cobra.Command{
		Use: "rm ENV TERMINAL", Aliases: []string{"close"}, Short: "End a terminal and what runs in it", Args: cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			c.ui.mayTakeEffect("terminal ls " + env.ID)
			if err := mesh.CloseTerminal(ctx, env.ID, args[0]); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
	return group("terminal", "List and end the terminals that attach has opened", list, remove)
}
