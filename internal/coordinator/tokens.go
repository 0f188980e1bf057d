package coordinator

import (
	"cmp"
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model/token"
)

func (c *Coordinator) createToken(ctx context.Context, cmd call, request contract.CreateTokenRequest) (reply contract.CreateTokenReply, err error) {
	if request.RunID != "" {
		_, err = c.store.Turns(cmd.Tenant).Get(ctx, request.RunID)
	} else {
		_, err = c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	}
	if err != nil {
		return reply, err
	}
	// A token holds whole seconds, and rounding up keeps it good for as long as was asked.
	reply.ExpiresAt = time.Now().Add(cmp.Or(request.TTL.Duration(), contract.DefaultTokenTTL) + time.Second - 1).Truncate(time.Second).UTC()
	reply.Token, err = token.Sign(c.store.Keyring, token.Grant{
		Scope:  token.Scope{Tenant: cmd.Tenant, RunID: request.RunID, EnvironmentID: request.EnvironmentID},
		Access: cmp.Or(request.Access, contract.AccessRead), ExpiresAt: reply.ExpiresAt, Generation: c.store.Tenants.Get(cmd.Tenant).Generation,
	})
	return reply, err
}
