package contract

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// TurnScope is where a turn runs.
type TurnScope struct {
	Provider      string
	EnvironmentID string
	SessionID     string
	// Nonce tells apart turns that have no turnId and would otherwise be equal.
	Nonce string
}

// TurnDigests are the digests of a turn, as the contract defines them.
type TurnDigests struct {
	// Base leaves the execution id out.
	Base string
	// ExecutionID is the one given, or else is derived from Base.
	ExecutionID string
	// Request includes the execution id.
	Request string
}

// DigestTurn computes a turn's digests without validating it.
func DigestTurn(scope TurnScope, turn []byte) (TurnDigests, error) {
	v, err := parseObject(turn)
	if err != nil {
		return TurnDigests{}, err
	}
	return digestTurn(turnMaterial(scope, v), v.Get("executionId").Text), nil
}

func digestTurn(material jsonx.Value, executionID string) TurnDigests {
	base := digestOf(material)
	if executionID == "" {
		executionID = "session-turn-" + strings.TrimPrefix(base, digestPrefix)
	}
	return TurnDigests{base, executionID, digestOf(material.With("executionId", jsonx.NewString(executionID)))}
}

// turnMaterial returns the document that a turn's digests are computed from.
func turnMaterial(scope TurnScope, turn jsonx.Value) jsonx.Value {
	material := jsonx.NewObject().
		With("provider", jsonx.NewString(scope.Provider)).
		With("environmentId", jsonx.NewString(scope.EnvironmentID)).
		With("sessionId", jsonx.NewString(scope.SessionID))
	if scope.Nonce != "" {
		material = material.With("nonce", jsonx.NewString(scope.Nonce))
	}
	for _, name := range []string{"turnId", "prompt", "parts", "model", "timeoutMs", "detach", "context", "interactions"} {
		material = material.With(name, turn.Get(name))
	}
	return material.With("backend", withoutCredentials(turn.Get("providerOptions").Get("backend")))
}

// withoutCredentials drops the key and the content of auth files, so that a retry with a rotated credential is the same
// turn.
func withoutCredentials(backend jsonx.Value) jsonx.Value {
	model := backend.Get("model").Without("apiKey")
	if files := model.Get("authFiles"); files.Kind == jsonx.Array {
		reduced := jsonx.Value{Kind: jsonx.Array}
		for _, file := range files.Items {
			reduced.Items = append(reduced.Items, file.Without("content"))
		}
		model = model.With("authFiles", reduced)
	}
	return backend.With("model", model)
}

// DeriveSessionID returns the session of a turn that has a turnId but no sessionId.
func DeriveSessionID(provider, environmentID, turnID string) string {
	sum := sha256.Sum256([]byte(provider + "\x00" + environmentID + "\x00" + turnID))
	return "session-" + hex.EncodeToString(sum[:])
}

// ParsedTurn is a valid turn.start command.
type ParsedTurn struct {
	StartTurnRequest
	source jsonx.Value
}

// ParseStartTurn validates the data of turn.start.
func ParseStartTurn(data []byte) (ParsedTurn, error) {
	var parsed ParsedTurn
	_, clean, err := decode(data, &parsed.StartTurnRequest)
	parsed.source = clean.Get("turn")
	return parsed, err
}

// Identify returns the turn's digests and its identity, member by member.
// Detach is left out of both, since every turn is detached. A TurnID that was
// set after parsing counts as if it had been sent.
func (p ParsedTurn) Identify(scope TurnScope) (TurnDigests, Identity) {
	turn := p.source.Without("detach")
	if p.Turn.TurnID != "" {
		turn = turn.With("turnId", jsonx.NewString(p.Turn.TurnID))
	}
	material := turnMaterial(scope, turn)
	named := material.Without("backend").
		With("providerOptions", material.Get("backend")).
		With("executionId", turn.Get("executionId"))
	return digestTurn(material, p.Turn.ExecutionID), identityOf(named)
}
