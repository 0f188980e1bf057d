//go:build integration

package mesh

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func envelope(op, id, data string) string {
	return fmt.Sprintf(`{"specversion":"1.0","type":"agentmesh.%s.v1","source":"/app","id":%q,"data":%s}`, op, id, data)
}

// submit stores a command, and returns its position in the tenant's intake.
func submit(t *testing.T, u meshtest.User, op, body string) string {
	t.Helper()
	ack, err := u.Conn.Request(events.SubmitSubject(u.Tenant, op), []byte(body), testkit.Timeout)
	testkit.Must(t, err)
	return fmt.Sprint(decode[struct{ Seq int }](t, ack.Data).Seq)
}

// replies waits for n reply events to a command, and returns the last one's data or error.
func replies(t *testing.T, u meshtest.User, commandID string, n int) (json.RawMessage, error) {
	t.Helper()
	var page []events.Envelope
	testkit.Eventually(t, "command "+commandID+" has its replies", func() bool {
		var err error
		page, _, err = u.LifecycleEvents(t.Context(), contract.ListEventsRequest{CommandID: commandID, Wait: 1000})
		testkit.Must(t, err)
		return len(page) >= n
	})
	testkit.Equal(t, "replies", len(page), n)
	testkit.Equal(t, "commandid", page[n-1].CommandID, commandID)
	return events.DecodeReply(page[n-1].Encode())
}

// One command is sent in CloudEvents' structured mode, in its binary mode, and as its Go SDK encodes it.
func TestEveryEncodingIsTheSameCommand(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	const data, id = `{"input":{"idempotencyKey":"k"}}`, "café 1"
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	bySDK := func(data any) string {
		e := event.New()
		e.SetID(id)
		e.SetSource("/app")
		e.SetType("agentmesh.env.create.v1")
		e.SetExtension("traceparent", trace)
		e.SetExtension("attempt", 2)
		testkit.Must(t, e.SetData(event.ApplicationJSON, data))
		encoded, err := json.Marshal(e)
		testkit.Must(t, err)
		return string(encoded)
	}
	binary := func(prefix, id, contentType string) nats.Header {
		return nats.Header{
			prefix + "specversion": {"1.0"}, prefix + "type": {"agentmesh.env.create.v1"}, prefix + "source": {"/app"}, prefix + "id": {id},
			prefix + "time":        {"2026-01-02T03:04:05.123456789Z"},
			prefix + "traceparent": {trace},
			contentType:            {"application/json; charset=utf-8"},
		}
	}
	traced := nats.Header{"TraceParent": {trace}}
	environments := map[string]bool{}
	for name, msg := range map[string]nats.Msg{
		"structured": {Header: traced, Data: []byte(envelope("env.create", id, data))},
		"with its content type": {
			Header: nats.Header{"content-type": {"Application/CloudEvents+JSON; charset=utf-8"}},
			Data:   []byte(bySDK(json.RawMessage(data))),
		},
		"SDK, data as a value":    {Data: []byte(bySDK(map[string]map[string]string{"input": {"idempotencyKey": "k"}}))},
		"SDK, data as bytes":      {Data: []byte(bySDK([]byte(data)))},
		"SDK binary, raw values":  {Header: binary("ce-", id, "ce-datacontenttype"), Data: []byte(data)},
		"binding, encoded values": {Header: binary("ce-", "caf%C3%A9%201", "content-type"), Data: []byte(data)},
		"upper-case headers":      {Header: binary("CE-", id, "Content-Type"), Data: []byte("\ufeff" + data + "\r\n")},
		"saved on Windows": {
			Header: traced,
			Data:   []byte("\ufeff" + strings.ReplaceAll(envelope("env.create", id, data), ",", ",\r\n") + "\r\n"),
		},
	} {
		msg.Subject = "mesh.dev.cmd.env.create"
		response, err := m.Conn.RequestMsg(&msg, testkit.Timeout)
		testkit.Must(t, err)
		reply := decode[events.Envelope](t, response.Data)
		want := []string{"agentmesh.env.create.reply.v1", id, trace}
		testkit.Equal(t, name, []string{reply.Type, reply.CommandID, reply.TraceParent}, want)
		environments[decode[contract.CreateReply](t, reply.Data).Environment.ID] = true
	}
	for _, body := range []string{data, envelope("env.create", id, data)} {
		_, reply := m.HTTP(t, http.MethodPost, "/v1/env.create", body)
		environments[decode[contract.CreateReply](t, []byte(reply)).Environment.ID] = true
	}
	testkit.Equal(t, "environments and sandboxes", []int{len(environments), m.Sandboxes(t)}, []int{1, 1})
	lifecycle, _, err := m.LifecycleEvents(t.Context(), contract.ListEventsRequest{Wait: 60_000})
	testkit.Must(t, err)
	testkit.Equal(t, "the trace of a status event", lifecycle[0].TraceParent, trace)
}

func TestBadInputIsRefusedOnEveryIntake(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	for name, c := range map[string]struct {
		body   string
		code   contract.Code
		status int
		says   string
	}{
		"malformed":        {`{"input":{"idempotencyKey":"k"`, contract.InvalidArgument, 400, "ends too early"},
		"not JSON":         {"\x00\xff", contract.InvalidArgument, 400, "not valid JSON"},
		"not an object":    {`[]`, contract.InvalidArgument, 400, "must be an object"},
		"empty":            {``, contract.InvalidArgument, 400, "input is required"},
		"unknown member":   {`{"input":{"idempotencyKey":"k"},"colour":1}`, contract.InvalidArgument, 400, "colour"},
		"duplicate member": {`{"input":{"idempotencyKey":"k","name":"a","name":"b"}}`, contract.InvalidArgument, 400, "input.name"},
		"wrong type":       {`{"input":{"idempotencyKey":"k"},"ttlMs":"5"}`, contract.InvalidArgument, 400, "ttlMs"},
		"too deep":         {`{"input":{"metadata":` + strings.Repeat(`{"a":`, 100_000), contract.InvalidArgument, 400, "64 levels"},
		"too large": {
			`{"input":{"name":"` + strings.Repeat("x", contract.MaxMessageBytes) + `"}}`, contract.TooLarge, 413, "900 KiB",
		},
		"bad envelope": {`{"specversion":"1.0","type":"agentmesh.env.destroy.v1"}`, contract.InvalidArgument, 400, "type"},
		"unsupported":  {`{"input":{"idempotencyKey":"k","resources":{"gpu":"a"}}}`, contract.Unsupported, 422, "input.resources.gpu"},
	} {
		t.Run(name, func(t *testing.T) {
			_, onCmd := m.SendCreate(t, c.body)
			_, onSubmit := replies(t, m.User, submit(t, m.User, events.EnvCreate, c.body), 1)
			status, body := m.HTTP(t, http.MethodPost, "/v1/env.create", c.body)
			testkit.Equal(t, "HTTP status", status, c.status)
			for _, err := range []error{onCmd, onSubmit, decode[contract.ErrorBody](t, []byte(body)).Error} {
				if refusal := testkit.Refused(t, err, c.code); refusal.Retryable || !strings.Contains(refusal.Message, c.says) {
					t.Errorf("got %.200v; want it to say %q", refusal, c.says)
				}
			}
		})
	}
	_, err := meshtest.Send[contract.Empty](t, m.User, "env.craete", "{}", nil)
	testkit.Refused(t, err, contract.NotFound)
	testkit.Equal(t, "environments", listed(t, m.User, contract.ListEnvironmentsRequest{}), nil)
	_, err = replies(t, m.User, submit(t, m.User, events.EnvCreate, `{"input":{"idempotencyKey":"k"}}`), 1)
	testkit.Must(t, err)
}

func TestSubmit(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.StartCoordinator(t)() // It has run once, so the intake exists.
	m.StartWorker(t, m.Provider)
	create := envelope("env.create", "c1", `{"input":{}}`)
	submit(t, m.User, events.EnvCreate, create)
	submit(t, m.User, events.EnvCreate, create)
	bare := submit(t, m.User, events.EnvCreate, `{"input":{}}`)
	m.StartCoordinator(t)

	data, err := replies(t, m.User, "c1", 2)
	testkit.Must(t, err)
	created := decode[contract.CreateReply](t, data)
	testkit.Equal(t, "a stored digest", created.RequestDigest, "")
	_, err = replies(t, m.User, bare, 1)
	testkit.Must(t, err)
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 2)

	id := created.Environment.ID
	start := envelope("turn.start", "t1", `{"environmentId":"`+id+`","turn":{"prompt":"echo ran >> runs"}}`)
	submit(t, m.User, events.TurnStart, start)
	submit(t, m.User, events.TurnStart, start)
	data, err = replies(t, m.User, "t1", 2)
	testkit.Must(t, err)
	m.Finish(t, decode[contract.StartTurnReply](t, data).ControlRef.RunID)
	testkit.Equal(t, "runs", m.Shell(t, id, "cat runs"), "ran\n")

	_, err = replies(t, m.User, submit(t, m.User, events.EnvCreate, `{"input":{"secrets":{"A":"value"}}}`), 1)
	testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, "input.secrets")
	_, err = replies(t, m.User, submit(t, m.User, events.EnvList, `{}`), 1)
	testkit.Refused(t, err, contract.Unsupported)

	live, err := m.Conn.SubscribeSync("mesh.dev.event.reply")
	testkit.Must(t, err)
	testkit.Must(t, m.Conn.Publish("mesh.dev.cmd.env.destroy", []byte(envelope("env.destroy", "d1", `{"environmentId":"`+id+`"}`))))
	msg, err := live.NextMsg(testkit.Timeout)
	testkit.Must(t, err)
	reply := decode[events.Envelope](t, msg.Data)
	got := []string{reply.Type, reply.CommandID}
	testkit.Equal(t, "the reply to a plain publish", got, []string{"agentmesh.env.destroy.reply.v1", "d1"})

	testkit.Eventually(t, "the intake is empty", func() bool {
		stream, err := m.Cluster.JetStream(t).Stream(t.Context(), "AGENTMESH_SUBMIT_dev")
		return err == nil && stream.CachedInfo().State.Msgs == 0
	})
}

func TestLifecycleEventsResume(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	live, err := m.Conn.SubscribeSync("mesh.dev.event.env.*")
	testkit.Must(t, err)
	id := m.NewEnvironment(t)
	m.Statuses(t, m.Start(t, id, prompt("true")), "completed")
	m.Statuses(t, id, "running")
	all, end, err := m.LifecycleEvents(t.Context(), contract.ListEventsRequest{})
	testkit.Must(t, err)
	testkit.Equal(t, "events", len(all), 3+4)

	msg, err := live.NextMsg(testkit.Timeout)
	testkit.Must(t, err)
	testkit.Equal(t, "the first live event", decode[events.Envelope](t, msg.Data), all[0])
	testkit.Equal(t, "its subject", msg.Subject, "mesh.dev.event.env."+id)
	for i, event := range all {
		page, cursor, err := m.LifecycleEvents(t.Context(), contract.ListEventsRequest{LastEventID: event.ID, Limit: 2})
		testkit.Must(t, err)
		testkit.Equal(t, "page", page, all[i+1:min(i+3, len(all))])
		testkit.Equal(t, "cursor", cursor, all[min(i+2, len(all)-1)].ID)
	}
	for cursor, code := range map[string]contract.Code{
		"7": contract.CursorInvalid, "abc:1": contract.CursorInvalid, end + "9": contract.CursorExpired,
	} {
		_, _, err := m.LifecycleEvents(t.Context(), contract.ListEventsRequest{LastEventID: cursor})
		testkit.Refused(t, err, code)
	}
}

func TestDiscoveryListsEveryOperationAndEachAnswers(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	for _, subject := range []string{"$SRV.INFO", "$SRV.INFO.agentmesh"} {
		msg, err := m.Conn.Request(subject, nil, testkit.Timeout)
		testkit.Must(t, err)
		endpoints := decode[micro.Info](t, msg.Data).Endpoints
		testkit.Equal(t, "endpoints", len(endpoints), len(events.Operations()))
		for _, endpoint := range endpoints {
			_, op := events.SplitSubject(endpoint.Subject)
			_, err := meshtest.Send[contract.Empty](t, m.User, op, `{"surprise":1}`, nil)
			testkit.Equal(t, op, testkit.Refused(t, err, contract.InvalidArgument).Field, "surprise")
		}
	}
}

func TestTenantsAreApart(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	other := m.As(t, natstest.OtherTenant)
	overheard, err := other.Conn.SubscribeSync("mesh.>")
	testkit.Must(t, err)
	mine, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	id := mine.Environment.ID
	run := m.Start(t, id, prompt("echo private"))
	m.Statuses(t, run, "completed")
	testkit.Must(t, other.Conn.Flush())
	pending, _, _ := overheard.Pending()
	testkit.Equal(t, "messages overheard", pending, 0)
	testkit.Must(t, overheard.Unsubscribe())

	for op, body := range map[string]string{
		events.EnvGet:     `{"idempotencyKey":"` + t.Name() + `"}`,
		events.EnvDestroy: `{"environmentId":"` + id + `"}`,
		events.EnvExec:    `{"environmentId":"` + id + `","command":"true"}`,
		events.TurnStart:  `{"environmentId":"` + id + `","turn":{"prompt":"true"}}`,
		events.TurnList:   `{"environmentId":"` + id + `"}`,
		events.TurnGet:    `{"runId":"` + run + `"}`,
		events.TurnCancel: `{"runId":"` + run + `"}`,
	} {
		_, err := meshtest.Send[contract.Empty](t, other, op, body, nil)
		testkit.Refused(t, err, contract.NotFound)
	}
	for _, read := range other.Readers() {
		testkit.Refused(t, read(testkit.Context(t), run, "", nil), contract.NotFound)
	}
	for _, subject := range []string{"mesh.dev.cmd.env.list", "mesh.dev.submit.env.create", "$SRV.STATS"} {
		_, err := other.Conn.Request(subject, nil, testkit.Timeout)
		testkit.Equal(t, subject, fmt.Sprint(err), nats.ErrNoResponders.Error())
	}
	theirs, err := other.SendCreate(t, keyed(t, `,"name":"same key, other input"`))
	testkit.Must(t, err)
	testkit.Equal(t, "their list", listed(t, other, contract.ListEnvironmentsRequest{}), []string{theirs.Environment.ID})
}

func TestSecretsAreNotStoredInTheClear(t *testing.T) {
	t.Parallel()
	const secret = "planted-secret-value"
	// Without JetStream's own encryption, the files show what a reader of the streams or of a backup would see.
	m := meshtest.New(t, natstest.Start(t, 1, func(c *natsconf.Config) { c.StoreKey = "" })).StartAll(t)
	putSecret(t, m.User, "STORED", secret)
	reply, err := m.SendCreate(t, keyed(t, `,"secrets":{"A":"`+secret+`"},"env":{"B":"`+secret+`"}`))
	testkit.Must(t, err)
	id := reply.Environment.ID
	_, err = m.Exec(t.Context(), contract.ExecRequest{
		EnvironmentID: id, OperationID: "op", Command: "echo $A", Env: map[string]string{"C": secret},
	})
	testkit.Must(t, err)
	m.Statuses(t, m.Start(t, id, prompt("echo plain-output; : "+secret)), "completed")

	// The store and the sandboxes are both under the test's temporary directory.
	found := map[string]bool{}
	testkit.Must(t, filepath.WalkDir(filepath.Dir(m.Dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			for _, text := range []string{secret, strings.TrimPrefix(reply.RequestDigest, "sha256:"), "plain-output"} {
				if strings.Contains(string(content), text) {
					found[text] = true
				}
			}
		}
		return nil
	}))
	testkit.Equal(t, "texts found on disk", found, map[string]bool{"plain-output": true})
}

// Each remembered request costs the server about 0.7 KB, and its maps never shrink.
func TestNATSForgetsARequestOnceItIsAnswered(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	for range 20 {
		_, err := m.Providers(testkit.Context(t))
		testkit.Must(t, err)
	}
	testkit.Eventually(t, "no request is remembered", func() bool { return m.Cluster.RememberedRequests(t) == 0 })
}
