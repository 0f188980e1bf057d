// Package token signs and verifies scoped tokens. They are JWTs under a key
// that derives from the keyring, so any coordinator's token is good at any bridge.
package token

import (
	"errors"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

const audience = "agentmesh"

var (
	// ErrExpired is for a token of this mesh whose time has passed.
	ErrExpired = errors.New("the token has expired")
	// ErrInvalid is for any text that is not a token of this mesh.
	ErrInvalid = errors.New("the token is invalid")
)

// Scope is one turn or one environment of a tenant. With neither it is the whole tenant, which no signed token can be.
type Scope struct {
	Tenant        string `json:"tenant"`
	RunID         string `json:"runId,omitempty"`
	EnvironmentID string `json:"environmentId,omitempty"`
}

// Whole reports whether the scope is the whole tenant.
func (s Scope) Whole() bool { return s.RunID == "" && s.EnvironmentID == "" }

// Grant is what a token allows.
type Grant struct {
	Scope
	Access contract.Access
	// ExpiresAt is zero for a tenant's own token.
	ExpiresAt time.Time
	// Generation is the tenant's generation of tokens at the time when this one was made.
	Generation int
	// Bearer is the text of a tenant's own token, if that can be revoked.
	Bearer string
}

type claims struct {
	jwt.RegisteredClaims
	Scope
	Access     contract.Access `json:"access"`
	Generation int             `json:"gen,omitempty"`
}

func keyOf(keyring *kv.Keyring) []byte {
	return []byte(keyring.Digest("scoped token", "1") + keyring.Digest("scoped token", "2"))
}

// Sign returns the token of a grant.
func Sign(keyring *kv.Keyring, grant Grant) (string, error) {
	registered := jwt.RegisteredClaims{
		Audience: jwt.ClaimStrings{audience}, IssuedAt: jwt.NewNumericDate(time.Now()), ExpiresAt: jwt.NewNumericDate(grant.ExpiresAt),
	}
	all := claims{registered, grant.Scope, grant.Access, grant.Generation}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, all).SignedString(keyOf(keyring))
}

// Verify returns the grant of a token.
func Verify(keyring *kv.Keyring, token string) (Grant, error) {
	var c claims
	_, err := jwt.ParseWithClaims(token, &c, func(*jwt.Token) (any, error) { return keyOf(keyring), nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithAudience(audience),
		jwt.WithExpirationRequired(), jwt.WithStrictDecoding())
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return Grant{}, ErrExpired
	case err != nil || c.Whole():
		return Grant{}, ErrInvalid
	}
	return Grant{Scope: c.Scope, Access: c.Access, ExpiresAt: c.ExpiresAt.UTC(), Generation: c.Generation}, nil
}
