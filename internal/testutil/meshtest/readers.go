package meshtest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Reader reads a turn after a cursor over one connection, until the log is done
// or receive returns false. These are written against the protocol, not the Go
// client, so that they would show a gap that the client might mend.
type Reader func(ctx context.Context, runID, cursor string, receive func(contract.Event) bool) error

// Readers returns a Reader for each transport, by name.
func (u User) Readers() map[string]Reader {
	return map[string]Reader{"turn.events": u.readPages, "turn.follow": u.readFollow, "SSE": u.readSSE, "WebSocket": u.readSocket}
}

type page struct {
	Events      []contract.Event
	Done, Again bool
}

// deliver reports whether to go on reading.
func (p page) deliver(cursor *string, receive func(contract.Event) bool) bool {
	for _, event := range p.Events {
		*cursor = event.ID
		if !receive(event) {
			return false
		}
	}
	return !p.Done
}

func decodePage(reply []byte) (p page, _ error) {
	if len(reply) > contract.MaxMessageBytes {
		return p, fmt.Errorf("a page of %d bytes", len(reply))
	}
	data, err := events.DecodeReply(reply)
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	return p, err
}

func (u User) readPages(ctx context.Context, runID, cursor string, receive func(contract.Event) bool) error {
	for {
		request := jsonx.MustMarshal(contract.TurnEventsRequest{RunID: runID, LastEventID: cursor, Wait: 5000})
		reply, err := u.Conn.RequestWithContext(ctx, events.CommandSubject(u.Tenant, events.TurnEvents), request)
		if err != nil {
			return err
		}
		if p, err := decodePage(reply.Data); err != nil || !p.deliver(&cursor, receive) {
			return err
		}
	}
}

func (u User) readFollow(ctx context.Context, runID, cursor string, receive func(contract.Event) bool) error {
	inbox, err := u.Conn.SubscribeSync(u.Conn.NewInbox())
	if err != nil {
		return err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	for p := (page{Again: true}); ; {
		if p.Again {
			request := jsonx.MustMarshal(contract.FollowRequest{RunID: runID, LastEventID: cursor})
			if err := u.Conn.PublishRequest(events.CommandSubject(u.Tenant, events.TurnFollow), inbox.Subject, request); err != nil {
				return err
			}
		}
		reply, err := inbox.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		p, err = decodePage(reply.Data)
		if err != nil || !p.deliver(&cursor, receive) {
			return err
		}
	}
}

func (u User) readSSE(ctx context.Context, runID, cursor string, receive func(contract.Event) bool) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.HTTPURL+"/v1/turns/"+runID+"/events?token="+u.Token, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Last-Event-ID", cursor)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		var body contract.ErrorBody
		err := json.NewDecoder(response.Body).Decode(&body)
		return errors.Join(err, body.Error)
	}
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "id":
			cursor = value
		case "data":
			var event contract.Event
			if err := json.Unmarshal([]byte(value), &event); err != nil || event.ID != cursor {
				return fmt.Errorf("under the id %s came %.200s", cursor, value)
			}
			if !receive(event) {
				return nil
			}
		}
	}
}

// Frame is a WebSocket frame from the bridge.
type Frame struct {
	Type   string
	ID     json.RawMessage
	Events json.RawMessage
	Done   bool
	Data   json.RawMessage
	Error  *contract.Error
}

// Socket is a WebSocket connection to the bridge.
type Socket struct{ *websocket.Conn }

// Dial opens a socket and sends the given frames.
func (u User) Dial(ctx context.Context, frames ...string) (Socket, error) {
	conn, _, err := websocket.Dial(ctx, u.HTTPURL+"/v1/ws", nil) //nolint:bodyclose // The library closes it.
	if err != nil {
		return Socket{}, err
	}
	conn.SetReadLimit(contract.MaxMessageBytes)
	s := Socket{conn}
	for _, frame := range frames {
		err = errors.Join(err, s.Send(ctx, frame))
	}
	return s, err
}

// AuthFrame returns the frame that a socket must send first.
func (u User) AuthFrame() string { return `{"type":"auth","token":"` + u.Token + `"}` }

// Send sends one frame.
func (s Socket) Send(ctx context.Context, frame string) error {
	return s.Write(ctx, websocket.MessageText, []byte(frame))
}

// Receive returns the next frame that is not a heartbeat or a ready.
func (s Socket) Receive(ctx context.Context) (Frame, error) {
	for {
		var frame Frame
		if err := wsjson.Read(ctx, s.Conn, &frame); err != nil || (frame.Type != "heartbeat" && frame.Type != "ready") {
			return frame, err
		}
	}
}

func (u User) readSocket(ctx context.Context, runID, cursor string, receive func(contract.Event) bool) error {
	socket, err := u.Dial(ctx, u.AuthFrame(), fmt.Sprintf(`{"type":"follow","id":1,"runId":%q,"lastEventId":%q}`, runID, cursor))
	if err != nil {
		return err
	}
	defer socket.CloseNow() //nolint:errcheck // Dropping the connection is the point.
	for {
		frame, err := socket.Receive(ctx)
		if err != nil {
			return err
		}
		if frame.Error != nil {
			return frame.Error
		}
		p := page{Done: frame.Done}
		if err := json.Unmarshal(frame.Events, &p.Events); err != nil || !p.deliver(&cursor, receive) {
			return err
		}
	}
}

// Transcript is a turn's events, or the first of them.
type Transcript []contract.Event

// Read adds the events after the transcript's last, until enough accepts it or the log is done.
func (tr *Transcript) Read(t testing.TB, read Reader, runID string, enough func(Transcript) bool) {
	t.Helper()
	testkit.Must(t, read(testkit.Context(t), runID, tr.Cursor(), func(event contract.Event) bool {
		*tr = append(*tr, event)
		return enough == nil || !enough(*tr)
	}))
}

// ReadUntil returns a turn's events up to where its text holds a marker.
func (u User) ReadUntil(t testing.TB, runID, marker string) (tr Transcript) {
	t.Helper()
	tr.Read(t, u.readPages, runID, func(tr Transcript) bool { return strings.Contains(tr.Text(), marker) })
	if !strings.Contains(tr.Text(), marker) {
		t.Fatalf("the turn ended without %q: %s", marker, tr[len(tr)-1].Data)
	}
	return tr
}

// Finish returns a turn's whole log, and its checked result.
func (u User) Finish(t testing.TB, runID string) (tr Transcript, _ contract.Result) {
	t.Helper()
	tr.Read(t, u.readPages, runID, nil)
	return tr, tr.Result(t)
}

// Cursor returns the id of the last event, or "".
func (tr Transcript) Cursor() string {
	if len(tr) == 0 {
		return ""
	}
	return tr[len(tr)-1].ID
}

// Text returns the turn's text.
func (tr Transcript) Text() string { return tr.join(contract.Event.Text) }

// Stderr returns the turn's standard error.
func (tr Transcript) Stderr() string { return tr.join(contract.Event.Stderr) }

func (tr Transcript) join(part func(contract.Event) string) string {
	var text strings.Builder
	for _, event := range tr {
		text.WriteString(part(event))
	}
	return text.String()
}

// Result checks that the ids count from 1 and that only the last event is terminal, and returns its data.
func (tr Transcript) Result(t testing.TB) (result contract.Result) {
	t.Helper()
	for i, event := range tr {
		_, n, _ := contract.ParseEventID(event.ID)
		var terminal bool
		result, terminal = event.Result()
		if int(n) != i+1 || terminal != (i == len(tr)-1) {
			t.Fatalf("event %d of %d is %s, of type %s", i+1, len(tr), event.ID, event.Type)
		}
	}
	return result
}
