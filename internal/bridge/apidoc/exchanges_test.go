//go:build integration

package apidoc_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// exchanges has a request for each operation. <op a b> stands for the member a.b of that operation's reply.
const exchanges = `provider.list {}
	env.create {"input":{"name":"n","metadata":{"a":[1]},"profile":{"name":"p"},"secrets":{"A":"b"}}}
	env.get {ENV}
	env.list {"status":"running"}
	env.settings {ENV}
	env.retry {ENV}
	env.extend {ENV,"ttlMs":1}
	env.budget {ENV,"budget":{}}
	env.write {ENV,"path":"a","content":""}
	env.read {ENV,"path":"a"}
	env.exec {ENV,"command":"true"}
	env.files {ENV}
	turn.get {RUN}
	snapshot.list {ENV}
	env.diff {ENV,RUN}
	env.restore {ENV,"snapshotId":<turn.get result snapshotId>}
	env.stop {ENV}
	env.wake {ENV}
	env.move {ENV,"provider":"local"}
	webhook.put {"name":"w","url":RECEIVER}
	turn.start {ENV,"turn":{"parts":[{"type":"text","text":"true"}]}}
	turn.list {"status":"completed"}
	session.list {ENV}
	turn.events {RUN}
	turn.cancel {RUN}
	interaction.respond {RUN,"response":{"id":"a","outcome":"declined"}}
	usage.list {}
	usage.summary {"from":"2020-01-01","groupBy":"environment","limit":1}
	event.list {}
	queue.list {}
	token.create {RUN}
	profile.put {"name":"p","profile":{"tools":{"bash":false}}}
	profile.get {"name":"p"}
	profile.list {}
	profile.validate {"profile":{"tools":{"bash":false}}}
	profile.delete {"name":"p"}
	webhook.list {}
	webhook.deliveries {"name":"w"}
	webhook.redeliver {"name":"w","id":DELIVERY}
	webhook.delete {"name":"w"}
	secret.put {"name":"S","value":"v"}
	secret.list {}
	secret.delete {"name":"S"}
	env.observe {ENV}
	env.placement {ENV}
	heldout.put {"name":"h","scenarios":[{"id":"1","kind":"k"}]}
	heldout.get {"name":"h"}
	heldout.list {}
	profile.check {"profile":{"name":"p"},"heldOutSet":"h"}
	heldout.delete {"name":"h"}
	terminal.attach {ENV,"connectionId":"c"}
	terminal.input {ENV,TERMINAL,"connectionId":"c","data":"true\n"}
	terminal.resize {ENV,TERMINAL,"cols":100,"rows":30}
	terminal.events {ENV,TERMINAL,"waitMs":5000}
	terminal.list {ENV}
	terminal.detach {ENV,TERMINAL,"connectionId":"c"}
	terminal.close {ENV,TERMINAL}
	service.put {ENV,"name":"s","command":"echo up; exec sleep 600","env":{"A":"b"}}
	service.list {ENV}
	service.logs {ENV,"name":"s"}
	service.delete {ENV,"name":"s"}
	port.expose {ENV,"port":5173,"access":"public","ttlMs":60000}
	port.list {ENV}
	port.close {ENV,"port":5173}
	checkpoint.create {"source":SOURCE,"idempotencyKey":"c"}
	checkpoint.lookup {"idempotencyKey":"c"}
	checkpoint.get {"checkpointId":<checkpoint.create checkpoint checkpointId>}
	checkpoint.list {}
	fork.create {"checkpoint":<checkpoint.create checkpoint>,"placement":{"kind":"provider"},"idempotencyKey":"f"}
	fork.lookup {"idempotencyKey":"f"}
	attestation.verify {"environmentId":<fork.create environment environmentId>}
	fork.destroy {"kind":"fork","provider":"local","targetId":<fork.create environment environmentId>}
	checkpoint.delete {"kind":"checkpoint","provider":"local","targetId":<checkpoint.create checkpoint checkpointId>}
	image.list {}
	exact.create {"input":EXACTINPUT}
	exact.get {EXACT}
	exact.list {}
	exact.write {EXACT,"path":"/a","content":"YQ==","mode":420}
	exact.read {EXACT,"path":"/a","maxBytes":1}
	process.spawn {EXACT,"executable":"/bin/cat","args":["/a"],"cwd":"/","env":{},"timeoutMs":0}
	process.get {EXACT,"pid":<process.spawn pid>,"waitMs":5000}
	process.output {EXACT,"pid":<process.spawn pid>,"stream":"stdout"}
	process.list {EXACT}
	process.kill {EXACT,"pid":<process.spawn pid>}
	image.delete {"digest":IMAGE}
	env.destroy {ENV}`

func TestRealExchangesFitTheServedOpenAPI(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(receiver.Close)
	m := meshtest.New(t, natstest.Start(t, 1))
	testkit.Must(t, m.CoordinatorConfig.WebhookAllowPrivate.Set(receiver.Listener.Addr().String()))
	m.StartAll(t)
	_, err := m.PutWebhook(t.Context(), contract.PutWebhookRequest{Name: "w", URL: receiver.URL})
	testkit.Must(t, err)
	_, text := m.HTTP(t, http.MethodGet, "/v1/openapi.json", "")
	api, err := openapi3.NewLoader().LoadFromData([]byte(text))
	testkit.Must(t, err)
	exact, env, branched := m.ExactInput(t), m.NewEnvironment(t), m.NewEnvironment(t)
	exact.Metadata = []byte("{}")
	source, _ := m.Ran(t, branched, "true")
	run := m.Start(t, env, contract.TurnInput{Prompt: "echo out | tee made; echo err >&2; exit 1"})
	m.Finish(t, run)
	var deliveryID string
	testkit.Eventually(t, "there is a delivery", func() bool {
		for delivery, err := range m.Deliveries(t.Context(), contract.ListDeliveriesRequest{Name: "w"}) {
			testkit.Must(t, err)
			deliveryID = delivery.ID
		}
		return deliveryID != ""
	})
	names := strings.NewReplacer("ENV", `"environmentId":"`+env+`"`, "RUN", `"runId":"`+run+`"`,
		"RECEIVER", `"`+receiver.URL+`"`, "DELIVERY", `"`+deliveryID+`"`,
		"SOURCE", string(jsonx.MustMarshal(source)), "EXACTINPUT", string(jsonx.MustMarshal(exact)), "IMAGE", `"`+exact.Image+`"`,
		"EXACT", `"environmentId":<exact.create environment id>`, "TERMINAL", `"terminalSessionId":<terminal.attach ref terminalSessionId>`)

	untried, replies := api.Paths.Map(), map[string]string{}
	for line := range strings.Lines(names.Replace(exchanges)) {
		op, data, _ := strings.Cut(strings.TrimSpace(line), " ")
		data = withMembersOf(t, replies, data)
		status, reply := m.HTTP(t, http.MethodPost, "/v1/"+op, data)
		replies[op] = reply
		if status != http.StatusOK {
			t.Fatalf("%s %s: %s", op, data, reply)
		}
		post := untried["/v1/"+op].Post
		delete(untried, "/v1/"+op)
		for text, content := range map[*string]openapi3.Content{
			&data: post.RequestBody.Value.Content, &reply: post.Responses.Status(status).Value.Content,
		} {
			var value any
			testkit.Must(t, json.Unmarshal([]byte(*text), &value))
			if err := content.Get("application/json").Schema.Value.VisitJSON(value); err != nil {
				t.Errorf("%s: %.300v", op, err)
			}
		}
	}
	for path, item := range untried {
		testkit.Equal(t, path+" is left out here for being a stream", strings.Contains(path, "{") || item.Post == nil, true)
	}
}

func withMembersOf(t *testing.T, replies map[string]string, data string) string {
	return regexp.MustCompile(`<.*?>`).ReplaceAllStringFunc(data, func(reference string) string {
		path := strings.Fields(strings.Trim(reference, "<>"))
		value, err := jsonx.Parse([]byte(replies[path[0]]))
		testkit.Must(t, err)
		for _, name := range path[1:] {
			value = value.Get(name)
		}
		return string(value.JSON())
	})
}
