package doctor

import (
	"errors"
	"strings"
	"testing"
)

func TestSandboxCheckSaysWhatIsConfined(t *testing.T) {
	missing := errors.New("missing")
	for _, c := range []struct {
		noNamespaces, noLandlock error
		status                   Status
		detail                   string
	}{
		{nil, missing, OK, "namespaces confine it"},
		{missing, nil, Failed, "Landlock confines files"},
		{missing, missing, Failed, "refuses a create unless it names the provider host"},
	} {
		if check := checkSandbox(c.noNamespaces, c.noLandlock); check.Status != c.status || !strings.Contains(check.Detail, c.detail) {
			t.Errorf("%+v gave %+v", c, check)
		}
	}
}
