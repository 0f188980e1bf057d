package client

import (
	"context"
	"encoding/json"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// PutHeldOut stores or replaces a held-out set, in as many requests as it takes. Until the last, the old set stands.
func (c *Client) PutHeldOut(ctx context.Context, name string, scenarios []json.RawMessage) (contract.HeldOutSet, error) {
	const partBytes = 256 << 10 // Also below the limit on a document's values.
	for draft := ""; ; {
		count, size := 0, 0
		for ; count < len(scenarios) && (count == 0 || size+len(scenarios[count]) <= partBytes); count++ {
			size += len(scenarios[count])
		}
		request := contract.PutHeldOutRequest{Name: name, Scenarios: scenarios[:count], More: count < len(scenarios), Draft: draft}
		set, err := call[contract.HeldOutSet](ctx, c, events.HeldOutPut, request)
		if err != nil || !request.More {
			return set, err
		}
		scenarios, draft = scenarios[count:], set.Draft
	}
}

// HeldOut returns a held-out set with its scenarios' digests.
func (c *Client) HeldOut(ctx context.Context, name string) (contract.HeldOutSet, error) {
	return call[contract.HeldOutSet](ctx, c, events.HeldOutGet, contract.HeldOutNameRequest{Name: name})
}

// HeldOutSets lists the tenant's held-out sets, without their scenarios' digests.
func (c *Client) HeldOutSets(ctx context.Context) ([]contract.HeldOutSet, error) {
	reply, err := call[contract.ListHeldOutReply](ctx, c, events.HeldOutList, contract.Empty{})
	return reply.Sets, err
}

// DeleteHeldOut removes a held-out set, if it is stored.
func (c *Client) DeleteHeldOut(ctx context.Context, name string) error {
	return c.do(ctx, events.HeldOutDelete, contract.HeldOutNameRequest{Name: name})
}

// CheckProfile says whether a profile, and its baseline, may be evaluated on a held-out set.
func (c *Client) CheckProfile(ctx context.Context, request contract.CheckProfileRequest) (contract.CheckProfileReply, error) {
	return call[contract.CheckProfileReply](ctx, c, events.ProfileCheck, request)
}
