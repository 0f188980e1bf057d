package contract_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func members(n int) string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(`"k%d":0`, i)
	}
	return "{" + strings.Join(list, ",") + "}"
}

func nested(depth int) string {
	return strings.Repeat(`{"a":`, depth) + "0" + strings.Repeat("}", depth)
}

func TestCreateRefusalsNameTheField(t *testing.T) {
	for _, c := range []struct{ input, field, says string }{
		{`[]`, "input", "must be an object"},
		{`null`, "input", "is required"},
		{`{"title":"x"}`, "input.title", "unknown member"},
		{`{"Name":"x"}`, "input.Name", "unknown member"},
		{`{"title":null}`, "input.title", "unknown member"},
		{`{"name":7}`, "input.name", "must be a string, not a number"},
		{`{"name":"` + strings.Repeat("😀", 8193) + `"}`, "input.name", "16384"},
		{`{"idempotencyKey":""}`, "input.idempotencyKey", "empty"},
		{`{"idempotencyKey":"k\r"}`, "input.idempotencyKey", "white space"},
		{`{"idempotencyKey":"\ufeffk"}`, "input.idempotencyKey", "white space"},
		{`{"idempotencyKey":"` + strings.Repeat("k", 513) + `"}`, "input.idempotencyKey", "512"},
		{`{"profile":3}`, "input.profile", "a string or an object"},
		{`{"profile":{"permissions":{"bash":{"*":"maybe"}}}}`, "input.profile.permissions.bash.*", "one of"},
		{`{"env":{"A":1}}`, "input.env.A", "must be a string"},
		{`{"env":{"A=B":"1"}}`, "input.env", "variable name"},
		{`{"env":{"A":"\u0000"}}`, "input.env.A", "NUL"},
		{`{"env":{"A":"1"},"secrets":{"A":"2"}}`, "input.secrets", "both"},
		{`{"egress":{}}`, "input.egress.mode", "is required"},
		{`{"egress":{"mode":"open","allowDomains":[]}}`, "input.egress.allowDomains", "strict"},
		{`{"egress":{"mode":"strict","allowDomains":["https://a.example"]}}`, "input.egress.allowDomains", "host names"},
		{`{"workspace":{"gitRef":"main"}}`, "input.workspace.gitRef", "repoUrl"},
		{`{"workspace":{"cwd":{"base":"repository","path":"a/../.."}}}`, "input.workspace.cwd.path", "relative"},
		{`{"resources":{"memoryMb":1.5}}`, "input.resources.memoryMb", "integer"},
		{`{"metadata":[]}`, "input.metadata", "must be an object"},
		{`{"metadata":{"n":9007199254740993}}`, "input.metadata.n", "exactly"},
		{`{"metadata":{"n":[-9007199254740993.0]}}`, "input.metadata.n[0]", "exactly"},
		{`{"metadata":` + members(257) + `}`, "input.metadata", "256"},
		{`{"metadata":` + nested(17) + `}`, "input.metadata" + strings.Repeat(".a", 16), "16 levels"},
	} {
		t.Run(fmt.Sprintf("%.60s", c.input), func(t *testing.T) {
			_, err := contract.ParseCreate([]byte(`{"input":` + c.input + `}`))
			refusal := testkit.Refused(t, err, contract.InvalidArgument)
			if refusal.Field != c.field || !strings.Contains(refusal.Message, c.says) {
				t.Errorf("got field %q and %q; want %q and %q", refusal.Field, refusal.Message, c.field, c.says)
			}
		})
	}
}

func TestCreateAcceptsTheLimitsThemselves(t *testing.T) {
	for _, input := range []string{
		`{"name":"` + strings.Repeat("😀", 8192) + `"}`,
		`{"idempotencyKey":"\u0085` + strings.Repeat("k", 511) + `"}`,
		`{"metadata":` + members(256) + `}`,
		`{"metadata":` + nested(16) + `}`,
		`{"metadata":{"a":9007199254740992,"b":1e21,"c":100000000000000000000,"d":0.1000000000000000055}}`,
		`{"profile":{"prompt":{"systemPrompt":"` + strings.Repeat("p", 100_000) + `"}}}`,
	} {
		if _, err := contract.ParseCreate([]byte(`{"ttlMs":1e3,"input":` + input + `}`)); err != nil {
			t.Errorf("%.60s: %v", input, err)
		}
	}
}

func TestWhatIsTheSameCreate(t *testing.T) {
	for name, c := range map[string]struct {
		a, b      string
		differing []string
	}{
		"member order": {
			`{"name":"n","metadata":{"a":1,"b":{"c":2,"d":3}}}`, `{"metadata":{"b":{"d":3,"c":2.0},"a":1},"name":"n"}`, nil,
		},
		"null members":    {`{"name":null,"profile":{"model":{"small":null}}}`, `{"profile":{"model":{}}}`, nil},
		"default profile": {`{}`, `{"profile":{}}`, nil},
		"order of domains": {
			`{"egress":{"mode":"strict","allowDomains":["a.io","b.io"]}}`,
			`{"egress":{"mode":"strict","allowDomains":["b.io","a.io"]}}`,
			nil,
		},
		"rotated secret":      {`{"secrets":{"A":"1","B":"2"}}`, `{"secrets":{"B":"3","A":"4"}}`, nil},
		"secrets by name":     {`{"secrets":{"A":"1","B":"2"}}`, `{"secrets":["B","A"]}`, nil},
		"null in free form":   {`{"metadata":{"a":null}}`, `{"metadata":{}}`, []string{"metadata"}},
		"empty is not absent": {`{"name":"","env":{}}`, `{}`, []string{"env", "name"}},
		"another secret":      {`{"secrets":{"A":"1"}}`, `{"secrets":{"B":"1"}}`, []string{"secrets"}},
		"order of tags":       {`{"profile":{"tags":["a","b"]}}`, `{"profile":{"tags":["b","a"]}}`, []string{"profile"}},
	} {
		a, errA := contract.ParseCreate([]byte(`{"ttlMs":5,"input":` + c.a + `}`))
		b, errB := contract.ParseCreate([]byte(`{"wait":false,"input":` + c.b + `}`))
		testkit.Must(t, errA)
		testkit.Must(t, errB)
		testkit.Equal(t, name, strings.Join(a.Identity.Differing(b.Identity), ","), strings.Join(c.differing, ","))
	}
}

func TestRequestDigestCoversTheInputAsSent(t *testing.T) {
	const input = `{"name":null,"secrets":{"A":"1"},"idempotencyKey":"k"}`
	parsed, err := contract.ParseCreate([]byte(`{"input":` + input + `}`))
	testkit.Must(t, err)
	want, err := contract.Digest([]byte(`{"kind":"agent-environment-create.v1","input":{"name":null,"secrets":{"A":"1"}}}`))
	testkit.Must(t, err)
	testkit.Equal(t, "digest", parsed.RequestDigest, want)
}

func TestUnionsSurviveTheStandardLibrary(t *testing.T) {
	for _, input := range []string{
		`{"profile":"named","secrets":["A"]}`,
		`{"profile":{"permissions":{"bash":{"*":"ask"},"edit":"deny"},"resources":{"instructions":"text"}},"secrets":{"A":"1"}}`,
		`{"profile":{"resources":{"instructions":{"kind":"inline","name":"n","content":"c"}}},"secrets":[]}`,
	} {
		var strict, lenient contract.CreateInput
		testkit.Must(t, contract.Decode([]byte(input), &strict))
		testkit.Must(t, json.Unmarshal([]byte(input), &lenient))
		testkit.Equal(t, "decoded", lenient, strict)
		encoded, err := json.Marshal(strict)
		testkit.Must(t, err)
		got, _ := contract.Digest(encoded)
		want, _ := contract.Digest([]byte(input))
		testkit.Equal(t, "digest of "+string(encoded), got, want)
	}
}

func TestBulkLimit(t *testing.T) {
	atLimit := strings.Repeat("x", contract.MaxBulkBytes)
	testkit.Must(t, contract.Decode([]byte(`{"prompt":"`+atLimit+`"}`), new(contract.TurnInput)))
	err := contract.Decode([]byte(`{"prompt":"x`+atLimit+`"}`), new(contract.TurnInput))
	testkit.Equal(t, "field", testkit.Refused(t, err, contract.TooLarge).Field, "prompt")
	err = contract.Decode([]byte(`{"environmentId":"e","path":"p","content":"x`+atLimit+`"}`), new(contract.WriteRequest))
	testkit.Equal(t, "field", testkit.Refused(t, err, contract.TooLarge).Field, "content")
}

func TestExecRepliesFitAMessage(t *testing.T) {
	for name, c := range map[string]struct {
		reply     contract.ExecReply
		truncated bool
	}{
		"at the limit":   {contract.ExecReply{Stdout: strings.Repeat("x", contract.MaxBulkBytes), Stderr: "e"}, false},
		"past the limit": {contract.ExecReply{Stdout: "x" + strings.Repeat("é", contract.MaxBulkBytes/2)}, true},
		"both at the most": {
			contract.ExecReply{Stdout: strings.Repeat("x", contract.MaxBulkBytes), Stderr: strings.Repeat("y", contract.MaxBulkBytes)},
			true,
		},
		"escapes": {
			contract.ExecReply{Stdout: strings.Repeat("\x00\"\n", 150_000), Stderr: strings.Repeat("\x01", 400_000)}, true,
		},
	} {
		fitted := c.reply.Fit()
		encoded, err := jsonx.MarshalExactly(fitted) // Fails if a character was cut in two.
		testkit.Must(t, err)
		if len(encoded) > contract.MaxPayloadBytes+100 || fitted.Truncated != c.truncated {
			t.Errorf("%s: %d bytes, truncated=%t", name, len(encoded), fitted.Truncated)
		}
		if !strings.HasPrefix(c.reply.Stdout, fitted.Stdout) || (fitted.Stderr == "") != (c.reply.Stderr == "") {
			t.Errorf("%s: a stream was altered or crowded out", name)
		}
	}
}

func TestEventIDsHaveOneSpelling(t *testing.T) {
	if tag, n, ok := contract.ParseEventID(contract.EventID("abc", 12)); tag != "abc" || n != 12 || !ok {
		t.Errorf("got %q, %d, %t", tag, n, ok)
	}
	for _, id := range []string{"", "12", ":12", "abc:", "abc:0", "abc:012", "abc:+12", "abc:-1", "abc:1:2", "abc:99999999999999999999"} {
		if _, _, ok := contract.ParseEventID(id); ok {
			t.Errorf("accepted %q", id)
		}
	}
}

func TestEndedStatusesAreFinal(t *testing.T) {
	ending := []contract.EnvironmentStatus{contract.EnvironmentDestroying, contract.EnvironmentDestroyed, contract.EnvironmentExpired}
	for _, ended := range ending {
		living := []contract.EnvironmentStatus{
			contract.EnvironmentPending, contract.EnvironmentProvisioning,
			contract.EnvironmentRunning, contract.EnvironmentFailed,
		}
		for _, live := range living {
			if ended.CanBecome(live) || !live.CanBecome(contract.EnvironmentDestroying) {
				t.Errorf("%s must not become %s, and %[2]s must be destroyable", ended, live)
			}
		}
	}
}
