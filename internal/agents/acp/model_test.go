package acp

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestWhichKeyGoesWhere(t *testing.T) {
	secrets := map[string]string{
		"ANTHROPIC_API_KEY": "vendor\n", "OPENAI_API_KEY": "vendor", "OPENROUTER_API_KEY": "router", "MINE": "mine",
	}
	options := func(model string) string { return `"providerOptions":{"backend":{"model":{` + model + `}}}` }
	const gateway = `"baseUrl":"https://gateway.example/v1/"`
	for _, c := range []struct{ env, turn, want string }{
		{`"profile":{"model":{"default":"anthropic/a"}}`, ``, "anthropic/a https://api.anthropic.com map[X-Api-Key:vendor]"},
		{`"profile":{"model":{"default":"anthropic/a"}}`, `"model":"b"`, "anthropic/b https://api.anthropic.com map[X-Api-Key:vendor]"},
		{`"profile":{"model":{"default":"anthropic/a"}}`, options(gateway), "anthropic/a https://gateway.example/v1 map[]"},
		{options(`"model":"anthropic/a","apiKeyEnv":"MINE"`), ``, "anthropic/a https://api.anthropic.com map[X-Api-Key:mine]"},
		{
			options(`"model":"anthropic/a","apiKeyEnv":"MINE"`),
			`"model":"openai/b"`,
			"openai/b https://api.openai.com/v1 map[Authorization:Bearer vendor]",
		},
		{options(`"model":"anthropic/a","apiKeyEnv":"MINE"`), options(gateway), "anthropic/a https://gateway.example/v1 map[]"},
		{
			options(`"apiKeyEnv":"MINE",` + gateway),
			`"model":"anthropic/b"`,
			"openai/anthropic/b https://gateway.example/v1 map[Authorization:Bearer mine]",
		},
		{
			``,
			options(`"provider":"local","model":"local/m","apiKey":"given",` + gateway),
			"local/m https://gateway.example/v1 map[Authorization:Bearer given]",
		},
		{``, `"model":"openrouter/anthropic/a"`, "openrouter/anthropic/a https://openrouter.ai/api/v1 map[Authorization:Bearer router]"},
		{``, `"model":"openrouter/auto"`, "openrouter/openrouter/auto https://openrouter.ai/api/v1 map[Authorization:Bearer router]"},
		{``, options(`"model":"openai/a","authFiles":[{"path":"a","content":"b"}]`), "openai/a  map[]"},
	} {
		env, turn := contract.CreateInput{}, contract.TurnInput{Prompt: "p"}
		testkit.Must(t, contract.Decode([]byte("{"+c.env+"}"), &env))
		testkit.Must(t, contract.Decode([]byte("{"+c.turn+"}"), &turn))
		plan, err := NewPlan(preset.Named("own"), env, turn, secrets)
		testkit.Must(t, err)
		testkit.Equal(t, c.env+" "+c.turn, fmt.Sprint(plan.Model(), " ", plan.route().URL, " ", plan.route().Header), c.want)
	}
}
