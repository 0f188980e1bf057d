package tangle

import (
	"testing"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

func FuzzFrames(f *testing.F) {
	f.Add("message.part.updated", []byte(`{"part":{"type":"text","text":"é"}}`))
	f.Add("result", []byte(`{"success":false,"error":"no","usage":{"inputTokens":1}}`))
	f.Add("other", []byte(`{}`))
	f.Fuzz(func(t *testing.T, event string, data []byte) {
		output := newReader(providers.Turn{}).read(rest.Frame{ID: "1", Event: event, Data: data})
		if output.Offset != "0+1" || (output.Result != nil && !output.Result.Status.Ended()) {
			t.Errorf("%+v", output)
		}
	})
}
