package meshtest

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// User is one tenant's access to a mesh, wherever that runs.
type User struct {
	*client.Client
	Tenant  string
	Conn    *nats.Conn
	HTTPURL string
	Token   string
}

// NewUser connects as a tenant until the test ends.
func NewUser(t testing.TB, tenant, natsURL, httpURL, token string) User {
	t.Helper()
	conn, err := nats.Connect(natsURL, natsio.ReconnectOptions("test")...)
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	c, err := client.New(client.Config{Conn: conn, Tenant: tenant, BridgeURL: httpURL, Token: token})
	testkit.Must(t, err)
	return User{c, tenant, conn, httpURL, token}
}

// OverHTTP returns a client that goes through the bridge.
func (u User) OverHTTP(t testing.TB) *client.Client {
	c, err := client.New(client.Config{URL: u.HTTPURL, Token: u.Token})
	testkit.Must(t, err)
	return c
}

// Send sends one raw message on cmd, with no retry, and decodes its reply's data.
func Send[Reply any](t testing.TB, u User, op, body string, header nats.Header) (reply Reply, _ error) {
	request := &nats.Msg{Subject: events.CommandSubject(u.Tenant, op), Header: header, Data: []byte(body)}
	msg, err := u.Conn.RequestMsgWithContext(testkit.Context(t), request)
	if err != nil {
		return reply, err
	}
	if len(msg.Data) > contract.MaxMessageBytes {
		t.Errorf("the reply to %s has %d bytes", op, len(msg.Data))
	}
	data, err := events.DecodeReply(msg.Data)
	if err != nil {
		return reply, err
	}
	err = json.Unmarshal(data, &reply)
	return reply, err
}

// SendCreate sends the raw data of an env.create.
func (u User) SendCreate(t testing.TB, body string) (contract.CreateReply, error) {
	return Send[contract.CreateReply](t, u, events.EnvCreate, body, nil)
}

// SendTurn sends a raw turn.
func (u User) SendTurn(t testing.TB, environmentID, turn string) (contract.StartTurnReply, error) {
	return Send[contract.StartTurnReply](t, u, events.TurnStart, `{"environmentId":"`+environmentID+`","turn":`+turn+`}`, nil)
}

// HTTP makes a request of the bridge. Headers are given as name, value, name, value.
func (u User) HTTP(t testing.TB, method, path, body string, headers ...string) (status int, reply string) {
	t.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(t), method, u.HTTPURL+path, strings.NewReader(body))
	testkit.Must(t, err)
	if u.Token != "" {
		request.Header.Set("Authorization", "bearer "+u.Token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header[headers[i]] = []string{headers[i+1]}
	}
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(text)
}

// NewEnvironment returns the id of a new, running environment.
func (u User) NewEnvironment(t testing.TB) string {
	t.Helper()
	return u.NewEnvironmentFor(t, contract.CreateRequest{})
}

// NewThrowaway returns the id of a new environment that gets no snapshot unless one is asked for.
func (u User) NewThrowaway(t testing.TB) string {
	t.Helper()
	return u.NewEnvironmentFor(t, contract.CreateRequest{Snapshots: new(false)})
}

// NewEnvironmentFor returns the id of the environment that a create makes.
func (u User) NewEnvironmentFor(t testing.TB, request contract.CreateRequest) string {
	t.Helper()
	reply, err := u.Create(testkit.Context(t), request)
	testkit.Must(t, err)
	return reply.Environment.ID
}

// Shell runs a command that must succeed, and returns its output.
func (u User) Shell(t testing.TB, environmentID, command string) string {
	t.Helper()
	reply, err := u.Exec(testkit.Context(t), contract.ExecRequest{EnvironmentID: environmentID, Command: command})
	if err != nil || reply.ExitCode != 0 {
		t.Fatalf("%s: %+v, %v", command, reply, err)
	}
	return reply.Stdout
}

// Gate is a piece of shell that polls for a file, which lets a test hold a turn at a known point.
func Gate(file string) string { return "until [ -e " + file + " ]; do sleep 0.05; done" }

// Start starts a turn and returns its run id.
func (u User) Start(t testing.TB, environmentID string, turn contract.TurnInput) string {
	t.Helper()
	reply, err := u.StartTurn(testkit.Context(t), environmentID, turn)
	testkit.Must(t, err)
	return reply.ControlRef.RunID
}

// AwaitStatus waits until an environment has a status.
func (u User) AwaitStatus(t testing.TB, id string, status contract.EnvironmentStatus) (env contract.Environment) {
	t.Helper()
	testkit.Eventually(t, "the environment is "+string(status), func() bool {
		var err error
		env, err = u.Environment(t.Context(), id)
		testkit.Must(t, err)
		return env.Status == status
	})
	return env
}

// Statuses waits until lifecycle events report the status last for an environment or a run.
// It returns every status that they have reported for it.
func (u User) Statuses(t testing.TB, id, last string) (statuses []string) {
	t.Helper()
	ctx, request := testkit.Context(t), contract.ListEventsRequest{Wait: 1000}
	for {
		page, cursor, err := u.LifecycleEvents(ctx, request)
		testkit.Must(t, err)
		request.LastEventID = cursor
		for _, event := range page {
			var data struct {
				Status      string
				Environment struct{ Status string }
			}
			testkit.Must(t, json.Unmarshal(event.Data, &data))
			if event.Subject == id {
				statuses = append(statuses, data.Status+data.Environment.Status)
			}
		}
		if len(statuses) > 0 && statuses[len(statuses)-1] == last {
			return statuses
		}
	}
}

// SameEnvironment checks that two replies describe an environment alike. It leaves out the latest snapshot,
// because the first one is taken at some time after the create's reply.
func SameEnvironment(t testing.TB, got, want contract.Environment) {
	t.Helper()
	got.SnapshotID = want.SnapshotID
	testkit.Equal(t, "environment", got, want)
}
