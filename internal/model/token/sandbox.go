package token

import (
	"crypto/subtle"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// routePrefix lets a scanner for leaked secrets recognize a route's token.
const routePrefix = "amg_"

// ForRoute returns the token with which an environment's present instance uses one route of the bridges' gateway.
// That of an agent's process opens nothing unless the process has a running turn.
func ForRoute(keyring *kv.Keyring, env model.Environment, route string) string {
	return routeToken(keyring, env.ID, strconv.Itoa(env.Instance.Generation), route)
}

func routeToken(keyring *kv.Keyring, environmentID, generation, route string) string {
	return routePrefix + generation + "_" + keyring.Digest("route token", environmentID, generation, route)
}

// WasForRoute reports whether a text is a route's token for any instance of an environment. It needs no record.
func WasForRoute(keyring *kv.Keyring, environmentID, route, text string) bool {
	generation, _, _ := strings.Cut(strings.TrimPrefix(text, routePrefix), "_")
	return subtle.ConstantTimeCompare([]byte(text), []byte(routeToken(keyring, environmentID, generation, route))) == 1
}

// ForClone returns the token with which a new environment's clone may fetch submodules. It is "" once the environment is ready.
func ForClone(keyring *kv.Keyring, env model.Environment) string {
	if env.GitPassword == "" {
		return ""
	}
	return keyring.Digest("clone token", env.ID, strconv.Itoa(env.Instance.Generation))
}
