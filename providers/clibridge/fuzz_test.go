package clibridge

import (
	"encoding/json"
	"testing"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

func FuzzChunks(f *testing.F) {
	f.Add([]byte(`{"choices":[{"delta":{"content":"é","tool_calls":[{"id":"1","function":{"name":"a","arguments":"{}"}}]}}],
		"usage":{"prompt_tokens":1,"cost":1e308}}`))
	f.Add([]byte(`{"error":{"message":"no"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var at progress
		for _, event := range append(at.read(providers.Turn{}, data), at.read(providers.Turn{}, data)...) {
			if !json.Valid(event.Data) {
				t.Errorf("%q is not JSON", event.Data)
			}
		}
		if offset, err := jsonx.Marshal(at); err != nil || len(offset) > 4<<10 {
			t.Errorf("an offset of %d bytes: %v", len(offset), err)
		}
	})
}
