package contract_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestFieldRules(t *testing.T) {
	const choices = `"type":"select","multi":true,"options":[{"value":"a"},{"value":"b"},{"value":"c"}]`
	for _, c := range []struct {
		field         string
		fits, misfits []string
	}{
		{`"type":"number","integer":true,"min":0`, []string{`0`, `2.0`, `1e3`, ``}, []string{`1.5`, `-1`, `"1"`, `1e300`, `null`}},
		{`"type":"text","minLength":2,"maxLength":3`, []string{`"éé"`, `""`}, []string{`"é"`, `"abcd"`, `12`}},
		{`"type":"text","pattern":"^v\\d+$","required":true`, []string{`"v12"`}, []string{`"v12\n"`, `"av1"`, `""`, ``}},
		{`"type":"text","format":"email"`, []string{`"a@example.com"`}, []string{`"a"`, `"A <a@example.com>"`}},
		{`"type":"text","format":"uri"`, []string{`"https://example.com"`}, []string{`"example.com"`}},
		{`"type":"text","format":"date"`, []string{`"2030-01-31"`}, []string{`"2030-02-31"`}},
		{`"type":"text","format":"date-time"`, []string{`"2030-01-31T12:00:00+01:00"`}, []string{`"2030-01-31"`}},
		{`"type":"boolean","required":true`, []string{`false`}, []string{`"false"`, ``}},
		{choices + `,"minItems":2,"maxItems":2`, []string{`["a","b"]`, `[]`}, []string{`["a"]`, `["a","a"]`, `["a","b","c"]`, `["a","x"]`}},
	} {
		var field contract.AnswerField
		testkit.Must(t, jsonx.Unmarshal([]byte("{"+c.field+"}"), &field))
		for _, value := range c.fits {
			testkit.Equal(t, c.field+" takes "+value, field.CheckValue(json.RawMessage(value)) == nil, true)
		}
		for _, value := range c.misfits {
			testkit.Equal(t, c.field+" takes "+value, field.CheckValue(json.RawMessage(value)) == nil, false)
		}
	}
}

func TestAnswerIsBounded(t *testing.T) {
	request := contract.InteractionRequest{AnswerSpec: contract.AnswerSpec{Fields: []contract.AnswerField{{Type: "text", Name: "a"}}}}
	data := `{"a":"` + strings.Repeat(`\u0001`, 16000) + `"}`
	err := request.CheckResponse(contract.InteractionResponse{Outcome: contract.OutcomeAccepted, Data: json.RawMessage(data)})
	if err == nil || !strings.Contains(err.Error(), "64 KiB") {
		t.Errorf("a large answer gave %v", err)
	}
}
