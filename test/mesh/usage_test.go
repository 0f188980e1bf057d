//go:build integration

package mesh

import (
	"net/http"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestUsageSummary(t *testing.T) {
	t.Parallel()
	m, ctx, began := agentMesh(t), testkit.Context(t), time.Now()
	m.StartWorker(t, m.Provider)
	summary := func(by contract.UsageGrouping) (contract.UsageTotals, map[string]contract.UsageTotals) {
		reply, err := m.UsageSummary(ctx, contract.UsageSummaryRequest{GroupBy: by, Limit: 1})
		testkit.Must(t, err)
		groups := map[string]contract.UsageTotals{}
		for _, group := range reply.Groups {
			groups[group.Key] = group.UsageTotals
		}
		return reply.Total, groups
	}
	spent := func(turns int64) contract.UsageTotals {
		return contract.UsageTotals{Turns: turns, InputTokens: 100 * turns, OutputTokens: 7 * turns, TotalTokens: 107 * turns}
	}

	billed, plain := agentEnvironment(t, m, `,"billingOwner":"acme"`), agentEnvironment(t, m, "")
	for i, id := range []string{billed, plain, billed} {
		m.Finish(t, m.Start(t, id, contract.TurnInput{Prompt: "say hi", Model: "m"}))
		_, byModel := summary(contract.ByModel)
		testkit.Equal(t, "right after a result", byModel["m"], spent(int64(i+1)))
	}
	awake := func(id string) float64 {
		_, byEnvironment := summary(contract.ByEnvironment)
		return byEnvironment[id].AwakeSeconds
	}
	testkit.Eventually(t, "an environment that is awake counts", func() bool { return awake(billed) > 0 && awake(plain) > 0 })

	mustStop(t, m, billed)
	untilStop, other := awake(billed), awake(plain)
	testkit.Eventually(t, "the other environment's time goes on", func() bool { return awake(plain) > other })
	testkit.Equal(t, "the time of a stopped environment", awake(billed), untilStop)
	_, err := m.Wake(ctx, billed)
	testkit.Must(t, err)
	testkit.Eventually(t, "the time goes on after a wake", func() bool { return awake(billed) > untilStop })

	for _, id := range []string{billed, plain} {
		_, err := m.Destroy(ctx, id)
		testkit.Must(t, err)
	}
	total, byOwner := summary(contract.ByBillingOwner)
	for owner, own := range map[string]struct {
		id    string
		turns int64
	}{"acme": {billed, 2}, "": {plain, 1}} {
		want := spent(own.turns)
		want.AwakeSeconds = awake(own.id)
		testkit.Equal(t, "the owner "+owner, byOwner[owner], want)
		testkit.Equal(t, "the time is within the test's", want.AwakeSeconds < time.Since(began).Seconds(), true)
	}
	byDay, _ := summary("")
	testkit.Equal(t, "the total by day", byDay, total)

	foreign, err := m.As(t, natstest.OtherTenant).UsageSummary(ctx, contract.UsageSummaryRequest{})
	testkit.Must(t, err)
	testkit.Equal(t, "another tenant's total", foreign.Total, contract.UsageTotals{})
	_, body := m.HTTP(t, http.MethodPost, "/v1/usage.summary", `{"to":"2020-01-01"}`)
	contains(t, body, `"groups":[]`)
	_, body = m.HTTP(t, http.MethodPost, "/v1/usage.summary", `{"from":"01/02/2027"}`)
	contains(t, body, `"invalid_argument"`, `"field":"from"`, "2027-01-31")
}
