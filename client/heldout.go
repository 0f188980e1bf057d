package client

import (
	"context"
	"encoding/json"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// heldOutSets holds Client's methods for held-out sets.
type heldOutSets struct{ caller *caller }

// PutHeldOut stores or replaces a held-out set, in as many requests as it takes. The old set stays in use until the
// last request.
func (c *heldOutSets) PutHeldOut(ctx context.Context, name string, scenarios []json.RawMessage) (contract.HeldOutSet, error) {
	draft := ""
	for {
		count := scenariosInPart(scenarios)
		request := contract.PutHeldOutRequest{Name: name, Scenarios: scenarios[:count], More: count < len(scenarios), Draft: draft}
		set, err := call[contract.HeldOutSet](ctx, c.caller, events.HeldOutPut, request)
		if err != nil || !request.More {
			return set, err
		}
		scenarios, draft = scenarios[count:], set.Draft
	}
}

// scenariosInPart returns how many of the first scenarios go in one request. That is at least one, unless there are
// none.
func scenariosInPart(scenarios []json.RawMessage) int {
	const partBytes = 256 << 10 // This also keeps a request below the limit on the number of JSON values.
	size := 0
	for i, scenario := range scenarios {
		size += len(scenario)
		if i > 0 && size > partBytes {
			return i
		}
	}
	return len(scenarios)
}

// HeldOut returns a held-out set with its scenarios' digests.
func (c *heldOutSets) HeldOut(ctx context.Context, name string) (contract.HeldOutSet, error) {
	return call[contract.HeldOutSet](ctx, c.caller, events.HeldOutGet, contract.HeldOutNameRequest{Name: name})
}

// HeldOutSets lists the tenant's held-out sets, without their scenarios' digests.
func (c *heldOutSets) HeldOutSets(ctx context.Context) ([]contract.HeldOutSet, error) {
	reply, err := call[contract.ListHeldOutReply](ctx, c.caller, events.HeldOutList, contract.Empty{})
	return reply.Sets, err
}

// DeleteHeldOut removes a held-out set, if it is stored.
func (c *heldOutSets) DeleteHeldOut(ctx context.Context, name string) error {
	return c.caller.do(ctx, events.HeldOutDelete, contract.HeldOutNameRequest{Name: name})
}

// CheckProfile says whether a profile, and its baseline, may be evaluated on a held-out set.
func (c *heldOutSets) CheckProfile(ctx context.Context, request contract.CheckProfileRequest) (contract.CheckProfileReply, error) {
	return call[contract.CheckProfileReply](ctx, c.caller, events.ProfileCheck, request)
}
