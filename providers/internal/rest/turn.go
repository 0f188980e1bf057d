package rest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// Ref returns a turn's ids for its provider. They are derived, since the caller's
// own may be any text, and are unique only within an environment.
func Ref(turn providers.Turn) contract.ControlRef {
	derive := func(kind, id string) string {
		sum := sha256.Sum256([]byte(turn.SandboxID + "\x00" + id))
		return kind + "-" + hex.EncodeToString(sum[:20])
	}
	ref := turn.Ref
	ref.EnvironmentID = turn.SandboxID
	ref.RunID = derive("run", ref.RunID)
	ref.SessionID = derive("session", turn.Backend+"\x00"+ref.SessionID)
	ref.ExecutionID = ref.RunID
	return ref
}

// Texts returns the parts of a turn that has only text.
func Texts(input contract.TurnInput) (texts []string) {
	if len(input.Parts) == 0 {
		return []string{input.Prompt}
	}
	for _, part := range input.Parts {
		texts = append(texts, part.Text)
	}
	return texts
}

// Secrets returns the credentials in a turn's options, to be kept out of messages.
func Secrets(turn providers.Turn) map[string]string {
	model := turn.Input.Options().Model
	secrets := map[string]string{"apiKey": model.APIKey}
	for i, file := range model.AuthFiles {
		secrets[fmt.Sprint(i)] = file.Content
	}
	return secrets
}

// Part returns a part of a turn's one message.
func Part(turn providers.Turn, kind, id string) contract.MessagePart {
	return contract.MessagePart{ID: id, SessionID: turn.Ref.SessionID, MessageID: turn.Ref.RunID, Type: kind}
}

// AgentFailure is the result of a turn whose agent has failed.
func AgentFailure(message string) *contract.Result {
	return &contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonAgentFailed, Error: message}
}
