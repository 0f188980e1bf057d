//go:build integration

package mesh

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// limited returns a mesh with two coordinators, whose first tenant has the limits.
func limited(t *testing.T, limits model.Limits, changes ...func(*meshtest.Mesh)) *meshtest.Mesh {
	m := meshtest.New(t, natstest.Start(t, 1))
	for _, change := range changes {
		change(m)
	}
	_, err := m.Store(t).Tenants.Change(testkit.Context(t), m.Tenant, func(tenant *model.Tenant, _ bool) error {
		tenant.Limits = limits
		return nil
	})
	testkit.Must(t, err)
	m.StartCoordinator(t)
	return m.StartAll(t)
}

func requireExhausted(t *testing.T, err error) {
	t.Helper()
	refusal := testkit.Refused(t, err, contract.ResourceExhausted)
	testkit.Equal(t, "it says when to retry", refusal.Retryable && refusal.Details.RetryAfter > 0, true)
}

func TestLimitOnEnvironmentsIsExactUnderARace(t *testing.T) {
	t.Parallel()
	m := limited(t, model.Limits{Environments: 3})
	create := func(i int) (contract.CreateReply, error) {
		return m.SendCreate(t, fmt.Sprintf(`{"input":{"idempotencyKey":"%d"}}`, i))
	}
	replies, errs := race(20, create)
	var admitted, refused []int
	for i, err := range errs {
		if err == nil {
			admitted = append(admitted, i)
			continue
		}
		refused = append(refused, i)
		requireExhausted(t, err)
	}
	testkit.Equal(t, "admitted, and sandboxes", [2]int{len(admitted), m.Sandboxes(t)}, [2]int{3, 3})
	_, err := create(admitted[0])
	testkit.Must(t, err)
	m.As(t, natstest.OtherTenant).NewEnvironment(t)

	request, err := http.NewRequest(http.MethodPost, m.HTTPURL+"/v1/env.create", strings.NewReader(`{"input":{}}`))
	testkit.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+m.Token)
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	response.Body.Close()
	testkit.Equal(t, "over HTTP", fmt.Sprint(response.StatusCode, " ", response.Header.Get("Retry-After")), "429 5")

	_, err = m.Destroy(testkit.Context(t), replies[admitted[0]].Environment.ID)
	testkit.Must(t, err)
	_, err = create(refused[0])
	testkit.Must(t, err)
	_, err = create(refused[1])
	requireExhausted(t, err)
}

func TestLimitOnOpenTurns(t *testing.T) {
	t.Parallel()
	m := limited(t, model.Limits{Turns: 1})
	env := m.NewEnvironment(t)
	first := contract.TurnInput{TurnID: "first", Prompt: meshtest.Gate("go")}
	run := m.Start(t, env, first)
	_, err := m.StartTurn(testkit.Context(t), env, prompt("true"))
	requireExhausted(t, err)
	testkit.Equal(t, "a replay", m.Start(t, env, first), run)
	m.Shell(t, env, "touch go")
	for range 5 { // There is room as soon as a reader has seen the end.
		m.Finish(t, run)
		run = m.Start(t, env, prompt("true"))
	}
}

func TestLimitOnRateSparesStopsAndIsWaitedOut(t *testing.T) {
	t.Parallel()
	m := limited(t, model.Limits{Rate: 2})
	env := m.NewEnvironment(t)
	var err error
	testkit.Eventually(t, "a request is refused", func() bool {
		_, errs := race(20, func(int) (contract.ListProvidersReply, error) {
			return meshtest.Send[contract.ListProvidersReply](t, m.User, "provider.list", "{}", nil)
		})
		err = errors.Join(errs...)
		return err != nil
	})
	requireExhausted(t, err)
	_, err = meshtest.Send[contract.EnvironmentReply](t, m.User, "env.destroy", `{"environmentId":"`+env+`"}`, nil)
	testkit.Must(t, err)
	for range 6 {
		_, err = m.Providers(testkit.Context(t))
		testkit.Must(t, err)
	}
}

func TestLimitOnStoredBytesIsFreedByRetention(t *testing.T) {
	t.Parallel()
	m := limited(t, model.Limits{StoredBytes: 200_000}, func(m *meshtest.Mesh) { m.CoordinatorConfig.LogRetention = 5 * time.Second })
	env := m.NewEnvironment(t)
	_, result := m.Finish(t, m.Start(t, env, prompt("yes")))
	testkit.Equal(t, "a log that would pass the limit", result.Reason, contract.ReasonLogLimit)
	large := `{"prompt":"#` + strings.Repeat("x", 100_000) + `"}`
	var err error
	testkit.Eventually(t, "the log has been charged", func() bool {
		_, err = m.SendTurn(t, env, large)
		return err != nil
	})
	requireExhausted(t, err)
	_, err = m.Destroy(testkit.Context(t), env)
	testkit.Must(t, err)
	testkit.Eventually(t, "there is room again", func() bool {
		_, err = m.SendCreate(t, `{"input":{"env":{"LARGE":"`+strings.Repeat("x", 16_000)+`"}}}`)
		return err == nil
	})
}

func TestBurstStarvesNoOtherTenant(t *testing.T) {
	t.Parallel()
	m := limited(t, model.Limits{}, func(m *meshtest.Mesh) { m.WorkerConfig.Slots = 4 })
	busy := m.NewEnvironment(t)
	for range 100 {
		m.Start(t, busy, prompt("echo >> begun; sleep 600"))
	}
	testkit.Eventually(t, "the burst has taken its slots", func() bool { return m.Shell(t, busy, "cat begun | wc -l") == "4\n" })
	other := m.As(t, natstest.OtherTenant)
	env := other.NewEnvironment(t)
	for range 3 {
		_, result := other.Finish(t, other.Start(t, env, prompt("true")))
		testkit.Equal(t, "the other tenant's turn", result.Status, contract.TurnCompleted)
	}
	testkit.Equal(t, "turns of the burst that have begun", m.Shell(t, busy, "wc -l < begun"), "4\n")
}
