//go:build integration || e2e

package remote

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	tanglestandin "github.com/agentmesh/agentmesh/internal/testutil/standin/tangle"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

func TestTangleStrictAllowsOnlyTheListAndTheModel(t *testing.T) {
	t.Parallel()
	w := start(t, tanglestandin.Start(t))
	created, err := w.SendCreate(t, `{"input":{`+strict+`}}`)
	testkit.Must(t, err)
	testkit.Equal(t, "allowed", w.Made()[0].Network().Allowed, []string{"a.example", "*.b.example", "router.tangle.tools"})

	for host, want := range map[string]string{"x.b.example": "completed ", "c.example": "failed start_failed"} {
		options := `{"model":{"baseUrl":"https://` + host + `/v1"}}`
		reply, err := w.SendTurn(t, created.Environment.ID, `{"prompt":"true","providerOptions":{"backend":`+options+`}}`)
		testkit.Must(t, err)
		_, result := w.Finish(t, reply.ControlRef.RunID)
		testkit.Equal(t, "a turn with a model at "+host, fmt.Sprint(result.Status, " ", result.Reason), want)
	}
}

func TestTangleReportsUsageHoweverATurnEnds(t *testing.T) {
	t.Parallel()
	w := start(t, tanglestandin.Start(t))
	id := w.NewEnvironment(t)
	for _, c := range []struct {
		prompt    string
		lines     int64
		noOutcome bool
	}{{"seq 1", 1, false}, {"seq 2", 2, false}, {"seq 3; exit 1", 3, false}, {"seq 4", 4, true}} {
		w.Set(func(traps *standin.Traps) { traps.NoOutcome = c.noOutcome })
		_, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: c.prompt}))
		want := &contract.Usage{InputTokens: 7, OutputTokens: c.lines, CacheReadInputTokens: 3, Cost: 0.5}
		testkit.Equal(t, "the usage of "+c.prompt, result.Usage, want)
	}
}

func TestTanglePartialListProvesNoAbsence(t *testing.T) {
	t.Parallel()
	service, ctx := tanglestandin.Start(t), testkit.Context(t)
	provider := service.Open().(*tangle.Provider)
	_, err := provider.Create(ctx, providers.Spec{Token: "a", Lifetime: time.Hour})
	testkit.Must(t, err)
	service.Set(func(traps *standin.Traps) { traps.PartialLists = true })
	if _, err := provider.Lookup(ctx, "a"); err == nil || errors.Is(err, providers.ErrNotFound) {
		t.Errorf("a look-up in a partial list gives %v", err)
	}
	var last error
	for _, err := range provider.List(ctx, providers.Filter{}) {
		last = err
	}
	if last == nil || !strings.Contains(last.Error(), "not complete") {
		t.Errorf("a partial list ends in %v", last)
	}
}

func TestTangleRefusesABillingOwnerThatItMayIgnore(t *testing.T) {
	t.Parallel()
	w := start(t, tanglestandin.Start(t))
	_, err := w.SendCreate(t, `{"input":{"billingOwner":"o"}}`)
	testkit.Equal(t, "field", testkit.Refused(t, err, contract.Unsupported).Field, "input.billingOwner")
}
