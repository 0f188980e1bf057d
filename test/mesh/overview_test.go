package mesh

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/google/go-cmp/cmp"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/meshtest"
	"github.com/agentmesh/agentmesh/internal/natstest"
	"github.com/agentmesh/agentmesh/internal/testkit"
)

func TestQueuesCountOnlyTheTenantsJobs(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.Slots = 2
	m.StartCoordinator(t)
	await := func(user meshtest.User, want ...contract.Queue) {
		t.Helper()
		testkit.Eventually(t, fmt.Sprint("the queues are ", want), func() bool {
			got, err := user.Queues(testkit.Context(t))
			testkit.Must(t, err)
			return cmp.Equal(append([]contract.Queue{}, got...), append([]contract.Queue{}, want...))
		})
	}
	name := m.Provider.Describe().Name
	created, err := m.SendCreate(t, `{"wait":false,"input":{}}`)
	testkit.Must(t, err)
	await(m.User, contract.Queue{Provider: name, Kind: "env", Waiting: 1})
	m.StartWorker(t, m.Provider)
	env := m.AwaitStatus(t, created.Environment.ID, contract.EnvironmentRunning).ID
	for range 5 {
		m.Start(t, env, prompt(meshtest.Gate("go")))
	}
	await(m.User, contract.Queue{Provider: name, Kind: "turn", Waiting: 3, Active: 2})
	await(m.As(t, natstest.OtherTenant))
	m.Shell(t, env, "touch go")
	await(m.User)
}

func TestMaxAgeLeavesOutOlderEvents(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	old := m.NewEnvironment(t)
	m.Statuses(t, old, "running")
	since := time.Now()
	testkit.Eventually(t, "the old events are well in the past", func() bool { return time.Since(since) > 2*time.Second })
	recent := m.NewEnvironment(t)
	m.Statuses(t, recent, "running")
	for age, want := range map[time.Duration][2]bool{time.Since(since) - time.Second/10: {false, true}, time.Hour: {true, true}} {
		_, reply := m.HTTP(t, http.MethodPost, "/v1/event.list", fmt.Sprintf(`{"maxAgeMs":%d}`, age.Milliseconds()))
		testkit.Equal(t, fmt.Sprint("events within ", age), [2]bool{strings.Contains(reply, old), strings.Contains(reply, recent)}, want)
	}
}

func TestRealExchangesFitTheServedOpenAPI(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	_, text := m.HTTP(t, http.MethodGet, "/v1/openapi.json", "")
	api, err := openapi3.NewLoader().LoadFromData([]byte(text))
	testkit.Must(t, err)
	env := m.NewEnvironment(t)
	run := m.Start(t, env, prompt("echo out; echo err >&2; exit 1"))
	m.Finish(t, run)
	exchanges := strings.NewReplacer("ENV", `"environmentId":"`+env+`"`, "RUN", `"runId":"`+run+`"`).Replace(`provider.list {}
		env.create {"input":{"name":"n","metadata":{"a":[1]},"profile":{"name":"p"},"secrets":{"A":"b"}}}
		env.get {ENV}
		env.list {"status":"running"}
		env.extend {ENV,"ttlMs":1}
		env.write {ENV,"path":"a","content":""}
		env.read {ENV,"path":"a"}
		env.exec {ENV,"command":"true"}
		turn.start {ENV,"turn":{"parts":[{"type":"text","text":"true"}]}}
		turn.get {RUN}
		turn.list {ENV}
		turn.events {RUN}
		turn.cancel {RUN}
		interaction.respond {RUN,"response":{"id":"a","outcome":"declined"}}
		usage.list {}
		event.list {}
		queue.list {}
		token.create {RUN}
		profile.put {"name":"p","profile":{"tools":{"bash":false}}}
		profile.get {"name":"p"}
		profile.list {}
		profile.validate {"profile":{"tools":{"bash":false}}}
		profile.delete {"name":"p"}
		secret.put {"name":"S","value":"v"}
		secret.list {}
		secret.delete {"name":"S"}
		env.destroy {ENV}`)
	untried := api.Paths.Map()
	for line := range strings.Lines(exchanges) {
		op, data, _ := strings.Cut(strings.TrimSpace(line), " ")
		status, reply := m.HTTP(t, http.MethodPost, "/v1/"+op, data)
		testkit.Equal(t, op+" "+reply, status, http.StatusOK)
		post := untried["/v1/"+op].Post
		delete(untried, "/v1/"+op)
		for text, content := range map[*string]openapi3.Content{&data: post.RequestBody.Value.Content, &reply: post.Responses.Status(status).Value.Content} {
			var value any
			testkit.Must(t, json.Unmarshal([]byte(*text), &value))
			if err := content.Get("application/json").Schema.Value.VisitJSON(value); err != nil {
				t.Errorf("%s: %.300v", op, err)
			}
		}
	}
	for path := range untried {
		testkit.Equal(t, path+" is left out here for being a stream", strings.Contains(path, "{"), true)
	}
}
