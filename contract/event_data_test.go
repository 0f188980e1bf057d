package contract_test

import (
	"encoding/json"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestDecodeGivesAnEventsDataItsType(t *testing.T) {
	t.Parallel()
	text, usage := contract.MessagePart{ID: "p", Type: contract.PartText}, &contract.Usage{InputTokens: 7}
	const subtask = `{"type":"subtask"}`
	for _, each := range []struct {
		event contract.Event
		want  any
	}{
		{contract.DeltaEvent(text, "hi"), contract.PartUpdate{Part: contract.UpdatedPart{Message: &text}, Delta: "hi"}},
		{contract.StderrEvent("oh"), contract.StderrDelta{Delta: "oh"}},
		{
			contract.ResultEvent(contract.Result{Status: contract.TurnCompleted, Usage: usage}),
			contract.Result{Status: contract.TurnCompleted, Success: true, Usage: usage},
		},
		{contract.Event{Type: "later", Data: []byte(`{"a":1}`)}, json.RawMessage(`{"a":1}`)},
		{
			contract.Event{Type: contract.EventPartUpdated, Data: []byte(`{"part":` + subtask + `}`)},
			contract.PartUpdate{Part: contract.UpdatedPart{Other: []byte(subtask)}},
		},
	} {
		got, err := each.event.Decode()
		testkit.Must(t, err)
		testkit.Equal(t, string(each.event.Data), got, each.want)
	}
	if data, err := (contract.Event{Type: contract.EventPortOpened, Data: []byte(`{"port":"80"}`)}).Decode(); err == nil {
		t.Errorf("malformed data gave %v", data)
	}
}
