package modeltest

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func post(t *testing.T, url, body string) (status int, reply *bufio.Reader) {
	t.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodPost, url, strings.NewReader(body))
	testkit.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode, bufio.NewReader(response.Body)
}

// Real agents read the replies in test/programs. This holds what all dialects share.
func TestDialects(t *testing.T) {
	for path, body := range map[string]string{
		"/v1/chat/completions": `{"model":"m","tools":[{"function":{"name":"t"}}],
			"messages":[{"role":"system","content":"rules"},{"role":"user","content":[{"text":"hi"}]}]}`,
		"/v1/responses": `{"model":"m","tools":[{"name":"t"}],"instructions":"rules","input":[{"role":"user","content":"hi"}]}`,
		"/v1/messages": `{"model":"m","tools":[{"name":"t"}],"system":[{"text":"rules"}],
			"messages":[{"role":"user","content":[{"content":"hi"}]}]}`,
		"/v1beta/models/m:streamGenerateContent": `{"tools":[{"functionDeclarations":[{"name":"t"}]}],
			"systemInstruction":{"parts":[{"text":"rules"}]},
			"contents":[{"role":"user","parts":[{"text":"hi"}]}]}`,
	} {
		t.Run(path, func(t *testing.T) {
			gate := make(chan struct{})
			server := Start(t, Step{
				Reasoning: []string{"hm"}, Text: []string{"100%s \"early\""},
				Gate: gate, Later: []string{"late"}, Call: &Call{"t", "{\n}"},
			})
			_, reply := post(t, server.URL+path, body)
			var stream string
			for !strings.Contains(stream, `100%s \"early\"`) {
				line, err := reply.ReadString('\n')
				testkit.Must(t, err)
				stream += line
			}
			held, _ := reply.Peek(reply.Buffered())
			testkit.Equal(t, "text has passed the gate", strings.Contains(stream+string(held), "late"), false)
			close(gate)
			rest, err := io.ReadAll(reply)
			testkit.Must(t, err)
			testkit.Equal(t, "text follows the gate", strings.Contains(string(rest), `"late"`), true)
			for line := range strings.Lines(stream + string(rest)) {
				if data, ok := strings.CutPrefix(line, "data: "); ok && data != "[DONE]\n" && !json.Valid([]byte(data)) {
					t.Errorf("not JSON: %s", data)
				}
			}
			got := server.Requests()[0]
			testkit.Equal(t, "request", got, Request{
				Path: path, Header: got.Header, Model: "m", System: "rules",
				Tools: []string{"t"}, Messages: []Message{{"user", "hi"}}, Body: []byte(body),
			})
		})
	}
}

func TestARequestTakesTheFirstStepThatAcceptsIt(t *testing.T) {
	server := Start(t, Step{When: func(r Request) bool { return r.Model == "small" }, Repeat: true, Status: 429}, Step{Status: 401})
	server.Script(Say("hello"))
	var statuses []int
	for _, model := range []string{"big", "small", "small", "big"} {
		status, _ := post(t, server.URL+"/chat/completions", `{"model":"`+model+`"}`)
		statuses = append(statuses, status)
	}
	testkit.Equal(t, "statuses", statuses, []int{401, 429, 429, 200})
}
