package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// MaxCountLimit is the highest limit on environments or turns that can be set, because all the holds are in one record.
const MaxCountLimit = 10_000

// Tenant is what the operator has set for one tenant.
type Tenant struct {
	Name   string        `json:"name"`
	Limits Limits        `json:"limits,omitzero"`
	Tokens []BearerToken `json:"tokens,omitzero"`
	// Generation is put in each scoped token. Raising it revokes all the scoped tokens that exist.
	Generation int `json:"generation,omitzero"`
}

// Limits are a tenant's limits. Zero means no limit.
type Limits struct {
	Environments int `json:"environments,omitzero"`
	Turns        int `json:"turns,omitzero"`
	// Rate is in requests a second, at each coordinator.
	Rate        float64 `json:"rate,omitzero"`
	StoredBytes int64   `json:"storedBytes,omitzero"`
	// Monthly is for each calendar month, in UTC.
	Monthly contract.Budget `json:"monthly,omitzero"`
}

// BearerToken describes a tenant's own token. The token itself is not stored.
type BearerToken struct {
	ID        string    `json:"id"`
	Digest    string    `json:"digest,omitzero"`
	CreatedAt time.Time `json:"createdAt"`
}

// Secret is a stored secret. Its value is for a sandbox, and never for a reply.
type Secret struct {
	About contract.Secret `json:"about"`
	Value string          `json:"value"`
}

// Image is an imported image and its tarball.
type Image struct {
	About  contract.Image `json:"about"`
	Object Object         `json:"object"`
}
