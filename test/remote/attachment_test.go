//go:build integration

package remote

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

func (w *vendorMesh) withBridge(t *testing.T) meshtest.User {
	w.HTTPURL, _ = w.StartBridge(t)
	return w.As(t, w.Tenant)
}

func TestAttachmentsReachAnAgentThroughTheSpool(t *testing.T) {
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		service, dir := vendors.Start(t, name, standin.Settle), t.TempDir()
		sandboxtest.InstallSelf(t, dir, agenttest.Name)
		service.Path = []string{filepath.Join(local.AgentsDir(local.Config{Dir: dir}), "bin")}
		w := start(t, service, func(m *meshtest.Mesh) { m.WorkerConfig.Agents = []string{"scripted=" + agenttest.Name} })
		user, image := w.withBridge(t), meshtest.PNG(t, 760)
		id := user.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Backend: "scripted"}, Snapshots: new(false)})
		log, result := user.Finish(t, user.Start(t, id, contract.TurnInput{Parts: []contract.Part{
			{Type: "text", Text: "sh sha256sum .agentmesh/attachments/*/*\nblocks"}, meshtest.Attach(t, user, id, "it's.png", image),
		}}))
		testkit.Equal(t, "the error", result.Error, "")
		testkit.Contains(t, "the text", log.Text(), fmt.Sprintf("%x", sha256.Sum256(image)), "/it_s.png", `"mimeType":"image/jpeg"`)
	})
}

func TestOwnAgentsRefuseAttachments(t *testing.T) {
	t.Parallel()
	user, ctx := start(t, vendors.Start(t, tangle.Name, standin.Settle)).withBridge(t), testkit.Context(t)
	id := user.NewThrowaway(t)
	_, err := user.AttachFile(ctx, id, "a", "", strings.NewReader("content"))
	testkit.Equal(t, "an upload", testkit.Refused(t, err, contract.Unsupported).Field, "attachment")
	part := contract.Part{Type: "file", URL: contract.AttachmentScheme + strings.Repeat("0", 64)}
	_, err = user.StartTurn(ctx, id, contract.TurnInput{Parts: []contract.Part{part}})
	testkit.Equal(t, "a turn", testkit.Refused(t, err, contract.Unsupported).Field, "turn.parts[0]")
}
