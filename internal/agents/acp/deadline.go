package acp

import (
	"context"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/providers"
)

// A process may outlive its turn, so it cannot be started with the turn's timeout. The worker kills it at the deadline instead.
// In case no worker is there, a watchdog in the sandbox freezes the agent at the same time, and the next worker kills it.

// pidFile is the file, in a process's directory, that has the id of its shell while that runs.
const pidFile = ".pid"

func deadlineOf(turn agents.Turn) (_ time.Time, has bool) {
	return turn.StartedAt.Add(turn.Input.Timeout.Duration()), turn.Input.Timeout > 0
}

func watchdogName(turn agents.Turn) string { return turn.Ref.RunID + "-watchdog" }

// startWatchdog starts the watchdog of a turn that has a timeout. That turn may come to have either of two processes.
func (b Backend) startWatchdog(ctx context.Context, turn agents.Turn, process string) error {
	deadline, has := deadlineOf(turn)
	if !has {
		return nil
	}
	const script = `sleep %d || exit
for file in %s/%s %s/%[3]s; do read -r pid <"$file" && { kill -s STOP -- "-$pid" || kill -s STOP "$pid"; }; done`
	seconds := max(0, time.Until(deadline)/time.Second) + 1
	return b.Sandboxes.StartProcess(ctx, turn.SandboxID, watchdogName(turn), providers.Command{
		Script: fmt.Sprintf(script, seconds, processDir(process), pidFile, processDir(turn.Ref.RunID)), Generation: turn.Generation,
	})
}

func (b Backend) releaseWatchdog(ctx context.Context, turn agents.Turn) error {
	if _, has := deadlineOf(turn); !has {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return b.Sandboxes.ReleaseProcess(ctx, turn.SandboxID, watchdogName(turn))
}

// timeUp returns a channel that fires at the turn's deadline, or never.
func (c *conversation) timeUp() <-chan time.Time {
	if deadline, has := deadlineOf(c.turn); has {
		return time.After(time.Until(deadline))
	}
	return nil
}

func (c *conversation) overdue() bool {
	deadline, has := deadlineOf(c.turn)
	return has && !time.Now().Before(deadline)
}
