package conformance

import (
	"context"
	"errors"
	"strings"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// attacher is the part of a client that the check of terminals needs.
type attacher interface {
	Attach(context.Context, contract.AttachRequest) (*client.Terminal, error)
}

func (s claimChecks) terminal(ctx context.Context) error {
	mesh, env, err := extendedAndShared[attacher](ctx, s.suite)
	if err != nil {
		return err
	}
	first, err := mesh.Attach(ctx, contract.AttachRequest{
		EnvironmentID: env.ID, Cols: 90, Rows: 20, Command: `stty size; read -r line; stty size; echo "[$line]"; exit 5`,
	})
	if s.claims.Capabilities.InteractiveTerminal == nil {
		return refused("a terminal, which is not claimed,", err, contract.Unsupported)
	}
	if err != nil {
		return err
	}
	if _, _, err := watch(ctx, first, "20 90"); err != nil {
		return err
	}
	if err := first.Resize(ctx, 70, 10); err != nil {
		return err
	}
	if err := first.Detach(ctx); err != nil {
		return err
	}
	second, err := mesh.Attach(ctx, contract.AttachRequest{EnvironmentID: env.ID, TerminalSessionID: first.Ref.TerminalSessionID})
	if err == nil {
		err = second.Input(ctx, []byte("é\r"))
	}
	if err != nil {
		return err
	}
	screen, last, err := watch(ctx, second, "")
	if err != nil {
		return err
	}
	return errors.Join(
		expect(screen == "20 90\r\né\r\n10 70\r\n[é]\r\n", "after a reattach the screen has %q", screen),
		expect(last.ExitCode != nil && *last.ExitCode == 5, "the last frame is %+v", last),
	)
}

// watch returns a terminal's output until it has a marker or, for "", until the exit.
func watch(ctx context.Context, terminal *client.Terminal, marker string) (screen string, last contract.TerminalFrame, _ error) {
	for frame, err := range terminal.Frames(ctx, nil) {
		if err != nil {
			return screen, last, err
		}
		screen, last = screen+frame.Data, frame
		if marker != "" && strings.Contains(screen, marker) {
			break
		}
	}
	return screen, last, expect(strings.Contains(screen, marker), "the screen has %q, without %q", screen, marker)
}
