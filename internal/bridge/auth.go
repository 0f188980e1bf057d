package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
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

// tenant returns whose token it is.
func (t tokens) tenant(token string) (string, error) {
	tenant, known := t[sha256.Sum256([]byte(token))]
	if !known {
		return "", contract.Errorf(contract.Unauthenticated, `the token is missing or unknown; send "Authorization: Bearer <token>"`)
	}
	return tenant, nil
}

func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
