//go:build integration || e2e

package remote

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	daytonastandin "github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	tanglestandin "github.com/agentmesh/agentmesh/internal/testutil/standin/tangle"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

const (
	strict    = `"egress":{"mode":"strict","allowDomains":["a.example","*.b.example"]}`
	resources = `"resources":{"cpu":2,"memoryMb":4096,"diskMb":10240,"gpu":"H100"}`
)

// Each input is carried as the vendor's API spells it, or else refused by its field with no sandbox made.
func TestCreateIsCarriedOrRefused(t *testing.T) {
	type carried struct{ input, request string }
	type outcomes struct {
		carried []carried
		// refused holds the field for which each input is refused.
		refused map[string]string
	}
	cases := map[string]outcomes{
		e2b.Name: {
			[]carried{
				{
					strict,
					`{"network":{"allowPublicTraffic":false,"maskRequestHost":"localhost:${PORT}",
						"allowOut":["a.example","*.b.example"],"denyOut":["0.0.0.0/0"]}}`,
				},
				{`"egress":{"mode":"strict"}`, `{"allow_internet_access":false}`},
				{`"egress":{"mode":"blocked"}`, `{"allow_internet_access":false}`},
				{
					`"egress":{"mode":"open"},"env":{"A":"1"},"secrets":{"B":"2"},"workspace":{"environment":"agents"}`,
					`{"allow_internet_access":true,"autoPause":true,` +
						`"envVars":{"A":"1","AGENTMESH_SECRETS":"B","B":"2"},"templateID":"agents"}`,
				},
			},
			map[string]string{
				`"resources":{"cpu":2}`:          "resources.cpu",
				`"workspace":{"image":"debian"}`: "workspace.image",
				`"billingOwner":"o"`:             "billingOwner",
			},
		},
		daytona.Name: {
			[]carried{
				{strict, `{"domainAllowList":"a.example,*.b.example","autoDeleteInterval":-1}`},
				{`"egress":{"mode":"blocked"}`, `{"networkBlockAll":true}`},
				{
					`"workspace":{"image":"debian:13"},` + resources,
					`{"buildInfo":{"dockerfileContent":"FROM debian:13"},"cpu":2,"memory":4,"disk":10,"gpu":1,"gpuType":["H100"]}`,
				},
			},
			map[string]string{
				resources: "resources", `"billingOwner":"o"`: "billingOwner", `"workspace":{"image":"debian\nRUN true"}`: "workspace.image",
				`"workspace":{"image":"debian"},"resources":{"memoryMb":1500}`:                            "resources.memoryMb",
				`"workspace":{"image":"debian"},"resources":{"cpu":1.5}`:                                  "resources.cpu",
				`"egress":{"mode":"strict","allowDomains":["a","b","c","d","e","f","g","h","i","j","k"]}`: "egress.allowDomains",
			},
		},
		tangle.Name: {
			[]carried{
				{
					strict,
					`{"egressPolicy":{"mode":"strict","allowDomains":["a.example","*.b.example","router.tangle.tools"],
						"includeImplicitDomains":false}}`,
				},
				{`"egress":{"mode":"open"}`, `{"egressPolicy":{"mode":"open"}}`},
				{resources, `{"resources":{"cpuCores":2,"memoryMB":4096,"diskGB":10,"accelerator":{"kind":"H100","count":1}}}`},
				{
					`"billingOwner":"o","name":"n","backend":"codex","profile":{"tools":{"bash":false}}`,
					`{"billingOwnerId":"o","name":"n","backend":{"type":"codex","profile":{"tools":{"bash":false}}}}`,
				},
			},
			map[string]string{
				`"resources":{"diskMb":1500}`:                          "resources.diskMb",
				`"workspace":{"cwd":{"base":"repository","path":"a"}}`: "workspace.cwd.base",
			},
		},
		clibridge.Name: {nil, map[string]string{
			`"egress":{"mode":"open"}`: "egress.mode", `"resources":{"cpu":1}`: "resources.cpu", `"billingOwner":"o"`: "billingOwner",
			`"workspace":{"image":"debian"}`: "workspace.image", `"secrets":{"A":"1"}`: "secrets",
		}},
	}
	vendors.Each(t, append([]string{clibridge.Name}, vendors.Hosted...), func(t *testing.T, name string) {
		service := vendors.Start(t, name, standin.Settle)
		if name == daytona.Name {
			service = daytonastandin.Start(t, func(c *daytona.Config) { c.NetworkOverrides = true })
		}
		if name == tangle.Name {
			service = tanglestandin.Start(t, func(c *tangle.Config) { c.BillsOthers = true })
		}
		w := start(t, service)
		for input, field := range cases[name].refused {
			_, err := w.SendCreate(t, `{"input":{`+input+`}}`)
			if field, got := "input."+field, testkit.Refused(t, err, contract.Unsupported).Field; !strings.HasPrefix(got, field) {
				t.Errorf("{%s} is refused for %s, not %s", input, got, field)
			}
		}
		testkit.Equal(t, "sandboxes", len(w.Made()), 0)
		for _, c := range cases[name].carried {
			_, err := w.SendCreate(t, `{"input":{`+c.input+`}}`)
			testkit.Must(t, err)
			requireMembers(t, w.Made()[len(w.Made())-1].Request, c.request)
		}
	})
}

func TestMetadataCannotForgeTheMeshsLabels(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		_, err := w.SendCreate(t, `{"input":{"metadata":{"team":"a b","agentmesh_tenant":"forged"}}}`)
		testkit.Must(t, err)
		labels := w.Made()[0].Labels
		testkit.Equal(t, "labels", []string{labels["team"], labels["agentmesh_tenant"]}, []string{"a b", w.Tenant})
	})
}

func TestTurnOptionsAreCarriedOrRefused(t *testing.T) {
	const tangleOptions = `{"type":"codex","model":{"model":"m","apiKey":"k","maxThinkingTokens":0},
		"server":{"port":1},"profile":{"prompt":{"systemPrompt":"turn"}}}`
	cases := map[string]struct{ options, plain, carried, refused string }{
		tangle.Name: {
			tangleOptions,
			`{"backend":{"type":"opencode","profile":{"tools":{"bash":false}}}}`,
			`{"backend":` + tangleOptions + `}`,
			`{"interactions":{"permission":true}}`,
		},
		clibridge.Name: {
			`{"model":{"model":"a/b"},"profile":{"prompt":{"systemPrompt":"turn"}}}`,
			`{"model":"claude-code","agent_profile":{"tools":{"bash":false}},"execution":{"kind":"host"}}`,
			`{"model":"claude-code/a/b","agent_profile":{"prompt":{"systemPrompt":"turn"}}}`, `{"model":{"apiKey":"k"}}`,
		},
	}
	vendors.Each(t, withOwnAgents, func(t *testing.T, name string) {
		w, c := start(t, vendors.Start(t, name, standin.Settle)), cases[name]
		created, err := w.SendCreate(t, `{"input":{"profile":{"tools":{"bash":false}}}}`)
		testkit.Must(t, err)
		send := func(session, options string) (contract.StartTurnReply, error) {
			return w.SendTurn(t, created.Environment.ID,
				fmt.Sprintf(`{"prompt":"true","sessionId":%q,"providerOptions":{"backend":%s}}`, session, options))
		}
		for i, step := range [][2]string{{c.options, c.carried}, {"{}", c.plain}} {
			reply, err := send(fmt.Sprint("session", i), step[0])
			testkit.Must(t, err)
			w.Finish(t, reply.ControlRef.RunID)
			requireMembers(t, w.Runs.Launched()[i].Request, step[1])
		}
		_, err = send("refused", c.refused)
		testkit.Refused(t, err, contract.Unsupported)
	})
}
