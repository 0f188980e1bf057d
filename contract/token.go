package contract

import "time"

// Access is what a scoped token may do.
type Access string

// The values of Access.
const (
	// AccessRead reads a turn, or an environment and its turns.
	AccessRead Access = "read"
	// AccessControl also cancels those turns and answers their requests, and starts turns in an environment.
	AccessControl Access = "control"
)

// DefaultTokenTTL is short, because a scoped token cannot be revoked on its own.
const DefaultTokenTTL = 15 * time.Minute

// CreateTokenRequest is the data of token.create. It names one turn or one environment.
type CreateTokenRequest struct {
	RunID         string `json:"runId,omitzero" is:"id"`
	EnvironmentID string `json:"environmentId,omitzero" is:"id"`
	// Access defaults to read.
	Access Access `json:"access,omitzero" is:"oneof=read|control"`
	// TTL defaults to 15 minutes.
	TTL Millis `json:"ttlMs,omitzero" is:"min=1,max=86400000"`
}

// Check requires exactly one scope.
func (r CreateTokenRequest) Check() error {
	if (r.RunID == "") == (r.EnvironmentID == "") {
		return violate("runId", "or else environmentId is required, but not both")
	}
	return nil
}

// CreateTokenReply holds a bearer token for any bridge of the mesh.
type CreateTokenReply struct {
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expiresAt"`
}
