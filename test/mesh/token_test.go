//go:build integration

package mesh

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// withScopedToken returns the first tenant, with a new scoped token in place of its own.
func withScopedToken(t *testing.T, m *meshtest.Mesh, request contract.CreateTokenRequest) meshtest.User {
	t.Helper()
	reply, err := m.CreateToken(testkit.Context(t), request)
	testkit.Must(t, err)
	user := m.User
	user.Token = reply.Token
	return user
}

// allows reports whether a command gets past a token's scope, which must be the same over HTTP and a socket.
func allows(t *testing.T, user meshtest.User, op, data string) bool {
	t.Helper()
	status, body := user.HTTP(t, http.MethodPost, "/v1/"+op, data)
	if strings.Contains(body, "no such snapshot") {
		status = http.StatusOK // The request has reached its handler.
	}
	frame := firstFrame(t, user, fmt.Sprintf(`{"type":"command","id":1,"op":%q,"data":%s}`, op, data))
	deniedOnSocket := frame.Error != nil && frame.Error.Code == contract.PermissionDenied
	testkit.Equal(t, op+" is refused alike", deniedOnSocket, status == http.StatusForbidden)
	if status != http.StatusOK && status != http.StatusForbidden {
		t.Errorf("%s %s gave %d", op, data, status)
	}
	return status == http.StatusOK
}

func firstFrame(t *testing.T, user meshtest.User, request string) meshtest.Frame {
	t.Helper()
	socket, err := user.Dial(testkit.Context(t), user.AuthFrame(), request)
	testkit.Must(t, err)
	defer socket.CloseNow() //nolint:errcheck // It may be closed already.
	frame, err := socket.Receive(testkit.Context(t))
	testkit.Must(t, err)
	return frame
}

func TestScopedTokensAllowOnlyTheirScope(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	env, otherEnv := m.NewEnvironment(t), m.NewEnvironment(t)
	run, sibling, foreign := m.Start(t, env, prompt("true")), m.Start(t, env, prompt("true")), m.Start(t, otherEnv, prompt("true"))
	for _, id := range []string{run, sibling, foreign} {
		m.Finish(t, id)
	}
	turn, err := m.Turn(testkit.Context(t), foreign)
	testkit.Must(t, err)
	exactCancel := string(jsonx.MustMarshal(contract.NewCancelRequest("op", turn.ControlRef, "")))
	foreignAnswer := contract.RespondRequest{Binding: new(turn.ControlRef.Bind("a")), Response: contract.NewGrant("a", "deny")}
	exactAnswer := string(jsonx.MustMarshal(foreignAnswer))
	fill := strings.NewReplacer("ENV", env, "OTHER", otherEnv, "RUN", run, "SIBLING", sibling, "FOREIGN", foreign).Replace
	const answer = `"response":{"id":"a","outcome":"declined"}`
	holders := map[string]meshtest.User{
		"run":         withScopedToken(t, m, contract.CreateTokenRequest{RunID: run}),
		"run+control": withScopedToken(t, m, contract.CreateTokenRequest{RunID: run, Access: contract.AccessControl}),
		"env":         withScopedToken(t, m, contract.CreateTokenRequest{EnvironmentID: env}),
		"env+control": withScopedToken(t, m, contract.CreateTokenRequest{EnvironmentID: env, Access: contract.AccessControl}),
	}
	const all, envs = "run run+control env env+control", "env env+control"
	cases := []struct{ op, data, allowed string }{
		{"turn.get", `{"runId":"RUN"}`, all},
		{"turn.events", `{"runId":"RUN"}`, all},
		{"turn.events", `{"runId":"SIBLING"}`, envs},
		{"turn.get", `{"runId":"FOREIGN"}`, ""},
		{"turn.get", `{"runId":"run_none"}`, ""},
		{"env.get", `{"environmentId":"ENV"}`, envs},
		{"env.get", `{"environmentId":"OTHER"}`, ""},
		{"env.get", `{"idempotencyKey":"k"}`, ""},
		{"turn.list", `{"environmentId":"ENV"}`, envs},
		{"turn.list", `{"environmentId":"OTHER"}`, ""},
		{"turn.list", `{"status":"running"}`, ""},
		{"session.list", `{"environmentId":"ENV"}`, envs},
		{"session.list", `{"environmentId":"OTHER"}`, ""},
		{"usage.summary", `{}`, ""},
		{"usage.summary", `{"environmentId":"ENV","groupBy":"environment"}`, ""},
		{"turn.start", `{"environmentId":"ENV","turn":{"prompt":"true"}}`, "env+control"},
		{"turn.start", `{"environmentId":"OTHER","turn":{"prompt":"true"}}`, ""},
		{"turn.start", `{"environmentId":"ENV","turn":{"prompt":"true","providerOptions":{"backend":{"type":"shell"}}}}`, ""},
		{"turn.start", `{"environmentId":"ENV","turn":{"controlRef":{"runId":"FOREIGN","provider":"local","environmentId":"OTHER"}}}`, ""},
		{"env.files", `{"environmentId":"ENV"}`, "env+control"},
		{"env.files", `{"environmentId":"OTHER"}`, ""},
		{"env.diff", `{"environmentId":"ENV","from":"snap_none"}`, "env+control"},
		{"env.diff", `{"environmentId":"OTHER","runId":"FOREIGN"}`, ""},
		{"env.restore", `{"environmentId":"ENV","snapshotId":"snap_none"}`, "env+control"},
		{"env.restore", `{"environmentId":"OTHER","beforeRunId":"FOREIGN"}`, ""},
		{"port.list", `{"environmentId":"ENV"}`, "env+control"},
		{"port.list", `{"environmentId":"OTHER"}`, ""},
		{"port.expose", `{"environmentId":"ENV","port":80}`, "env+control"},
		{"port.expose", `{"environmentId":"ENV","port":80,"access":"public"}`, ""},
		{"port.expose", `{"environmentId":"OTHER","port":80}`, ""},
		{"turn.cancel", `{"runId":"RUN"}`, "run+control env+control"},
		{"turn.cancel", `{"runId":"SIBLING"}`, "env+control"},
		{"turn.cancel", `{"runId":"RUN","run":{"runId":"FOREIGN"}}`, ""},
		{"turn.cancel", exactCancel, ""},
		{"interaction.respond", `{"runId":"RUN",` + answer + `}`, "run+control env+control"},
		{"interaction.respond", `{"runId":"FOREIGN",` + answer + `}`, ""},
		{"interaction.respond", exactAnswer, ""},
	}
	for _, op := range events.Operations() {
		if !op.Streamed && !slices.ContainsFunc(cases, func(c struct{ op, data, allowed string }) bool { return c.op == op.Name }) {
			cases = append(cases, struct{ op, data, allowed string }{op.Name, `{"environmentId":"ENV"}`, ""})
		}
	}
	for name, user := range holders {
		may := func(allowed string) bool { return slices.Contains(strings.Fields(allowed), name) }
		for _, c := range cases {
			testkit.Equal(t, fmt.Sprint(name, ": ", c.op, " ", c.data), allows(t, user, c.op, fill(c.data)), may(c.allowed))
		}
		for id, allowed := range map[string]string{run: all, sibling: envs, foreign: ""} {
			for _, route := range []string{"/events", "/ui"} {
				status, _ := user.HTTP(t, http.MethodGet, "/v1/turns/"+id+route, "")
				testkit.Equal(t, name+": GET "+route, status == http.StatusOK, may(allowed))
			}
			testkit.Equal(t, name+": follow", firstFrame(t, user, `{"type":"follow","id":1,"runId":"`+id+`"}`).Error == nil, may(allowed))
		}
		const chat = `{"id":"c","messages":[{"id":"m","role":"user","parts":[{"type":"text","text":"true"}]}]`
		for _, c := range []struct{ route, body, allowed string }{
			{"ENV/chat", chat + "}", "env+control"},
			{"OTHER/chat", chat + "}", ""},
			{"ENV/chat", chat + `,"turn":{"providerOptions":{}}}`, ""},
		} {
			status, _ := user.HTTP(t, http.MethodPost, "/v1/environments/"+fill(c.route), c.body)
			testkit.Equal(t, name+": "+c.route, status != http.StatusForbidden, may(c.allowed))
		}
		status, _ := user.HTTP(t, http.MethodGet, "/v1/environments/"+otherEnv+"/chat/c/stream", "")
		testkit.Equal(t, name+": another environment's chat", status, http.StatusForbidden)
		testkit.Equal(t, name+": watch", firstFrame(t, user, `{"type":"watch","id":1}`).Error.Code, contract.PermissionDenied)
	}

	_, err = m.As(t, natstest.OtherTenant).CreateToken(testkit.Context(t), contract.CreateTokenRequest{RunID: run})
	testkit.Refused(t, err, contract.NotFound)
	for _, request := range []contract.CreateTokenRequest{
		{}, {RunID: run, EnvironmentID: env}, {RunID: run, TTL: contract.ToMillis(25 * time.Hour)},
	} {
		_, err = m.CreateToken(testkit.Context(t), request)
		testkit.Refused(t, err, contract.InvalidArgument)
	}
	// The claims of one token under the signature of another, and under none.
	read, control := strings.Split(holders["env"].Token, "."), strings.Split(holders["env+control"].Token, ".")
	for _, forged := range []string{read[0] + "." + control[1] + "." + read[2], "eyJhbGciOiJub25lIn0." + control[1] + "."} {
		user := m.User
		user.Token = forged
		status, _ := user.HTTP(t, http.MethodPost, "/v1/turn.get", fill(`{"runId":"RUN"}`))
		testkit.Equal(t, "a forged token", status, http.StatusUnauthorized)
	}
}

// A reader's token expires in the middle of a turn. The reader is told so, and can resume with a new token.
func TestExpiryEndsDeliveryButNotTheTurn(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	env := m.NewEnvironment(t)
	run := m.Start(t, env, prompt("echo before; "+meshtest.Gate("go")+"; echo after"))
	cursor := m.ReadUntil(t, run, "before").Cursor()
	brief := contract.CreateTokenRequest{RunID: run, TTL: contract.ToMillis(2 * time.Second)}
	user, follow := withScopedToken(t, m, brief), `{"type":"follow","id":1,"runId":"`+run+`","lastEventId":"`+cursor+`"}`
	expiring, err := user.Dial(ctx, user.AuthFrame(), follow)
	testkit.Must(t, err)
	renewed, err := user.Dial(ctx, user.AuthFrame(), follow, withScopedToken(t, m, contract.CreateTokenRequest{RunID: run}).AuthFrame())
	testkit.Must(t, err)
	defer renewed.CloseNow() //nolint:errcheck // It may be closed already.
	get := func(route, token, cursor string) string {
		response, err := http.Get(m.HTTPURL + "/v1/turns/" + run + route + "?token=" + token + "&lastEventId=" + cursor)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	endings, _ := race(3, func(i int) (string, error) {
		if i < 2 {
			return get([]string{"/events", "/ui"}[i], user.Token, ""), nil
		}
		_, reply := user.HTTP(t, http.MethodPost, "/v1/turn.events", `{"runId":"`+run+`","lastEventId":"`+cursor+`","waitMs":60000}`)
		return reply, nil
	})
	for i, ending := range append(endings, get("/events", user.Token, cursor)) {
		if !strings.Contains(ending, `"reason":"token_expired"`) || (i < 2 && !strings.Contains(ending, "before")) {
			t.Errorf("reader %d got %s", i, ending)
		}
	}
	frame, err := expiring.Receive(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "the socket's error", frame.Error.Details.Reason, contract.ReasonTokenExpired)
	_, err = expiring.Receive(ctx)
	closed, _ := errors.AsType[websocket.CloseError](err)
	testkit.Equal(t, "its close", closed, websocket.CloseError{Code: 4401, Reason: "token_expired"})

	m.Shell(t, env, "touch go")
	log, _ := m.Finish(t, run)
	rest := get("/events", withScopedToken(t, m, brief).Token, cursor)
	got := fmt.Sprint(strings.Count(rest, "id: "), strings.Contains(rest, "id: "+log[2].ID))
	testkit.Equal(t, "events after the cursor", got, fmt.Sprint(len(log)-2, true))
	frame, err = renewed.Receive(ctx)
	testkit.Equal(t, "a renewed socket goes on", err == nil && strings.Contains(string(frame.Events), "after"), true)

	wider := withScopedToken(t, m, contract.CreateTokenRequest{EnvironmentID: env})
	testkit.Equal(t, "a renewal with another scope", firstFrame(t, wider, m.AuthFrame()).Error.Code, contract.Unauthenticated)
}
