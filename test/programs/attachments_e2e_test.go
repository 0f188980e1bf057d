//go:build e2e

package programs

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Gemini CLI is the one preset that needs special care: it reads no file that git ignores, and drops an image beside a resource.
func TestE2EAttachmentsReachGeminisModel(t *testing.T) {
	t.Parallel()
	s, image, pdf := startPreset(t, "gemini", ""), meshtest.PNG(t, 64), meshtest.PDF("marmalade")
	s.Shell(t, s.environment, "git init -q")
	parts := []contract.Part{
		{Type: "file", Filename: "note.txt", Content: "persimmon"},
		meshtest.Attach(t, s.User, s.environment, "shot.png", image),
		meshtest.Attach(t, s.User, s.environment, "report.pdf", pdf),
	}
	saved := fmt.Sprintf(".agentmesh/attachments/%.6x/report.pdf", sha256.Sum256(pdf))
	s.model.Script(modeltest.Use("read_file", fmt.Sprintf(`{"file_path":%q}`, saved)), modeltest.Say("seen"))
	url := strings.Replace(s.model.URL, "127.0.0.1", local.HostLoopback, 1)
	started, err := s.SendTurn(t, s.environment, fmt.Sprintf(
		`{"parts":%s,"providerOptions":{"backend":{"model":{"model":"first","baseUrl":%q,"apiKey":%q}}}}`,
		jsonx.MustMarshal(parts), url, presetKey))
	testkit.Must(t, err)
	_, result := s.Finish(t, started.ControlRef.RunID)
	testkit.Equal(t, "text and error", []string{result.Text, result.Error}, []string{"seen", ""})

	requests, encode := s.model.Requests(), base64.StdEncoding.EncodeToString
	testkit.Contains(t, "the last request", string(requests[len(requests)-1].Body), "persimmon", saved, encode(image), encode(pdf))
	testkit.Equal(t, "git's status", s.Shell(t, s.environment, "git status --porcelain"), "")
}
