package bridge

import (
	"encoding/json"
	"path"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/preview"
)

func FuzzFramesAndChats(f *testing.F) {
	f.Add([]byte(`{"type":"command","id":1,"op":"env.get","data":{"environmentId":"e"}}`))
	f.Add([]byte(`{"id":"c","messages":[{"id":"m","role":"user","parts":[{"type":"text","text":"é"}]}],"turn":{"model":"m"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, frameErr := parseFrame(data)
		if frame.id != nil && !json.Valid(frame.id) {
			t.Errorf("the id %q cannot be sent back", frame.id)
		}
		request, turn, chatErr := parseChat(data)
		if chatErr == nil && !strings.HasPrefix(turn.TurnID, turn.SessionID+"/") {
			t.Errorf("the turn %+v is not of its chat", turn)
		}
		if chatErr == nil {
			_, chatErr = request.startData("e", turn, []string{"interactions.permission"})
		}
		for _, err := range []error{frameErr, chatErr} {
			if err != nil && contract.CodeOf(err) == "" {
				t.Errorf("an untyped refusal: %v", err)
			}
		}
	})
}

func FuzzSettings(f *testing.F) {
	f.Add("https://*.example.com:*")
	f.Add("dev:0123456789abcdef")
	f.Fuzz(func(t *testing.T, entry string) {
		if parsed, err := parseOrigins([]string{entry}, preview.Domain{}); err == nil {
			if _, err := path.Match(parsed.patterns[0], ""); err != nil {
				t.Errorf("%q is no pattern", parsed.patterns[0])
			}
		}
		parsed, _ := parseTokens([]string{entry})
		for _, tenant := range parsed {
			if strings.ContainsAny(tenant, ".*> ") {
				t.Errorf("%q would change a subject", tenant)
			}
		}
	})
}
