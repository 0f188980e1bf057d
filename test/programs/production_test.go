//go:build integration || e2e

package programs

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestDeploymentFromInit(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, 3)
	d.startRoles(t)
	acme := sourced(t, d.operate(t, "tenant", "add", "acme"))
	agentmesh(t, acme, 0, "env", "create", "--key", "k")
	following := start(t, command(t, acme, "agentmesh", "run", "k", "echo one; "+meshtest.Gate("go")+"; echo two")).awaitOutput(t, "one")
	overHTTP := func(token string) map[string]string {
		return map[string]string{"AGENTMESH_URL": d.httpURL(), "AGENTMESH_TOKEN": token}
	}

	t.Run("a tenant is added with no restart", func(t *testing.T) {
		other := sourced(t, d.operate(t, "tenant", "add", "other"))
		agentmesh(t, other, 1, "env", "get", "k")
		agentmesh(t, overHTTP(other["AGENTMESH_TOKEN"]), 0, "env", "create", "--key", "k")
		again := sourced(t, d.operate(t, "tenant", "add", "other"))
		want := map[string]string{"AGENTMESH_URL": other["AGENTMESH_URL"], "AGENTMESH_NATS_CA": other["AGENTMESH_NATS_CA"]}
		testkit.Equal(t, "a repeat", again, want)
		d.operate(t, "tenant", "limit", "other", "--environments", "1")
		testkit.Eventually(t, "the limit holds", func() bool {
			return start(t, command(t, other, "agentmesh", "env", "create")).wait(t) == 1
		})
		agentmesh(t, sourced(t, d.operate(t, "tenant", "add", "other", "--new-password")), 0, "env", "ls")
		agentmesh(t, other, 1, "env", "ls")
		testkit.Equal(t, "a bad name", strings.Contains(agentmesh(t, nil, 1, "tenant", "add", "a.b", "--dir", d.dir), "tenant"), true)
	})

	t.Run("a revoked token stops working, also on an open stream", func(t *testing.T) {
		run := following.find(t, `(run_\w+)`)
		scoped, spare := strings.TrimSpace(agentmesh(t, acme, 0, "token", "k")), strings.TrimSpace(d.operate(t, "tenant", "token", "acme"))
		var tails []*process
		for _, token := range []string{acme["AGENTMESH_TOKEN"], scoped} {
			tails = append(tails, start(t, command(t, overHTTP(token), "agentmesh", "tail", run)).awaitOutput(t, "one"))
		}
		d.operate(t, "tenant", "revoke", "acme", strings.Fields(d.operate(t, "tenant", "limit", "acme"))[15])
		for _, tail := range tails {
			testkit.Equal(t, "exit status", tail.awaitOutput(t, "revoked").wait(t), 1)
		}
		agentmesh(t, overHTTP(acme["AGENTMESH_TOKEN"]), 1, "env", "ls")
		agentmesh(t, overHTTP(spare), 0, "env", "ls")
	})

	t.Run("the key is rotated", func(t *testing.T) {
		old, err := os.ReadFile(d.variables["AGENTMESH_KEY_FILE"])
		testkit.Must(t, err)
		withOld := maps.Clone(d.variables)
		withOld["AGENTMESH_KEY_FILE"], withOld["AGENTMESH_KEY"] = "", string(old)
		d.operate(t, "key", "rotate")
		agentmesh(t, withOld, 0, "tenant", "ls")
		d.operate(t, "key", "retire")
		testkit.Equal(t, "the old key", strings.Contains(agentmesh(t, withOld, 1, "tenant", "ls"), "wrong deployment key"), true)
	})

	// A rolling restart, which also shows that the new key opens the store.
	running := start(t, command(t, acme, "agentmesh", "env", "exec", "k", "echo exec >> runs; "+meshtest.Gate("finish")+"; echo finished"))
	agentmesh(t, acme, 0, "env", "exec", "k", meshtest.Gate("runs"))
	draining := maps.Clone(d.roles)
	draining["bridge"].stop(t)
	d.startRoles(t)
	for _, name := range roles[:2] {
		draining[name].signal(t, syscall.SIGTERM)
		testkit.Eventually(t, name+" is not ready", func() bool {
			status, _ := draining[name].admin(t, "/readyz")
			return status == http.StatusServiceUnavailable
		})
	}
	agentmesh(t, acme, 0, "env", "write", "k", "go", os.DevNull)
	testkit.Equal(t, "the turn", following.wait(t), 0)
	agentmesh(t, acme, 0, "env", "write", "k", "finish", os.DevNull)
	testkit.Equal(t, "the exec", running.wait(t), 0)
	got := following.stdout.String() + running.stdout.String() + agentmesh(t, acme, 0, "env", "read", "k", "runs")
	testkit.Equal(t, "output", got, "one\ntwo\nfinished\nexec\n")
	for _, p := range draining {
		testkit.Equal(t, "exit status", p.wait(t), 0)
	}
}

func TestMetricsAndTracesFollowACommandToItsProvider(t *testing.T) {
	t.Parallel()
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	var mu sync.Mutex
	names, parents := map[string]string{}, map[string]string{}
	endpoint := standin.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collector.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body)
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, resource := range export.GetResourceSpans() {
			for _, span := range resource.GetScopeSpans()[0].GetSpans() {
				if hex.EncodeToString(span.GetTraceId()) == traceID {
					names[string(span.GetSpanId())], parents[span.GetName()] = span.GetName(), string(span.GetParentSpanId())
				}
			}
		}
	}))
	d := newDeployment(t, 1)
	d.variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint
	d.startRoles(t)
	user := meshtest.User{HTTPURL: d.httpURL(), Token: sourced(t, d.operate(t, "tenant", "add", "acme"))["AGENTMESH_TOKEN"]}
	send := func(op, data string) (reply struct {
		Environment contract.Environment
		ControlRef  contract.ControlRef
	}) {
		_, text := user.HTTP(t, http.MethodPost, "/v1/"+op, data, "traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
		testkit.Must(t, json.Unmarshal([]byte(text), &reply))
		return reply
	}
	env := send("env.create", `{"input":{}}`).Environment.ID
	run := send("turn.start", `{"environmentId":"`+env+`","turn":{"prompt":"true"}}`).ControlRef.RunID
	d.roles["adapter-worker"].awaitOutput(t, `"tenant":"acme","run":"`+run+`","environment":"`+env+`"`)

	for name, want := range map[string]string{
		"coordinator": `agentmesh_commands_total{code="ok",op="env.create",tenant="acme"} 1`,
		"adapter-worker": `agentmesh_provider_calls_total{call="create",outcome="ok",provider="` +
			d.variables["AGENTMESH_PROVIDER"] + `"} 1`,
		"bridge": "go_goroutines",
	} {
		_, metrics := d.roles[name].admin(t, "/metrics")
		ready, _ := d.roles[name].admin(t, "/readyz")
		testkit.Equal(t, name+" is ready, and has "+want, ready == http.StatusOK && strings.Contains(metrics, want), true)
		_, stacks := d.roles[name].admin(t, "/debug/pprof/goroutine?debug=1")
		testkit.Equal(t, name+" shows its goroutines", strings.Contains(stacks, "main.main"), true)
	}
	http.DefaultClient.CloseIdleConnections()
	for _, p := range d.roles {
		p.stop(t)
	}
	mu.Lock()
	defer mu.Unlock()
	for child, parent := range map[string]string{
		"job.environment": "env.create", "provider.create": "job.environment",
		"job.turn": "turn.start", "provider.start": "job.turn",
	} {
		testkit.Equal(t, "the parent of "+child, names[parents[child]], parent)
	}
}

// The fixture is the data directory of a dev mesh in the first stored format. Never write it anew: add another for a new format.
func TestFirstStoredFormatOpens(t *testing.T) {
	t.Parallel()
	d := firstFormat(t)
	d.run(t, keepForever...)

	replayed := d.expect(t, 1, "env", "create", "--key", "kept", "--name", "first", "--secret", "KEPT").stderr.String()
	testkit.Equal(t, "the key", strings.Contains(replayed, "gone"), true)
	conflicting := d.expect(t, 1, "env", "create", "--key", "kept").stderr.String()
	testkit.Equal(t, "its input", strings.Contains(conflicting, "idempotency_conflict"), true)
	run := regexp.MustCompile(`run_\w+`).FindString(d.expect(t, 0, "turns", "kept").stdout.String())
	tail := d.expect(t, 3, "tail", run)
	testkit.Equal(t, "the log", tail.stdout.String(), "one é\ntwo\n")
	d.expect(t, 0, "env", "create", "--key", "new", "--secret", "KEPT", "--profile", "kept")
	testkit.Equal(t, "the secret and the profile", d.expect(t, 0, "run", "new", "echo $KEPT; cat note").stdout.String(), "a value\na note")
}
