package streaming

import (
	"maps"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

func FuzzStoredMessage(f *testing.F) {
	log, m := turnLog{run: Run{"dev", "run"}}, (&message{}).successor(1)
	m.add(log.run, contract.StartedEvent())
	stored := m.encode(log, "")
	f.Add(stored.Data, "", "")
	for name := range stored.Header {
		f.Add(stored.Data, name, "0")
	}
	f.Fuzz(func(t *testing.T, data []byte, name, value string) {
		header := maps.Clone(stored.Header)
		header.Set(name, value)
		if decoded, err := decodeMessage(jsio.Message{Header: header, Data: data}); err == nil {
			_, _ = decoded.result()
			if decoded.before() > decoded.last {
				t.Errorf("%d events end at number %d", len(decoded.events), decoded.last)
			}
		}
	})
}
