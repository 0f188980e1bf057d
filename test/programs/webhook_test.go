//go:build integration

package programs

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestWebhookSecretIsReadAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	d := startDev(t, "--webhook-allow-private", "127.0.0.1:1")
	secret := "whsec_" + strings.Repeat("abcd", 8)
	for _, saved := range []string{secret, secret + "\n", "\ufeff" + secret + "\r\n\r\n", "\n " + secret + " \n"} {
		file := writeFile(t, filepath.Join(t.TempDir(), "secret"), []byte(saved))
		testkit.Equal(t, "the secret", d.printed(t, "webhook", "put", "bot", "http://127.0.0.1:1", "--secret-file", file), secret)
	}
}
