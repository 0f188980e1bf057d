package jsonx_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/gowebpki/jcs"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestParseRefusals(t *testing.T) {
	for name, c := range map[string]struct{ input, field, rule string }{
		"empty":            {" \r\n", "", "is empty"},
		"cut short":        {`{"a":[1,`, "a[1]", "ends too early"},
		"trailing text":    {`{} {}`, "", "text after"},
		"trailing comma":   {"\r\n{\n\"a\":1,\n}", "", "line 3"},
		"bare word":        {`{"a":hunter2}`, "a", "line 1, column 6"},
		"duplicate":        {`{"a":{"b":1,"b":2}}`, "a.b", "duplicate"},
		"escaped twin":     {`{"a":1,"\u0061":2}`, "a", "duplicate"},
		"lone surrogate":   {`{"a":"hunter2\ud800"}`, "a", "surrogate"},
		"not UTF-8":        {"{\"a\":\"hunter2\xe9\"}", "a", "UTF-8"},
		"UTF-16":           {"\xff\xfe{\x00}\x00", "", "UTF-16"},
		"overflow":         {`{"a":1e999}`, "a", "range"},
		"too deep":         {strings.Repeat("[", 100_000), strings.Repeat("[0]", 64), "64 levels"},
		"too many values":  {"[" + strings.Repeat("0,", 200_000) + "0]", "[131071]", "131072"},
		"long member name": {`{"` + strings.Repeat("n", 1000) + `":x}`, strings.Repeat("n", 128) + "…", "line 1"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := jsonx.Parse([]byte(c.input))
			violation, ok := errors.AsType[*jsonx.Violation](err)
			if !ok || violation.Field != c.field || !strings.Contains(violation.Rule, c.rule) {
				t.Fatalf("got %v; want field %q and a rule with %q", err, c.field, c.rule)
			}
			if strings.Contains(err.Error(), "hunter2") {
				t.Errorf("the error quotes a value: %v", err)
			}
		})
	}
}

func TestParseAcceptsFilesAsWindowsSavesThem(t *testing.T) {
	value, err := jsonx.Parse([]byte("\xef\xbb\xbf{\r\n  \"b\": 1.0,\r\n  \"a\": \"x\\r\\n\"\r\n}\r\n"))
	if got := string(value.Canonical()); err != nil || got != `{"a":"x\r\n","b":1}` {
		t.Fatalf("got %s, %v", got, err)
	}
}

// An independent implementation of RFC 8785 must agree on whatever Parse accepts.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"b":[1e21,-0,0.0000001],"a":"\u2028<\u001f"}`,
		`{"\ud83d\ude00":1,"\uff5e":2}`, `[null,true,{}]`, `{"a":1,"a":2}`, `[1`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		value, err := jsonx.Parse(input)
		if err != nil {
			return
		}
		if !json.Valid(jsonx.TrimSpace(input)) {
			t.Fatalf("accepted invalid JSON %q", input)
		}
		want, err := jcs.Transform([]byte("[" + string(jsonx.TrimSpace(input)) + "]"))
		if got := value.Canonical(); err != nil || !bytes.Equal(got, want[1:len(want)-1]) {
			t.Fatalf("canonical form of %q: got %s, want %s (%v)", input, got, want, err)
		}
	})
}
