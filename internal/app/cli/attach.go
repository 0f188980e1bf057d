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

func (a *app) attachCommand() *cobra.Command {
	var request contract.AttachRequest
	command := &cobra.Command{
		Use:   "attach ENV [-- COMMAND...]",
		Short: "Open a terminal in an environment, or return to one",
		Long: `Open a terminal in an environment, or return to one, and exit with its status.

Ctrl-] detaches and leaves it running. On a return, its last MiB of output is shown again.`,
		Example: "  agentmesh attach demo\n  agentmesh attach demo -- top",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			if request.EnvironmentID = env.ID; len(args) > 0 {
				request.Command = script(args)
			}
			request.Cols, request.Rows = a.windowSize()
			a.mayTakeEffect("terminal ls " + env.ID)
			terminal, err := mesh.Attach(ctx, request)
			if err != nil {
				return err
			}
			if err = a.relay(ctx, terminal); !errors.Is(err, errDetached) && ctx.Err() == nil {
				return err
			}
			a.note("\ndetached; return with: agentmesh attach %s --terminal %s", env.ID, terminal.Ref.TerminalSessionID)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			defer cancel()
			_ = terminal.Detach(ctx) // Otherwise the terminal only waits a little for this reader.
			return nil
		}),
	}
	command.Flags().StringVarP(&request.TerminalSessionID, "terminal", "t", "", `the terminal to return to, from "agentmesh terminal ls"`)
	command.Flags().StringVar(&request.Cwd, "cwd", "", "working directory, relative to the workspace")
	return command
}

// windowSize returns zeros unless the output is a terminal.
func (a *app) windowSize() (cols, rows int) {
	if file, ok := a.stdout.(*os.File); ok {
		cols, rows, _ = term.GetSize(int(file.Fd()))
	}
	return max(0, cols), max(0, rows)
}

// relay connects the user to a terminal until it exits, or they detach.
func (a *app) relay(ctx context.Context, terminal *client.Terminal) error {
	if file, ok := a.stdin.(*os.File); ok {
		if before, err := term.MakeRaw(int(file.Fd())); err == nil {
			defer term.Restore(int(file.Fd()), before) //nolint:errcheck // Nothing else can be tried.
		}
	}
	parts, ctx := errgroup.WithContext(ctx)
	keys := make(chan []byte, 256)
	detached := make(chan struct{})
	go a.readKeys(ctx, keys, detached) // Reading standard input cannot be interrupted, so this may end with the program.
	parts.Go(func() error { return a.printFrames(ctx, terminal) })
	parts.Go(func() error { return a.sendInput(ctx, terminal, keys) })
	parts.Go(func() error { // Apart from the input, so that one can also leave while the mesh is down.
		select {
		case <-detached:
			_ = wait.Sleep(ctx, 200*time.Millisecond) // For what was typed just before.
			return errDetached
		case <-ctx.Done():
			return nil
		}
	})
	return parts.Wait()
}

func (a *app) readKeys(ctx context.Context, keys chan<- []byte, detached chan<- struct{}) {
	for buffer := make([]byte, 4096); ; {
		n, err := a.stdin.Read(buffer)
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

func (a *app) sendInput(ctx context.Context, terminal *client.Terminal, keys <-chan []byte) (err error) {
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
			if cols, rows := a.windowSize(); cols > 0 && rows > 0 {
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

// printFrames always returns an error, if only the exit status.
func (a *app) printFrames(ctx context.Context, terminal *client.Terminal) error {
	status := exitStatus(exitFailure)
	for frame, err := range terminal.Frames(ctx, nil) {
		if frame.Type == contract.FrameError {
			frame.Data = "\r\n[" + frame.Message + "]\r\n"
		}
		if frame.ExitCode != nil {
			status = exitStatus(*frame.ExitCode)
		}
		if err == nil {
			err = a.print(frame, frame.Data)
		}
		if err != nil {
			return err
		}
	}
	return status
}

func (a *app) terminalCommand() *cobra.Command {
	return group("terminal", "List and end the terminals that attach has opened", &cobra.Command{
		Use: "ls ENV", Aliases: []string{"list"}, Short: "List an environment's terminals", Args: cobra.ExactArgs(1),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			terminals, err := mesh.Terminals(ctx, env.ID)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "RUNNING", "ACTIVE", "COMMAND"}}
			for _, t := range terminals {
				rows = append(rows, []string{t.TerminalSessionID, strconv.FormatBool(t.IsRunning), timestamp(t.LastActivityAt), cell(cmp.Or(t.Command, t.Shell))})
			}
			return a.print(contract.ListTerminalsReply{Terminals: terminals}, table(rows...))
		}),
	}, &cobra.Command{
		Use: "rm ENV TERMINAL", Aliases: []string{"close"}, Short: "End a terminal and what runs in it", Args: cobra.ExactArgs(2),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			a.mayTakeEffect("terminal ls " + env.ID)
			if err := mesh.CloseTerminal(ctx, env.ID, args[0]); err != nil {
				return err
			}
			return a.print(contract.Empty{}, "")
		}),
	})
}
