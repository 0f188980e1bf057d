package acp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/providers"
)

// exitTimeout is how long an agent may take to save its session and exit.
const exitTimeout = 3 * time.Second

// End ends a process that is marked as ending, and removes what the sandbox keeps for it. It is safe to repeat.
// The agent is asked to exit before it is killed, because a kill also ends the servers that it has left in the background.
func End(ctx context.Context, sandboxes Sandboxes, sandboxID string, agent model.Agent) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := sandboxes.CloseInput(ctx, sandboxID, agent.Name)
	if err == nil {
		awaitExit(ctx, sandboxes, sandboxID, agent)
	} else if errors.Is(err, providers.ErrNotFound) {
		return err
	}
	return remove(ctx, sandboxes, sandboxID, agent.Name)
}

// remove kills a process if it still runs, and deletes its output and its files. It names no generation,
// because those may outlast their instance.
func remove(ctx context.Context, sandboxes Sandboxes, sandboxID, process string) error {
	released := sandboxes.ReleaseProcess(ctx, sandboxID, process)
	_, err := execute(ctx, sandboxes, providers.Instance{SandboxID: sandboxID}, cleanUp(processDir(process)))
	return errors.Join(released, err)
}

func awaitExit(ctx context.Context, sandboxes Sandboxes, sandboxID string, agent model.Agent) {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	from, _ := parseHandover(cmp.Or(agent.Left, agent.Found)) // Without it, the output is read from its start.
	for output, err := range sandboxes.ProcessOutput(ctx, sandboxID, agent.Name, from.Offset) {
		if err != nil || output.Exit != nil {
			return
		}
	}
}

// execute runs one of the backend's own scripts. Neither its exit status nor a refusal is returned as an error, which
// would be retried: an agent can make the script fail permanently, as by filling the disk, and the turn must still end.
func execute(ctx context.Context, sandboxes Sandboxes, in providers.Instance, script string) (contract.ExecReply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	command := providers.Command{Script: script, Timeout: contract.ToMillis(callTimeout / 2), Generation: in.Generation}
	reply, err := sandboxes.Exec(ctx, in.SandboxID, command)
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		return contract.ExecReply{ExitCode: 1, Stderr: refusal.Message}, nil
	}
	if err != nil {
		return reply, fmt.Errorf("run a script beside the agent: %w", err)
	}
	return reply, nil
}
