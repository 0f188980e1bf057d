package wire_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin/wire"
)

func TestChecksCanFail(t *testing.T) {
	if !wire.Available() {
		t.Skip("the vendors' API descriptions are absent, so no request is checked against them; set AGENTMESH_TEST_WIRE")
	}
	for _, c := range []struct {
		api               wire.API
		path, good, wrong string
	}{
		{wire.E2B, "/sandboxes", `{"templateID":"a"}`, `{"templateID":"a","envs":{}}`},
		{wire.E2B, "/sandboxes", `{"templateID":"a"}`, `{}`},
		{wire.Daytona, "/sandbox", `{"cpu":1}`, `{"cpu":1.5}`},
		{wire.DaytonaToolbox, "/process/execute", `{"command":"a"}`, `{"command":"a","env":{}}`},
	} {
		check := func(query, body string) error {
			r := httptest.NewRequest(http.MethodPost, c.path+query, strings.NewReader(body))
			r.Header.Set("Content-Type", "application/json")
			return c.api.Check(r, c.path)
		}
		if err := check("", c.good); err != nil || check("", c.wrong) == nil || check("?unknown=1", c.good) == nil {
			t.Errorf("%s does not tell %s from %s and from an unknown parameter: %v", c.path, c.good, c.wrong, err)
		}
	}
	if wire.CheckEnvdMessage("StartRequest", []byte(`{"process":{"env":{}}}`)) == nil {
		t.Error("an unknown member of a message passes")
	}
}
