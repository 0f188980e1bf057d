package events_test

import (
	"encoding/json"
	"io"
	"testing"

	"github.com/agentmesh/agentmesh/events"
)

func FuzzDecodeReply(f *testing.F) {
	f.Add(events.Command{Op: "env.get"}.Reply([]byte("{}"), nil).Encode())
	f.Add(events.Command{Op: "env.get"}.Reply(nil, io.EOF).Encode())
	f.Fuzz(func(t *testing.T, message []byte) {
		if data, err := events.DecodeReply(message); err == nil && len(data) > 0 && !json.Valid(data) {
			t.Errorf("the data %q is not JSON", data)
		}
	})
}
