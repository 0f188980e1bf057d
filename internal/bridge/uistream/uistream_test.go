package uistream

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAPortDoesNotCutTheText(t *testing.T) {
	t.Parallel()
	text := contract.Event{Type: contract.EventPartUpdated, Data: []byte(`{"part":{"id":"1","type":"text"},"delta":"a"}`)}
	translator, _ := New(Metadata{RunID: "run"})
	var got []string
	for _, event := range []contract.Event{text, contract.PortOpenedEvent(5173), text} {
		for _, chunk := range translator.Translate(event) {
			got = append(got, chunk.Type+" "+chunk.ID+string(chunk.Data))
		}
	}
	testkit.Equal(t, "chunks", got, []string{"text-start 1", "text-delta 1", `data-port port-5173{"port":5173}`, "text-delta 1"})
}
