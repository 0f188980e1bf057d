package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// CreateToken returns a short-lived token for one turn or one environment, which a browser can use at a bridge.
func (c *Client) CreateToken(ctx context.Context, request contract.CreateTokenRequest) (contract.CreateTokenReply, error) {
	return call[contract.CreateTokenReply](ctx, c, events.TokenCreate, request)
}
