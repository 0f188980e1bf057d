package token

import (
	"crypto/subtle"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// sandboxPrefix lets a scanner for leaked secrets recognize a sandbox's token.
const sandboxPrefix = "amg_"

// ForSandbox returns the token by which an environment's present sandbox is known to the bridges' gateway.
// It opens nothing by itself: a route to a model is there only while its turn runs.
func ForSandbox(keyring *kv.Keyring, env model.Environment) string {
	return sandboxToken(keyring, env.ID, strconv.Itoa(env.Instance.CreatedIn()))
}

func sandboxToken(keyring *kv.Keyring, environmentID, createdIn string) string {
	return sandboxPrefix + createdIn + "_" + keyring.Digest("sandbox token", environmentID, createdIn)
}

// IsForSandboxOf reports whether a text is the token of any sandbox that an environment has had. It needs no record.
func IsForSandboxOf(keyring *kv.Keyring, environmentID, text string) bool {
	createdIn, _, _ := strings.Cut(strings.TrimPrefix(text, sandboxPrefix), "_")
	return subtle.ConstantTimeCompare([]byte(text), []byte(sandboxToken(keyring, environmentID, createdIn))) == 1
}

// ForClone returns the token with which a new environment's clone may fetch submodules. It is "" once the environment is ready.
func ForClone(keyring *kv.Keyring, env model.Environment) string {
	if env.GitPassword == "" {
		return ""
	}
	return keyring.Digest("clone token", env.ID, strconv.Itoa(env.Instance.CreatedIn()))
}
