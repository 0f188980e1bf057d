package coordinator

import (
	"cmp"
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// tokenHandler answers token.create. The bridge verifies the tokens.
type tokenHandler struct {
	environments store.Records[model.Environment]
	turns        store.Records[model.Turn]
	tenants      *store.Tenants
	keyring      *kv.Keyring
}

func (h tokenHandler) addRoutes(r routes) {
	r[events.TokenCreate] = decoded(h.create)
}

func (h tokenHandler) create(
	ctx context.Context, cmd command, request contract.CreateTokenRequest,
) (_ contract.CreateTokenReply, err error) {
	if request.RunID != "" {
		_, err = h.turns.Get(ctx, cmd.Tenant, request.RunID)
	} else {
		_, err = h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	}
	if err != nil {
		return contract.CreateTokenReply{}, err
	}
	// A token holds whole seconds. Rounding up keeps it valid for at least as long as was asked.
	ttl := cmp.Or(request.TTL.Duration(), contract.DefaultTokenTTL)
	expiresAt := time.Now().Add(ttl + time.Second - 1).Truncate(time.Second).UTC()
	signed, err := token.Sign(h.keyring, token.Grant{
		Scope:      token.Scope{Tenant: cmd.Tenant, RunID: request.RunID, EnvironmentID: request.EnvironmentID},
		Access:     cmp.Or(request.Access, contract.AccessRead),
		ExpiresAt:  expiresAt,
		Generation: h.tenants.Get(cmd.Tenant).Generation,
	})
	return contract.CreateTokenReply{Token: signed, ExpiresAt: expiresAt}, err
}
