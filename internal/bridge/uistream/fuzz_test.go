package uistream

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Whatever a log holds, no chunk is about a part that a client has not been told of.
func FuzzChunksFollowTheirOpenings(f *testing.F) {
	f.Add([]byte(`[{"type":"message.part.updated","data":{"part":{"id":"1","type":"text"},"delta":"a"}},
		{"type":"message.part.updated","data":{"part":{"id":"2","type":"tool","state":{"status":"running"}}}},
		{"type":"interaction","data":{"request":{"id":"a","kind":"permission"},"partId":"2"}},
		{"type":"interaction","data":{"request":{"id":"b","kind":"question"}}},{"type":"plan.updated","data":{"entries":[]}},
		{"type":"port.opened","data":{"port":80}},
		{"type":"interaction.cancel","data":{"id":"a"}},{"type":"result","data":{"status":"failed"}}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var log []contract.Event
		if jsonx.Unmarshal(data, &log) != nil {
			return
		}
		translator, _ := New(Metadata{RunID: "run"})
		known := map[string]bool{"": true}
		for _, event := range log {
			for _, chunk := range translator.Translate(event) {
				if strings.HasSuffix(chunk.Type, "-start") || chunk.Type == "tool-input-available" || chunk.Data != nil {
					known[chunk.ID+chunk.ToolCallID] = true
				}
				if !known[chunk.ID+chunk.ToolCallID] {
					t.Errorf("%+v has no opening", chunk)
				}
			}
		}
	})
}
