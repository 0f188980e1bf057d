package conformance

import (
	"context"
	"fmt"

	"github.com/agentmesh/agentmesh/contract"
)

// resources checks a limit on memory, with a hog that is itself bounded. A vendor's sizes are the vendor's to enforce.
func (s claimChecks) resources(ctx context.Context) error {
	const limitMB, hogMB = 32, 96
	if s.claims.Capabilities.Limits == nil {
		return skip("the provider does not enforce limits itself")
	}
	request := s.ownRequest("small")
	request.Input.Resources.MemoryMB = limitMB
	created, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return err
	}
	env := created.Environment
	if !runsShell(env) {
		return skip("an agent needs more memory than this check gives")
	}
	// tail keeps a line until it has ended.
	hog := fmt.Sprintf("{ dd if=/dev/zero bs=1048576 count=%d; sleep 3; } | tail -n 1 >/dev/null", hogMB)
	started, err := s.Mesh.StartTurn(ctx, env.ID, s.script("hog", hog))
	if err != nil {
		return err
	}
	_, result, err := s.finish(ctx, started.ControlRef.RunID, contract.TurnFailed)
	if err != nil {
		return err
	}
	if result.Reason != contract.ReasonOutOfMemory {
		return fmt.Errorf("a turn past the limit on memory failed as %s", result.Reason)
	}
	_, _, err = s.say(ctx, env.ID, s.script("next", "echo usable"), "usable")
	return err
}
