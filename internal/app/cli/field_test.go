package cli

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestParseField(t *testing.T) {
	const sizes = `"type":"select","options":[{"value":"2","label":"2"},{"value":"1","label":"1"},{"value":"8","label":"8"}]`
	const words = `"type":"select","multi":true,"options":[{"value":"x","label":"Yes, now"},{"value":"y","label":"Later"}]`
	for _, c := range []struct{ field, text, want string }{
		{sizes, "1", `["1"]`},
		{sizes, "3", "refused"},
		{words, "yes, now", `["x"]`},
		{words, "2, x", `["y","x"]`},
		{words, "0", "refused"},
		{words + `,"default":["y"]`, "", `["y"]`},
		{`"type":"number"`, "-1.5", `-1.5`},
		{`"type":"number"`, "NaN", "refused"},
		{`"type":"number"`, `""`, "refused"},
		{`"type":"boolean"`, "No", `false`},
		{`"type":"text"`, `"1"`, `"\"1\""`},
	} {
		var field contract.AnswerField
		testkit.Must(t, jsonx.Unmarshal([]byte("{"+c.field+"}"), &field))
		got := "refused"
		if value, err := parseField(field, c.text); err == nil {
			got = string(value.JSON())
		}
		testkit.Equal(t, c.field+" and "+c.text, got, c.want)
	}
}
