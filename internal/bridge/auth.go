package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/token"
)

const minTokenLength = 16

// tokens maps a token's hash to its tenant. Looking up the hash keeps the time taken from revealing a prefix.
type tokens map[[sha256.Size]byte]string

func parseTokens(entries []string) (tokens, error) {
	parsed := tokens{}
	for i, entry := range entries {
		tenant, token, _ := strings.Cut(strings.TrimSpace(entry), ":")
		if events.CheckTenant(tenant) != nil || len(token) < minTokenLength {
			return nil, fmt.Errorf("token %d must be a tenant's name, a colon and at least %d characters", i+1, minTokenLength)
		}
		hash := sha256.Sum256([]byte(token))
		if other, taken := parsed[hash]; taken && other != tenant {
			return nil, fmt.Errorf("tenants %s and %s have the same token", other, tenant)
		}
		parsed[hash] = tenant
	}
	return parsed, nil
}

var errExpired = contract.Errorf(contract.Unauthenticated,
	"the token has expired; get another with token.create, and resume from your last event").WithReason(contract.ReasonTokenExpired)

var errRevoked = contract.Errorf(contract.Unauthenticated, "the token has been revoked")

// authenticate returns what a token allows: a tenant's own, or a scoped one.
func (b *bridge) authenticate(ctx context.Context, text string) (token.Grant, error) {
	if tenant, known := b.tokens[sha256.Sum256([]byte(text))]; known {
		return token.Grant{Scope: token.Scope{Tenant: tenant}, Access: contract.AccessControl}, nil
	}
	tenant, wellFormed := b.db.Tenants.Holder(text)
	if tenant == "" && wellFormed { // The token may be newer than this bridge's copy of the tenants.
		if err := b.db.Tenants.Refresh(ctx); err != nil {
			return token.Grant{}, err
		}
		tenant, _ = b.db.Tenants.Holder(text)
	}
	if tenant != "" {
		return token.Grant{Scope: token.Scope{Tenant: tenant}, Access: contract.AccessControl, Bearer: text}, nil
	}
	grant, err := token.Verify(b.db.Keyring, text)
	switch {
	case errors.Is(err, token.ErrExpired):
		return grant, errExpired
	case err != nil:
		return grant, contract.Errorf(contract.Unauthenticated,
			`the token is missing or unknown; send "Authorization: Bearer <token>"`)
	}
	return grant, b.checkGrant(grant)
}

// checkGrant returns an error if a grant has expired or been revoked.
func (b *bridge) checkGrant(grant token.Grant) error {
	switch {
	case !grant.ExpiresAt.IsZero() && !time.Now().Before(grant.ExpiresAt):
		return errExpired
	case !grant.Whole() && grant.Generation < b.db.Tenants.Get(grant.Tenant).Generation:
		return errRevoked
	case grant.Bearer != "":
		if holder, _ := b.db.Tenants.Holder(grant.Bearer); holder == "" {
			return errRevoked
		}
	}
	return nil
}

// whileValid returns a context that ends when the grant expires. It does not end at a revocation, which the caller must
// look for with checkGrant.
func whileValid(ctx context.Context, grant token.Grant) (context.Context, context.CancelFunc) {
	if grant.ExpiresAt.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, grant.ExpiresAt)
}

func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
