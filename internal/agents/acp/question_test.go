package acp

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const plantedSecret = "a-known-secret"

func maskingTranslator() *translator {
	return newTranslator(preset.Named("opencode"), contract.ControlRef{}, redact.New(plantedSecret))
}

func questionWith(t *testing.T, properties string) (contract.InteractionRequest, form, error) {
	t.Helper()
	elicitation, err := jsonx.Parse([]byte(`{"mode":"form","message":"m","requestedSchema":{"properties":{` + properties + `}}}`))
	testkit.Must(t, err)
	return maskingTranslator().questionOf(elicitation)
}

func TestPropertiesBecomeFields(t *testing.T) {
	for property, want := range map[string]string{
		`"b":{"type":"boolean","title":"Go?","description":"Now","default":true},"a":{"type":"number","title":null,"maximum":1.5}`: `` +
			`{"type":"boolean","name":"b","label":"Go? Now","default":true},{"type":"number","name":"a","label":"a","max":1.5}`,
		`"a":{"type":"string","pattern":"^a","format":"email","default":"b@example.com"}`: `` +
			`{"type":"text","name":"a","label":"a","pattern":"^a","format":"email"}`,
		`"a":{"type":"string","pattern":"(?=a)","format":"ipv4","minLength":-1}`: `{"type":"text","name":"a","label":"a"}`,
		`"__proto__":{"type":"string","enum":["x","x"],"default":"x"}`: `{"type":"select","name":"_1","label":"__proto__",` +
			`"options":[{"value":"x","label":"x"},{"value":"_2","label":"x"}],"default":["x"]}`,
	} {
		request, _, err := questionWith(t, property)
		testkit.Must(t, err)
		testkit.Equal(t, property, string(jsonx.MustMarshal(request.AnswerSpec.Fields)), "["+want+"]")
	}
}

func TestAnswerReachesTheAgentInItsOwnWords(t *testing.T) {
	_, form, err := questionWith(t, `"a-known-secret":{"type":"array","items":{"enum":[" x","a-known-secret"]}},"b":{"type":"string"}`)
	testkit.Must(t, err)
	testkit.Equal(t, "content", string(form.content([]byte(`{"_1":["_2","_1"],"b":""}`))), `{"a-known-secret":["a-known-secret"," x"]}`)
}

func TestUnfitQuestions(t *testing.T) {
	many := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ",")
	}
	for properties, why := range map[string]string{
		`"a":{"type":"string","format":"password"}`:                                "a secret",
		`"a":{"type":"string","_meta":{"codex":{"isSecret":true}}}`:                "a secret",
		`"a":{"type":"object"}`:                                                    "not a text",
		`"a":{"type":"array","items":{"type":"string"}}`:                           "no options",
		`"a":{"type":"string","enum":[1]}`:                                         "not a string",
		`"a":{"type":"string","enum":[` + many(257, `"%d"`) + `]}`:                 "more than 256",
		many(65, `"%d":{"type":"string"}`):                                         "more than 64",
		many(20, `"%d":{"type":"string","title":"`+strings.Repeat("x", 4000)+`"}`): "64 KiB",
	} {
		_, _, err := questionWith(t, properties)
		testkit.Contains(t, "the reason", fmt.Sprint(err), why)
	}
}

func FuzzQuestionsAreBoundedAndMasked(f *testing.F) {
	f.Add(`{"message":"$","requestedSchema":{"title":"$","description":"$","properties":{"$":{"type":"string","title":"$",
		"description":"$","pattern":"$","default":"$"},"b":{"type":"string","default":"$","oneOf":[{"const":"$","description":"$"}]}}}}`)
	f.Add(`{"message":"` + strings.Repeat(".", maxTextBytes-5) + `$"}`)
	f.Fuzz(func(t *testing.T, params string) {
		elicitation, _ := jsonx.Parse([]byte(strings.ReplaceAll(params, "$", plantedSecret)))
		request, _, _ := maskingTranslator().questionOf(elicitation)
		if shown := string(jsonx.MustMarshal(request)); len(shown) > maxJSONBytes || strings.Contains(shown, plantedSecret) {
			t.Errorf("the request is %s", shown)
		}
	})
}

func TestAWayThatAllowsMoreMustBeChosen(t *testing.T) {
	review := planReview{
		requests: &requests{updates: maskingTranslator(), log: &recorder{}},
		options:  []sdk.PermissionOption{{OptionId: "all", Kind: sdk.PermissionOptionKindAllowAlways}},
	}
	review.findWays()
	request := contract.InteractionRequest{AnswerSpec: contract.AnswerSpec{Fields: review.fields(nil)}}
	approval := contract.InteractionResponse{Outcome: contract.OutcomeAccepted}
	testkit.Contains(t, "an approval without a mode", fmt.Sprint(request.CheckResponse(approval)), "mode is required")
	approval.Data = []byte(`{"mode":["all"]}`)
	testkit.Contains(t, "the reply", string(encode(review.reply(contract.InteractionEnd{Response: &approval}))), `"optionId":"all"`)
}

func TestTodoToolUpdatesThePlan(t *testing.T) {
	plans := func(status, todos string) (plans [][]contract.PlanEntry) {
		update := `{"sessionUpdate":"tool_call","toolCallId":"1","title":"todowrite",` +
			`"status":"` + status + `","rawInput":{"todos":[` + todos + `]}}`
		for _, event := range maskingTranslator().translate(json.RawMessage(update)) {
			if plan, ok := event.Plan(); ok {
				plans = append(plans, plan)
			}
		}
		return plans
	}
	const todos = `{"content":"a-known-secret","status":"odd","priority":"odd"},{"content":"b","status":"cancelled"}`
	testkit.Equal(t, "a call that has completed", plans("completed", todos),
		[][]contract.PlanEntry{{{Content: "[secret]", Priority: "medium", Status: contract.PlanPending}}})
	testkit.Equal(t, "an empty list", plans("completed", ""), [][]contract.PlanEntry{{}})
	testkit.Equal(t, "a call that has failed", len(plans("failed", todos)), 0)
}
