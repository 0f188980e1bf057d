package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// tokens holds Client's method for scoped tokens.
type tokens struct{ caller *caller }

// CreateToken returns a short-lived token for one turn or one environment, which a browser can use at a bridge.
func (c *tokens) CreateToken(ctx context.Context, request contract.CreateTokenRequest) (contract.CreateTokenReply, error) {
	return call[contract.CreateTokenReply](ctx, c.caller, events.TokenCreate, request)
}
