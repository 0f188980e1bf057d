package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/token"
)

const minTokenLength = 16

// tokens maps a token's hash to its tenant. Looking up the hash keeps the time taken from revealing a prefix.
type tokens map[[sha256.Size]byte]string

func parseTokens(entries []string) (tokens, error) {
	if len(entries) == 0 {
		return nil, errors.New("set AGENTMESH_TOKENS to tenant:token; make a token with: openssl rand -hex 32")
	}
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

var errExpired = contract.Errorf(contract.Unauthenticated, "the token has expired; get another with token.create, and resume from your last event").WithReason(contract.ReasonTokenExpired)

// authenticate returns what a token allows: a tenant's own, or a scoped one.
func (b *bridge) authenticate(text string) (token.Grant, error) {
	if tenant, known := b.tokens[sha256.Sum256([]byte(text))]; known {
		return token.Grant{Scope: token.Scope{Tenant: tenant}, Access: contract.AccessControl}, nil
	}
	grant, err := token.Verify(b.store.Keyring, text)
	switch {
	case errors.Is(err, token.ErrExpired):
		return grant, errExpired
	case err != nil:
		return grant, contract.Errorf(contract.Unauthenticated, `the token is missing or unknown; send "Authorization: Bearer <token>"`)
	}
	return grant, nil
}

// whileValid returns a context that ends, for errExpired, when the grant does.
func whileValid(ctx context.Context, grant token.Grant) (context.Context, context.CancelFunc) {
	if grant.ExpiresAt.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, grant.ExpiresAt, errExpired)
}

// orExpired returns errExpired if that has ended ctx, and otherwise err.
func orExpired(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), errExpired) {
		return errExpired
	}
	return err
}

func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
