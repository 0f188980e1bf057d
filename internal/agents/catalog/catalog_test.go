package catalog

import (
	"cmp"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

func offerOf(name string) providers.Descriptor {
	descriptor, _ := local.Describe(name)
	agents, _ := preset.Catalog([]string{"own=true"})
	return Offer(descriptor, agents)
}

// verdict returns an error's field, after its code unless that is unsupported.
func verdict(err error) string {
	if err == nil {
		return ""
	}
	refusal := contract.Public(err)
	return strings.TrimPrefix(string(refusal.Code)+" "+refusal.Field, "unsupported ")
}

func createInput(t *testing.T, input string) contract.CreateInput {
	in := contract.CreateInput{Backend: providers.ShellBackend}
	testkit.Must(t, contract.Decode([]byte(input), &in))
	return in
}

func TestCreateIsRefusedByName(t *testing.T) {
	const repo = `{"workspace":{"repoUrl":`
	for _, c := range []struct{ input, want string }{
		{
			`{"profile":{"name":"n","tags":["t"],"tools":{},"prompt":{},"metadata":{"a":1}},
				"secrets":[],"workspace":{},"resources":{},"providerOptions":{}}`,
			"",
		},
		{`{"env":{"A":"1"},"secrets":{"B":"2"},"egress":{"mode":"blocked"},"billingOwner":"acct"}`, ""},
		{`{"backend":"nobody"}`, "input.backend"},
		{`{"profile":{"prompt":{"systemPrompt":""}}}`, "input.profile.prompt.systemPrompt"},
		{`{"profile":{"model":{"default":"m"}}}`, "input.profile.model.default"},
		{`{"profile":{"tools":{"bash":false}}}`, "input.profile.tools"},
		{`{"profile":{"confidential":{"sealed":true}}}`, "input.profile.confidential.sealed"},
		{`{"profile":{"extensions":{"acme":{}}}}`, "input.profile.extensions.acme"},
		{`{"profile":{"resources":{"instructions":"be brief"}}}`, "input.profile.resources.instructions"},
		{
			`{"profile":{"resources":{"files":[{"path":"a","resource":{"kind":"github","path":"a"}}]}}}`,
			"input.profile.resources.files[0].resource.kind",
		},
		{`{"backend":"opencode","profile":{"tools":{"bash":false},"prompt":{"systemPrompt":""}}}`, ""},
		{`{"backend":"opencode","profile":{"hooks":{"x":[]}}}`, "input.profile.hooks"},
		{`{"backend":"own","profile":{"permissions":{"bash":"deny"}}}`, "input.profile.permissions"},
		{`{"workspace":{"image":"debian"}}`, ""},
		{`{"workspace":{"cwd":{"base":"host","path":"/a"}}}`, "input.workspace.cwd.base"},
		{`{"workspace":{"providerOptions":{"depth":1}}}`, "input.workspace.providerOptions"},
		{repo + `"https://example.com/a.git","gitRef":"v1","providerOptions":{"gitSecret":"S"}}}`, ""},
		{`{"workspace":{"providerOptions":{"setup":"make"}}}`, ""},
		{`{"workspace":{"providerOptions":{"setup":["make"]}}}`, "input.workspace.providerOptions"},
		{`{"workspace":{"providerOptions":{"setup":"a\u0000"}}}`, "invalid_argument input.workspace.providerOptions.setup"},
		{`{"workspace":{"providerOptions":{"setup":"make","gitLfs":false}}}`, "invalid_argument input.workspace.providerOptions"},
		{repo + `"git@example.com:a.git"}}`, "input.workspace.repoUrl"},
		{repo + `"ext::sh -c id"}}`, "input.workspace.repoUrl"},
		{repo + `"https://token@example.com/a.git"}}`, "invalid_argument input.workspace.repoUrl"},
		{repo + `"/a","gitRef":"--upload-pack=id"}}`, "invalid_argument input.workspace.gitRef"},
		{`{"resources":{"gpu":"H100"}}`, "input.resources.gpu"},
		{`{"providerOptions":{"pool":"blue"}}`, "input.providerOptions.pool"},
		{`{"providerOptions":{"backend":{"model":{"model":"m"}}}}`, "input.providerOptions.backend.model.model"},
		{
			`{"backend":"own","providerOptions":{"backend":{"model":{"apiKey":"k"}}}}`,
			"invalid_argument input.providerOptions.backend.model",
		},
	} {
		testkit.Equal(t, c.input, verdict(CheckCreate(offerOf(local.Name), createInput(t, c.input))), c.want)
	}
	testkit.Equal(t, "egress on host",
		verdict(CheckCreate(offerOf(local.HostName), createInput(t, `{"egress":{"mode":"blocked"}}`))), "input.egress.mode")
	testkit.Equal(t, "an image on host",
		verdict(CheckCreate(offerOf(local.HostName), createInput(t, `{"workspace":{"image":"debian"}}`))), "input.workspace.image")
}

func TestTurnIsRefusedByName(t *testing.T) {
	const options, own, opencode = "turn.providerOptions.backend.", `{"backend":"own"}`, `{"backend":"opencode"}`
	backend := func(members string) string { return `{"providerOptions":{"backend":{` + members + `}}}` }
	for _, c := range []struct{ env, turn, want string }{
		{
			"",
			`{"parts":[{"type":"text","text":"ls"}],"interactions":{"plan":false},
				"providerOptions":{"backend":{"type":"shell","model":{}}}}`,
			"",
		},
		{"", `{"model":"m"}`, "turn.model"},
		{"", `{"parts":[{"type":"file","path":"a"}]}`, "turn.parts[0]"},
		{"", `{"interactions":{"permission":true}}`, "turn.interactions.permission"},
		{"", `{"contextTransfer":{}}`, "turn.contextTransfer"},
		{"", `{"nativeContinuation":{}}`, "turn.nativeContinuation"},
		{"", backend(`"type":"nobody"`), options + "type"},
		{"", backend(`"model":{"apiKey":"k"}`), options + "model.apiKey"},
		{own, `{"interactions":{"permission":true,"acme.vote":true}}`, "turn.interactions.acme.vote"},
		{own, `{"parts":[{"type":"file","path":"../a"}]}`, "turn.parts[0]"},
		{"", backend(`"interactions":{"plan":true}`), options + "interactions.plan"},
		{own, backend(`"server":{"port":80}`), options + "server.port"},
		{own, backend(`"model":{"mode":"api"}`), options + "model.mode"},
		{own, backend(`"model":{"maxThinkingTokens":0}`), options + "model.maxThinkingTokens"},
		{
			own,
			backend(`"profile":{"resources":{"files":[{"path":"a","resource":{"kind":"inline","name":"a"}}]}}`),
			options + "profile.resources.files",
		},
		{`{"backend":"opencode","profile":{"tools":{"bash":false}}}`, backend(`"type":"own"`), options + "type"},
		{opencode, `{}`, "invalid_argument turn.model"},
		{opencode, `{"model":"nobody/m"}`, "invalid_argument " + options + "model.provider"},
		{opencode, `{"model":"google/m"}`, "failed_precondition " + options + "model.apiKey"},
		{`{"backend":"opencode","env":{"GEMINI_API_KEY":"k"}}`, `{"model":"google/m"}`, ""},
		{opencode, backend(`"model":{"model":"google/m","authMode":"oauth"}`), ""},
	} {
		turn := contract.TurnInput{Prompt: "p"}
		testkit.Must(t, contract.Decode([]byte(c.turn), &turn))
		env := model.Environment{Spec: model.Spec{Input: createInput(t, cmp.Or(c.env, "{}"))}}
		_, err := Admit(offerOf(local.Name), env, turn, func(string) (string, error) { return "", nil })
		testkit.Equal(t, c.env+c.turn, verdict(err), c.want)
	}
}
