package acp

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model/redact"
)

func FuzzUpdatesBecomeStorableEvents(f *testing.F) {
	f.Add([]byte(`{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"é"}}`))
	f.Add([]byte(`{"sessionUpdate":"tool_call","toolCallId":"1","title":"bash","status":"completed","rawInput":{"a":1},"rawOutput":"x"}`))
	f.Fuzz(func(t *testing.T, update []byte) {
		_, _ = parsePosition(string(update))
		for _, event := range newTranslator(preset.Named("gemini"), contract.ControlRef{}, redact.New("a-known-secret")).translate(update) {
			if !json.Valid(event.Data) || !utf8.Valid(event.Data) || event.Type == contract.EventResult {
				t.Errorf("%s %q cannot stand in a log", event.Type, event.Data)
			}
		}
	})
}
