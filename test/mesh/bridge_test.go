//go:build integration

package mesh

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestHTTP(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.BridgeConfig.Heartbeat = 20 * time.Millisecond
	id := m.StartAll(t).NewEnvironment(t)

	t.Run("Idempotency-Key stands in for the key and the turn id", func(t *testing.T) {
		const key = "50% é %41"
		_, body := m.HTTP(t, http.MethodPost, "/v1/env.create", `{"input":{}}`, "idempotency-key", key)
		byKey, err := m.EnvironmentByKey(t.Context(), key)
		testkit.Must(t, err)
		testkit.Equal(t, "id", decode[contract.CreateReply](t, []byte(body)).Environment.ID, byKey.ID)
		start := `{"environmentId":"` + id + `","turn":{"prompt":"true"}}`
		_, body = m.HTTP(t, http.MethodPost, "/v1/turn.start", start, "IDEMPOTENCY-KEY", key)
		started := decode[contract.StartTurnReply](t, []byte(body)).ControlRef.RunID
		testkit.Equal(t, "run", m.Start(t, id, contract.TurnInput{TurnID: key, Prompt: "true"}), started)

		for header, data := range map[string]string{key: `{"input":{"idempotencyKey":"another"}}`, "": `{"input":{}}`} {
			status, _ := m.HTTP(t, http.MethodPost, "/v1/env.create", data, "Idempotency-Key", header)
			testkit.Equal(t, "status", status, http.StatusBadRequest)
		}
	})

	t.Run("errors have their status and body", func(t *testing.T) {
		stranger := m.User
		stranger.Token = "not-a-token"
		for _, c := range []struct {
			user         meshtest.User
			method, path string
			want         string
		}{
			{stranger, http.MethodPost, "/v1/env.list", "401 unauthenticated"},
			{stranger, http.MethodGet, "/v1/turns/run/events", "401 unauthenticated"},
			{m.User, http.MethodGet, "/v1/env.list", "404 not_found"},
			{m.User, http.MethodPost, "/v1/env.list%20%3E", "404 not_found"},
			{m.User, http.MethodPost, "/v1/turn.follow", "422 unsupported"},
		} {
			status, body := c.user.HTTP(t, c.method, c.path, "")
			testkit.Equal(t, c.path, fmt.Sprint(status, " ", decode[contract.ErrorBody](t, []byte(body)).Error.Code), c.want)
		}
	})

	t.Run("SSE answers 204 after the end, and prefers the header's cursor", func(t *testing.T) {
		run := m.Start(t, id, prompt("echo hi"))
		log, _ := m.Finish(t, run)
		path := "/v1/turns/" + run + "/events?lastEventId=" + log[0].ID
		_, body := m.HTTP(t, http.MethodGet, path, "")
		testkit.Equal(t, "events after the query's cursor", strings.Count(body, "\ndata: "), len(log)-1)
		status, _ := m.HTTP(t, http.MethodGet, path, "", "last-event-id", log.Cursor())
		testkit.Equal(t, "status", status, http.StatusNoContent)
	})

	t.Run("SSE sends heartbeats in silence", func(t *testing.T) {
		url := m.HTTPURL + "/v1/turns/" + m.Start(t, id, prompt("sleep 600")) + "/events?token=" + m.Token
		request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, url, nil)
		testkit.Must(t, err)
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		defer response.Body.Close()
		testkit.Equal(t, "content type", response.Header.Get("Content-Type"), "text/event-stream")
		lines := bufio.NewScanner(response.Body)
		for lines.Text() != ": heartbeat" {
			if !lines.Scan() {
				t.Fatal("the stream ended")
			}
		}
	})
}

func TestWebSocket(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewEnvironment(t)
	dial := func(t *testing.T, frames ...string) (meshtest.Socket, func() meshtest.Frame) {
		socket, err := m.Dial(ctx, frames...)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = socket.CloseNow() })
		return socket, func() meshtest.Frame {
			frame, err := socket.Receive(ctx)
			testkit.Must(t, err)
			return frame
		}
	}

	t.Run("it closes without a valid token first", func(t *testing.T) {
		for _, first := range []string{`{"type":"auth","token":"wrong"}`, `{"type":"watch","id":1}`, `nonsense`} {
			socket, receive := dial(t, first)
			testkit.Refused(t, receive().Error, contract.Unauthenticated)
			_, err := socket.Receive(ctx)
			testkit.Equal(t, "close code", websocket.CloseStatus(err), 4401)
		}
	})

	t.Run("a bad frame leaves it open, and an oversized one is named", func(t *testing.T) {
		socket, receive := dial(t, m.AuthFrame())
		for frame, want := range map[string]string{
			`{`:                                    " invalid_argument",
			`{"type":"dance","id":"a"}`:            `"a" invalid_argument`,
			`{"type":"follow"}`:                    " invalid_argument",
			`{"type":"follow","id":2,"runID":"x"}`: "2 invalid_argument",
			`{"type":"command","id":3,"op":">"}`:   "3 not_found",
			`{"type":"command","id":4,"op":"env.get","data":{}}`: "4 invalid_argument",
		} {
			testkit.Must(t, socket.Send(ctx, frame))
			answer := receive()
			testkit.Equal(t, frame, fmt.Sprintf("%s %s", string(answer.ID), answer.Error.Code), want)
		}
		testkit.Must(t, socket.Send(ctx, strings.Repeat(" ", contract.MaxMessageBytes+1)))
		testkit.Refused(t, receive().Error, contract.TooLarge)
	})

	t.Run("it carries commands, several turns and lifecycle events", func(t *testing.T) {
		start := `{"type":"command","id":"start","op":"turn.start","data":{"environmentId":"` + id + `","turn":{"prompt":"echo a"}}}`
		socket, receive := dial(t, m.AuthFrame(), start)
		a := decode[contract.StartTurnReply](t, receive().Data).ControlRef.RunID
		b, stopped := m.Start(t, id, prompt("echo b")), m.Start(t, id, prompt(meshtest.Gate("go")+"; echo late"))
		testkit.Must(t, socket.Send(ctx, `{"type":"follow","id":"stopped","runId":"`+stopped+`"}`))
		receive()
		for _, frame := range []string{
			`{"type":"stop","id":"stopped"}`, `{"type":"watch","id":"watch"}`,
			`{"type":"follow","id":"a","runId":"` + a + `"}`, `{"type":"follow","id":"b","runId":"` + b + `"}`,
			`{"type":"command","id":"open","op":"env.write","data":{"environmentId":"` + id + `","path":"go","content":""}}`,
		} {
			testkit.Must(t, socket.Send(ctx, frame))
		}

		texts, done := map[string]string{}, map[string]bool{}
		for !done["a"] || !done["b"] || !done["watch"] {
			frame := receive()
			switch name := decode[string](t, frame.ID); name {
			case "open":
			case "watch":
				for _, event := range decode[[]events.Envelope](t, frame.Events) {
					done[name] = done[name] || (event.Subject == stopped && strings.Contains(string(event.Data), `"completed"`))
				}
			default:
				texts[name] += decode[meshtest.Transcript](t, frame.Events).Text()
				done[name] = frame.Done
			}
		}
		testkit.Equal(t, "texts", texts, map[string]string{"a": "a\n", "b": "b\n"})
	})
}
