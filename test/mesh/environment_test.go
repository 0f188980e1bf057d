//go:build integration

package mesh

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func listed(t *testing.T, u meshtest.User, filter contract.ListEnvironmentsRequest) (ids []string) {
	t.Helper()
	for env, err := range u.Environments(testkit.Context(t), filter) {
		testkit.Must(t, err)
		ids = append(ids, env.ID)
	}
	return ids
}

func TestList(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.StartCoordinator(t)
	var ids []string
	for i := range 7 {
		request := fmt.Sprintf(`{"wait":false,"input":{"name":"n%d","metadata":{"team":{"id":%d,"x":1},"i":%d}}}`, i%2, i%3, i)
		reply, err := m.SendCreate(t, request)
		testkit.Must(t, err)
		ids = append(ids, reply.Environment.ID)
	}
	_, err := m.Destroy(t.Context(), ids[0])
	testkit.Must(t, err)

	for name, c := range map[string]struct {
		filter contract.ListEnvironmentsRequest
		want   []string
	}{
		"in pages":    {contract.ListEnvironmentsRequest{Limit: 2}, ids},
		"by name":     {contract.ListEnvironmentsRequest{Name: "n1", Limit: 1}, []string{ids[1], ids[3], ids[5]}},
		"by metadata": {contract.ListEnvironmentsRequest{Metadata: []byte(`{"team":{"x":1.0,"id":1}}`)}, []string{ids[1], ids[4]}},
		"by status":   {contract.ListEnvironmentsRequest{Status: contract.EnvironmentDestroyed}, ids[:1]},
		"by nothing":  {contract.ListEnvironmentsRequest{Metadata: []byte(`{"absent":null}`)}, nil},
	} {
		testkit.Equal(t, name, listed(t, m.User, c.filter), c.want)
	}
	page, err := meshtest.Send[contract.ListEnvironmentsReply](t, m.User, events.EnvList, `{"limit":7}`, nil)
	testkit.Must(t, err)
	testkit.Equal(t, "the cursor of a last page", page.NextCursor, "")
	_, err = meshtest.Send[contract.ListEnvironmentsReply](t, m.User, events.EnvList, `{"cursor":"x"}`, nil)
	testkit.Refused(t, err, contract.CursorInvalid)
}

func TestLifetime(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	// The tests set a short expiry once all is in place, so that a slow machine cannot expire anything early.
	expireNow := func(id string, deadlineToo bool) {
		_, err := m.Store(t).Environments.Update(ctx, m.Tenant, id, func(env *model.Environment) error {
			env.TTL, env.ExpiresAt = 100, time.Now()
			if deadlineToo {
				env.Keeping.ExpiryLimit = time.Now()
			}
			return nil
		})
		testkit.Must(t, err)
	}

	t.Run("an idle environment expires", func(t *testing.T) {
		request := `{"ttlMs":200,` + keyed(t, "")[1:]
		admitted, err := m.SendCreate(t, `{"wait":false,`+request[1:])
		testkit.Must(t, err)
		env := m.AwaitStatus(t, admitted.Environment.ID, contract.EnvironmentExpired)
		testkit.Equal(t, "reason and sandboxes", fmt.Sprint(env.Reason, " ", m.Sandboxes(t)), "expired 0")
		_, err = m.SendCreate(t, request)
		testkit.Refused(t, err, contract.Gone)
	})

	t.Run("extend never shortens, and stops at the maximum", func(t *testing.T) {
		id := m.NewEnvironmentFor(t, contract.CreateRequest{TTL: contract.ToMillis(time.Hour)})
		long, err := m.Extend(ctx, id, 5*time.Hour)
		testkit.Must(t, err)
		short, err := m.Extend(ctx, id, time.Second)
		testkit.Must(t, err)
		if !short.ExpiresAt.Equal(long.ExpiresAt) || long.ExpiresAt.Sub(long.CreatedAt) < 5*time.Hour {
			t.Errorf("expiries %v and %v", long.ExpiresAt, short.ExpiresAt)
		}
		_, err = m.Extend(ctx, id, 25*time.Hour)
		testkit.Refused(t, err, contract.InvalidArgument)
	})

	t.Run("a running turn extends it", func(t *testing.T) {
		id := m.NewEnvironment(t)
		run := m.Start(t, id, prompt(meshtest.Gate("go")))
		expired := time.Now()
		expireNow(id, false)
		testkit.Eventually(t, "it has been extended twice", func() bool {
			return m.AwaitStatus(t, id, contract.EnvironmentRunning).ExpiresAt.Sub(expired) > 1500*time.Millisecond
		})
		testkit.Must(t, m.WriteFile(ctx, id, "go", nil))
		_, result := m.Finish(t, run)
		testkit.Equal(t, "status", result.Status, contract.TurnCompleted)
		m.AwaitStatus(t, id, contract.EnvironmentExpired)
	})

	t.Run("the maximum ends a running turn", func(t *testing.T) {
		id := m.NewEnvironment(t)
		run := m.Start(t, id, prompt("echo up; sleep 600"))
		m.ReadUntil(t, run, "up")
		expireNow(id, true)
		_, result := m.Finish(t, run)
		testkit.Equal(t, "result", result, contract.Result{Status: contract.TurnCancelled, Reason: contract.ReasonExpired, Text: "up\n"})
	})
}

func TestRetention(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.LogRetention = 100 * time.Millisecond
	stop := m.StartCoordinator(t)
	m.StartWorker(t, m.Provider)
	m.HTTPURL, _ = m.StartBridge(t)
	ctx := testkit.Context(t)
	first, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	id, turn := first.Environment.ID, contract.TurnInput{TurnID: "once", Prompt: "echo ran >> runs; echo up; " + meshtest.Gate("go")}
	run := m.Start(t, id, turn)
	cursor := m.ReadUntil(t, run, "up").Cursor()
	m.Shell(t, id, "touch go")
	m.Finish(t, run)

	js := m.Cluster.JetStream(t)
	stored := func(name, subjects string) int {
		stream, err := js.Stream(ctx, name)
		testkit.Must(t, err)
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subjects))
		testkit.Must(t, err)
		return len(info.State.Subjects)
	}
	testkit.Equal(t, "the run of a replay", m.Start(t, id, turn), run)
	testkit.Equal(t, "runs", m.Shell(t, id, "cat runs"), "ran\n")

	_, err = m.Destroy(ctx, id)
	testkit.Must(t, err)
	testkit.Eventually(t, "the log is purged", func() bool { return stored("AGENTMESH_LOG_0", ">")+stored("AGENTMESH_LOG_1", ">") == 0 })
	for name, read := range m.Readers() {
		t.Run(name, func(t *testing.T) {
			testkit.Refused(t, read(ctx, run, cursor, nil), contract.CursorExpired)
			testkit.Refused(t, read(ctx, run, "", nil), contract.CursorExpired)
		})
	}
	stop()
	m.CoordinatorConfig.KeyRetention = time.Millisecond
	m.StartCoordinator(t)
	// A write brings a record back to the reconciler, which would otherwise wait for the timer that the longer retention has set.
	storetest.Change(t, m.Store(t), id, func(*model.Environment) error { return nil })
	_, err = m.Store(t).Turns.Update(ctx, m.Tenant, run, func(*model.Turn) error { return nil })
	testkit.Must(t, err)
	testkit.Eventually(t, "the records are gone", func() bool {
		_, envErr := m.Environment(ctx, id)
		_, turnErr := m.Turn(ctx, run)
		return contract.CodeOf(envErr) == contract.NotFound && contract.CodeOf(turnErr) == contract.NotFound
	})
	testkit.Equal(t, "the bytes of snapshots", m.SnapshotBytes(t), 0)
	testkit.Eventually(t, "no job is left", func() bool { return stored("AGENTMESH_JOBS", ">") == 0 })

	second, err := m.SendCreate(t, keyed(t, `,"name":"other input"`))
	testkit.Must(t, err)
	testkit.Equal(t, "listed", listed(t, m.User, contract.ListEnvironmentsRequest{}), []string{second.Environment.ID})
	_, err = m.Destroy(ctx, id)
	testkit.Refused(t, err, contract.NotFound) // The old id does not reach the key's new environment.
}

func TestExecAndFiles(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewEnvironment(t)

	t.Run("an operation id runs once", func(t *testing.T) {
		request := contract.ExecRequest{EnvironmentID: id, OperationID: "op", Command: "echo x >> count; wc -l < count; exit 2"}
		replies, errs := race(10, func(int) (contract.ExecReply, error) { return m.Exec(ctx, request) })
		testkit.Must(t, errors.Join(errs...))
		for _, reply := range replies {
			testkit.Equal(t, "reply", fmt.Sprint(strings.TrimSpace(reply.Stdout), " ", reply.ExitCode), "1 2")
		}
		request.Cwd = "."
		_, err := m.Exec(ctx, request)
		testkit.Equal(t, "differing", testkit.Refused(t, err, contract.IdempotencyConflict).Details.Differing, []string{"cwd"})
		request.EnvironmentID = m.NewEnvironment(t)
		_, err = m.Exec(ctx, request)
		testkit.Must(t, err)
	})

	t.Run("output that would not fit is cut", func(t *testing.T) {
		body := `{"environmentId":"` + id + `","operationId":"big","command":"head -c 2000000 /dev/zero; head -c 2000000 /dev/zero >&2"}`
		for range 2 {
			reply, err := meshtest.Send[contract.ExecReply](t, m.User, events.EnvExec, body, nil)
			testkit.Must(t, err)
			testkit.Equal(t, "truncated, with both streams", reply.Truncated && reply.Stdout != "" && reply.Stderr != "", true)
		}
	})

	t.Run("files keep their bytes", func(t *testing.T) {
		content := make([]byte, contract.MaxBulkBytes)
		for i := range content {
			content[i] = byte(i * 7)
		}
		testkit.Must(t, m.OverHTTP(t).WriteFile(ctx, id, "dir/binary", content))
		got, err := m.ReadFile(ctx, id, "dir/binary")
		testkit.Must(t, err)
		testkit.Equal(t, "content", got, content)
		_, err = meshtest.Send[contract.ReadReply](t, m.User, events.EnvRead, `{"environmentId":"`+id+`","path":"dir/binary"}`, nil)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, "encoding")

		write := `{"environmentId":"` + id + `","path":"t","content":"\ufeffé\r\n"}`
		_, err = meshtest.Send[contract.Empty](t, m.User, events.EnvWrite, write, nil)
		testkit.Must(t, err)
		text, err := meshtest.Send[contract.ReadReply](t, m.User, events.EnvRead, `{"environmentId":"`+id+`","path":"t"}`, nil)
		testkit.Must(t, err)
		testkit.Equal(t, "text", text.Content, "\ufeffé\r\n")
	})
}
