package providers_test

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// checkField requires err to be unsupported and to name field, or to be nil if field is empty.
func checkField(t *testing.T, err error, field string) {
	t.Helper()
	if field == "" {
		testkit.Must(t, err)
		return
	}
	testkit.Equal(t, "field", testkit.Refused(t, err, contract.Unsupported).Field, field)
}

func TestLocalRefusesByNameWhatItCannotHonour(t *testing.T) {
	descriptor, _ := local.Describe(local.Name)
	for input, field := range map[string]string{
		`{"profile":{"name":"n","tags":["t"],"tools":{},"prompt":{},"metadata":{"a":1}},"secrets":[],"workspace":{},"resources":{},"providerOptions":{}}`: "",
		`{"env":{"A":"1"},"secrets":{"B":"2"},"egress":{"mode":"blocked"}}`:                                                                               "",
		`{"backend":"opencode"}`:                                 "input.backend",
		`{"profile":"named"}`:                                    "input.profile",
		`{"profile":{"prompt":{"systemPrompt":""}}}`:             "input.profile.prompt.systemPrompt",
		`{"profile":{"model":{"default":"m"}}}`:                  "input.profile.model",
		`{"profile":{"tools":{"bash":false}}}`:                   "input.profile.tools",
		`{"profile":{"confidential":{"sealed":true}}}`:           "input.profile.confidential",
		`{"profile":{"metadata":{"training":{}}}}`:               "input.profile.metadata.training",
		`{"profile":{"extensions":{"acme":{}}}}`:                 "input.profile.extensions.acme",
		`{"egress":{"mode":"open"}}`:                             "",
		`{"secrets":["A"]}`:                                      "",
		`{"billingOwner":"acct"}`:                                "input.billingOwner",
		`{"workspace":{"image":"debian"}}`:                       "input.workspace.image",
		`{"workspace":{"repoUrl":"https://example.com/a.git"}}`:  "input.workspace.repoUrl",
		`{"workspace":{"cwd":{"base":"repository","path":"a"}}}`: "input.workspace.cwd",
		`{"resources":{"memoryMb":512}}`:                         "input.resources.memoryMb",
		`{"providerOptions":{"pool":"blue"}}`:                    "input.providerOptions",
	} {
		t.Run(field, func(t *testing.T) {
			in := contract.CreateInput{Backend: providers.ShellBackend}
			testkit.Must(t, contract.Decode([]byte(input), &in))
			checkField(t, descriptor.CheckCreate(in), field)
		})
	}

	for input, field := range map[string]string{
		`{"parts":[{"type":"text","text":"ls"}],"interactions":{"plan":false},"providerOptions":{"backend":{"type":"shell","model":{}}}}`: "",
		`{"model":"m"}`:                                            "turn.model",
		`{"parts":[{"type":"file","path":"a"}]}`:                   "turn.parts[0]",
		`{"interactions":{"permission":true}}`:                     "turn.interactions.permission",
		`{"contextTransfer":{}}`:                                   "turn.contextTransfer",
		`{"nativeContinuation":{}}`:                                "turn.nativeContinuation",
		`{"providerOptions":{"backend":{"type":"opencode"}}}`:      "turn.providerOptions.backend.type",
		`{"providerOptions":{"backend":{"model":{"apiKey":"k"}}}}`: "turn.providerOptions.backend.model",
	} {
		t.Run(field, func(t *testing.T) {
			var turn contract.TurnInput
			testkit.Must(t, contract.Decode([]byte(input), &turn))
			checkField(t, descriptor.CheckTurn(providers.ShellBackend, turn), field)
		})
	}
}

func TestHostClaimsNoEgressMode(t *testing.T) {
	descriptor, _ := local.Describe(local.HostName)
	err := descriptor.CheckCreate(contract.CreateInput{Backend: providers.ShellBackend, Egress: &contract.Egress{Mode: contract.EgressBlocked}})
	checkField(t, err, "input.egress.mode")
}

// boastful claims all that local does, and implements only the required interface.
type boastful struct{ providers.Provider }

func (boastful) Describe() providers.Descriptor {
	descriptor, _ := local.Describe(local.Name)
	return descriptor
}

func TestVerifyCatchesUnimplementedClaims(t *testing.T) {
	err := providers.Verify(boastful{})
	for _, missing := range []string{"Executor", "FileSystem", "ProcessRunner"} {
		if err == nil || !strings.Contains(err.Error(), missing) {
			t.Errorf("%s is not reported: %v", missing, err)
		}
	}
}
