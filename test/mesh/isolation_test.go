//go:build integration

package mesh

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestTenantReachesNothingOfAnothers(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t)
	b, ctx := a.As(t, natstest.OtherTenant), testkit.Context(t)
	overheard, err := b.Conn.SubscribeSync(">")
	testkit.Must(t, err)
	testkit.Must(t, b.Conn.Flush())
	_, err = a.PutSecret(ctx, "PRIVATE", "value")
	testkit.Must(t, err)
	_, err = a.PutProfile(ctx, "reviewer", contract.Profile{})
	testkit.Must(t, err)
	created, err := a.SendCreate(t, `{"input":{"idempotencyKey":"k","name":"private"}}`)
	testkit.Must(t, err)
	env := created.Environment.ID
	run := a.Start(t, env, prompt("echo private; "+meshtest.Gate("go")))
	cursor := a.ReadUntil(t, run, "private").Cursor()
	arrived, err := a.Conn.SubscribeSync("mesh.>")
	testkit.Must(t, err)
	testkit.Must(t, a.Conn.Flush())
	fill := strings.NewReplacer("ENV", env, "RUN", run, "TENANT", a.Tenant).Replace

	// Headers and attributes that name the other tenant change nothing.
	claiming := nats.Header{
		"Nats-Request-Info": {fill(`{"acc":"TENANT"}`)}, "Tenant": {a.Tenant},
		"Agentmesh-Tenant": {a.Tenant}, "Nats-Subject": {events.CommandSubject(a.Tenant, "env.get")},
	}
	for op, data := range map[string]string{
		"env.budget": `{"environmentId":"ENV"}`, "env.settings": `{"environmentId":"ENV"}`, "env.retry": `{"environmentId":"ENV"}`,
		"env.get": `{"environmentId":"ENV"}`, "env.extend": `{"environmentId":"ENV","ttlMs":1}`,
		"env.destroy": `{"environmentId":"ENV"}`,
		"env.exec":    `{"environmentId":"ENV","command":"touch go"}`,
		"env.read":    `{"environmentId":"ENV","path":"a"}`,
		"env.write":   `{"environmentId":"ENV","path":"go","content":""}`,
		"turn.start":  `{"environmentId":"ENV","turn":{"prompt":"true"}}`,
		"turn.list":   `{"environmentId":"ENV"}`,
		"turn.get":    `{"runId":"RUN"}`,
		"turn.events": `{"runId":"RUN"}`, "turn.follow": `{"runId":"RUN"}`, "turn.cancel": `{"runId":"RUN"}`,
		"token.create": `{"runId":"RUN"}`, "profile.get": `{"name":"reviewer"}`,
	} {
		_, err := meshtest.Send[contract.Empty](t, b, op, fill(data), claiming)
		testkit.Equal(t, op, contract.CodeOf(err), contract.NotFound)
	}
	answered, err := b.Respond(ctx, contract.RespondRequest{RunID: run, Response: contract.NewGrant("a", "deny")})
	testkit.Equal(t, "an answer", fmt.Sprint(answered.Status, err), "unknown_run<nil>")
	for _, route := range []string{"/v1/turns/RUN/events", "/v1/turns/RUN/ui", "/v1/environments/ENV/chat/c/stream"} {
		status, _ := b.HTTP(t, http.MethodGet, fill(route), "", "Last-Event-ID", cursor, "Tenant", a.Tenant)
		testkit.Equal(t, route, status, http.StatusNotFound)
	}
	for op, data := range map[string]string{
		"env.list": "{}", "secret.list": "{}", "profile.list": "{}", "event.list": "{}",
		"queue.list": "{}", "usage.list": `{"environmentId":"ENV"}`,
	} {
		if _, reply := b.HTTP(t, http.MethodPost, "/v1/"+op, fill(data)); !strings.Contains(reply, "[]") {
			t.Errorf("%s gave %s", op, reply)
		}
	}
	_, err = b.EnvironmentByKey(ctx, "k")
	testkit.Refused(t, err, contract.NotFound)

	inward := strings.Fields(fill(`mesh.TENANT.cmd.env.list mesh.TENANT.submit.env.destroy mesh.*.cmd.env.list
		mesh.TENANT.turn.RUN mesh.TENANT.event.env.ENV
		agentmesh.log.0.TENANT.RUN agentmesh.log.1.TENANT.RUN agentmesh.event.TENANT.ENV.env.ENV $KV.agentmesh_registry.tenant.TENANT
		$JS.API.STREAM.NAMES $JS.API.STREAM.PURGE.AGENTMESH_LOG_0
			$JS.API.DIRECT.GET.AGENTMESH_LOG_0 $JS.API.STREAM.MSG.GET.KV_agentmesh_records
		$JS.API.CONSUMER.CREATE.AGENTMESH_LOG_0 $SRV.STATS $SYS.REQ.SERVER.PING`))
	outsider := a.Cluster.Connect(t, b.Tenant)
	for _, subject := range inward {
		// The server drops some of these in silence, so only a period without an answer shows that none comes.
		brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		body := fill(`{"environmentId":"ENV"}`)
		if strings.Contains(subject, "CONSUMER") { // The server reads this request before it checks the account.
			body = `{"stream_name":"AGENTMESH_LOG_0","config":{}}`
		}
		reply, err := outsider.RequestWithContext(brief, subject, []byte(body))
		cancel()
		if err == nil && !strings.Contains(string(reply.Data), "not enabled") {
			t.Errorf("%s answered %s", subject, reply.Data)
		}
		// As the reply subject of a request that is allowed, it stays in the sender's account.
		if !strings.HasPrefix(subject, "$") && !strings.Contains(subject, "*") {
			testkit.Must(t, b.Conn.PublishRequest(events.CommandSubject(b.Tenant, "secret.list"), subject, nil))
		}
	}
	b.NewEnvironment(t) // By now those have been answered.

	a.Shell(t, env, "test ! -e go && touch go")
	_, result := a.Finish(t, run)
	testkit.Equal(t, "the first tenant's turn", fmt.Sprint(result.Status, len(a.Stored(t, run))), "completed3")
	for subscription, foreign := range map[*nats.Subscription]string{overheard: `"private`, arrived: "secret.list"} {
		for message, err := subscription.NextMsg(0); err == nil; message, err = subscription.NextMsg(0) {
			if text := string(message.Data); strings.Contains(text, foreign) && !strings.Contains(message.Subject, ".cmd.") {
				t.Errorf("%s has crossed: %s", message.Subject, text)
			}
		}
	}
}
