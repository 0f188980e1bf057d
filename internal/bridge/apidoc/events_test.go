//go:build integration

package apidoc_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// script has the agent cause every type of event that an agent can. Its second request ends with the turn's cancel.
const script = `think hm
say hello
todo +one, two
notice careful
update {"sessionUpdate":"session_info_update","title":"Tidy up"}
call 1
ask bash
ask bash`

func TestRealEventsOfEveryTypeFitTheServedOpenAPI(t *testing.T) {
	t.Parallel()
	m, runs := runEveryKindOfTurn(t)
	_, text := m.HTTP(t, http.MethodGet, "/v1/openapi.json", "")
	api, err := openapi3.NewLoader().LoadFromData([]byte(text))
	testkit.Must(t, err)

	seen := map[string]bool{}
	check := func(union, eventType string, event any, data json.RawMessage, decode func() (any, error)) {
		seen[eventType] = true
		if err := api.Components.Schemas[union].Value.VisitJSON(generic(t, event)); err != nil {
			t.Errorf("%s: %.300v", eventType, err)
		}
		decoded, err := decode()
		testkit.Must(t, err)
		if result, ok := decoded.(contract.Result); ok {
			result.Usage = nil // The event has it beside its data.
			decoded = result
		}
		testkit.Equal(t, fmt.Sprintf("the data of %s, through its %T", eventType, decoded), generic(t, decoded), generic(t, data))
	}
	for _, run := range runs {
		log, _ := m.Finish(t, run)
		for _, event := range log {
			check("TurnEvent", event.Type, event, event.Data, event.Decode)
		}
	}
	testkit.Eventually(t, "each kind of change is announced", func() bool {
		announced, _, err := m.LifecycleEvents(t.Context(), contract.ListEventsRequest{})
		testkit.Must(t, err)
		for _, event := range announced {
			check("LifecycleEvent", event.Type, event, event.Data, event.Decode)
		}
		return !slices.ContainsFunc(events.ChangeTypes(), func(each contract.EventType) bool { return !seen[each.Name] })
	})

	documented := maps.Clone(api.Components.Schemas["TurnEvent"].Value.Discriminator.Mapping)
	maps.Copy(documented, api.Components.Schemas["LifecycleEvent"].Value.Discriminator.Mapping)
	testkit.Equal(t, "the types", slices.Sorted(maps.Keys(seen)), slices.Sorted(maps.Keys(documented)))
}

func runEveryKindOfTurn(t *testing.T) (_ *meshtest.Mesh, runs []string) {
	model := modeltest.Start(t)
	model.Script(modeltest.Step{Text: []string{"hi"}, Usage: modeltest.Usage{Input: 100, Output: 10}})
	m := meshtest.New(t, natstest.Start(t, 1), strings.TrimPrefix(model.URL, "http://"))
	if !m.Provider.Describe().Metering {
		t.Skip("this machine cannot create namespaces")
	}
	sandboxtest.InstallSelf(t, m.Dir, agenttest.Name)
	sandboxtest.InstallSelf(t, m.Dir, sandboxtest.ListenName)
	m.WorkerConfig.Agents = []string{"scripted=" + agenttest.Name + " resume"}
	m.StartAll(t)

	created, err := m.SendCreate(t, fmt.Sprintf(`{"input":{"backend":"scripted","secrets":{"KEY":"the-models-key"},
		"providerOptions":{"backend":{"model":{"model":"anthropic/m","provider":"anthropic","apiKeyEnv":"KEY","baseUrl":%q}}}}}`,
		model.URL))
	testkit.Must(t, err)
	agent := m.Start(t, created.Environment.ID, meshtest.Asking(script))
	m.Grant(t, m.AwaitRequest(t, agent, 1), "allow_once")
	m.AwaitRequest(t, agent, 2)
	_, err = m.Cancel(t.Context(), contract.CancelRequest{RunID: agent})
	testkit.Must(t, err)

	command := fmt.Sprintf("listen %d up >/dev/null 2>&1 & %s; echo err >&2", testkit.ReservePort(t), meshtest.Gate("up"))
	return m, []string{agent, m.Start(t, m.NewThrowaway(t), contract.TurnInput{Prompt: command})}
}

// generic returns a value as a schema's validator takes it.
func generic(t *testing.T, value any) (plain any) {
	testkit.Must(t, json.Unmarshal(jsonx.MustMarshal(value), &plain))
	return plain
}
