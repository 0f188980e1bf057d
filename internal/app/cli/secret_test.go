package cli

import (
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSecretValueDropsOnlyWhatAnEditorAdds(t *testing.T) {
	for content, want := range map[string]string{
		"token": "token", "\ufefftoken\r\n": "token", "token\n  \n\n": "token", "pass \n": "pass ", "two\nlines\n": "two\nlines\n",
	} {
		testkit.Equal(t, content, secretValue(content), want)
	}
}
