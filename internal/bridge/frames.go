package bridge

import (
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxFrameID bounds an id, which every answering frame repeats.
const maxFrameID = 512

// clientFrame is a WebSocket frame from a client.
type clientFrame struct {
	Type        string          `json:"type" is:"required,oneof=auth|follow|watch|stop|command"`
	Token       string          `json:"token"`
	RunID       string          `json:"runId"`
	LastEventID string          `json:"lastEventId"`
	MaxAge      contract.Millis `json:"maxAgeMs" is:"min=1"`
	Op          string          `json:"op"`

	// id is a string or a number, and is sent back as it came.
	id json.RawMessage
	// data is validated by the coordinator, under its operation's own limits.
	data []byte
}

// parseFrame returns the frame's id even with an error, if it has a usable one.
func parseFrame(text []byte) (frame clientFrame, _ error) {
	document, err := jsonx.Parse(text)
	if err != nil {
		return frame, contract.Refusal(err)
	}
	if id := document.Get("id"); (id.Kind == jsonx.String || id.Kind == jsonx.Number) && len(id.Text) <= maxFrameID {
		frame.id = id.JSON()
	}
	if data := document.Get("data"); data.Present() && data.Kind != jsonx.Null {
		frame.data = data.JSON()
	}
	_, err = jsonx.Decode(document.Without("id", "data"), &frame)
	if err == nil && frame.id == nil && frame.Type != "auth" {
		err = jsonx.Violate("id", "is required, as a number or a string of at most %d bytes", maxFrameID)
	}
	return frame, contract.Refusal(err)
}

// serverFrame is a WebSocket frame to a client.
type serverFrame struct {
	Type   string            `json:"type"`
	ID     json.RawMessage   `json:"id,omitzero"`
	Events []json.RawMessage `json:"events,omitzero"`
	Done   *bool             `json:"done,omitzero"`
	Data   json.RawMessage   `json:"data,omitzero"`
	Error  *contract.Error   `json:"error,omitzero"`
	// ExpiresAt and Heartbeat belong to a frame of the type "ready".
	ExpiresAt time.Time       `json:"expiresAt,omitzero"`
	Heartbeat contract.Millis `json:"heartbeatMs,omitzero"`

	// sent, if set, is called once a task's last frame has been sent or dropped.
	sent func()
}

func eventsFrame(id json.RawMessage, events []json.RawMessage, done bool) serverFrame {
	return serverFrame{Type: "events", ID: id, Events: append([]json.RawMessage{}, events...), Done: &done}
}

// appendTo encodes the frame. It copies events as they are: they are already valid JSON, and the encoder would validate
// them again for each viewer.
func (f serverFrame) appendTo(text []byte) []byte {
	if f.Events == nil {
		return append(text, jsonx.MustMarshal(f)...)
	}
	text = append(append(append(text, `{"type":"events","id":`...), f.ID...), `,"events":[`...)
	for i, event := range f.Events {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, event...)
	}
	return append(strconv.AppendBool(append(text, `],"done":`...), *f.Done), '}')
}

// buffers holds byte slices for reuse in encoding frames and SSE pages.
var buffers = sync.Pool{New: func() any { return new([]byte) }}
