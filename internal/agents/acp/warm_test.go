package acp

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

type gatewayAt struct {
	agents.Gateway
	location string
}

func (g gatewayAt) Location() string { return g.location }

func TestWhatRestartsAWarmAgent(t *testing.T) {
	const profile = `"profile":{"permissions":{"*":"allow"},"mcp":{"a":{"command":"a"},"b":{"command":"b"},"c":{"command":"c"}}}`
	for _, agent := range preset.All() {
		digest := func(gateway agents.Gateway, options string) string {
			var turn contract.TurnInput
			testkit.Must(t, contract.Decode([]byte(`{"prompt":"p","providerOptions":{"backend":{`+options+`}}}`), &turn))
			plan, err := NewPlan(agent, contract.CreateInput{}, turn, nil)
			testkit.Must(t, err)
			return Backend{Agent: agent}.digest(agents.Turn{Gateway: gateway}, plan)
		}
		model := func(members string) string { return `"model":{"baseUrl":"http://model.test",` + members + `}` }
		gateway := gatewayAt{location: "here"}
		first := digest(gateway, profile+","+model(`"model":"m","apiKey":"a"`))
		testkit.Equal(t, agent.Name+" can be kept", first != "", true)
		for i := range 20 { // Maps are walked in a random order.
			options := profile + "," + model(fmt.Sprintf(`"model":"m","apiKey":"%d"`, i))
			testkit.Equal(t, agent.Name+" with a new key", digest(gateway, options), first)
		}
		for _, changed := range []string{
			profile + "," + model(`"model":"other","apiKey":"a"`), model(`"model":"m","apiKey":"a"`),
			profile + `,"model":{"baseUrl":"http://other.test","model":"m","apiKey":"a"}`,
		} {
			testkit.Equal(t, agent.Name+" is the same with "+changed, digest(gateway, changed) == first, false)
		}
		keyless := model(`"model":"m"`)
		for _, other := range []agents.Gateway{nil, gatewayAt{location: "there"}} {
			testkit.Equal(t, agent.Name+" is the same behind another gateway", digest(other, keyless) == digest(gateway, keyless), false)
		}
		testkit.Equal(t, agent.Name+" with a real key", digest(nil, model(`"model":"m","apiKey":"a"`)), "")
		testkit.Equal(t, agent.Name+" can be kept without any key", digest(nil, model(`"model":"m"`)) != "", true)
	}
}
