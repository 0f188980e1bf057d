package streaming

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// FuzzEventsSurviveAMessage holds the encoding by hand to what the JSON library makes of the same message.
func FuzzEventsSurviveAMessage(f *testing.F) {
	f.Add("plain", []byte(`{"a":1}`))
	f.Add("a\ttab,\r\n\"<\u2028\xff", []byte("{\r\n\t\"a\": [\t\"\\t\"]}"))
	f.Add("", []byte(` null `))
	f.Fuzz(func(t *testing.T, text string, data []byte) {
		if _, err := jsonx.Parse(data); err != nil || !json.Valid(data) {
			return
		}
		log, m := turnLog{run: Run{"dev", "run"}}, (&message{}).successor(1)
		sent := []contract.Event{
			{Type: text, Data: data},
			contract.DeltaEvent(contract.MessagePart{ID: text}, text),
			contract.ResultEvent(contract.Result{Text: text, Usage: &contract.Usage{}}),
		}
		for i, event := range sent {
			m.add(log.run, event)
			event.ID = contract.EventID("run", m.last)
			if !json.Valid(m.events[i]) || bytes.ContainsAny(m.events[i], "\t\r\n") {
				t.Fatalf("%q is not one line of JSON", m.events[i])
			}
			if got, want := jsonx.MustMarshal(m.events[i]), jsonx.MustMarshal(event); !bytes.Equal(got, want) {
				t.Errorf("an event is %s, not %s", got, want)
			}
		}
		marked := m.encode(log, text).Data
		for _, stored := range [][]byte{marked, bytes.ReplaceAll(marked, []byte(eventMark), nil)} {
			events, err := splitEvents(stored)
			if diff := cmp.Diff(jsonx.MustMarshal(m.events), jsonx.MustMarshal(events)); err != nil || diff != "" {
				t.Errorf("splitting %q: %v\n%s", stored, err, diff)
			}
		}
	})
}
