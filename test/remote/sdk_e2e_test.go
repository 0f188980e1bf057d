//go:build e2e

package remote

import (
	"os"
	"os/exec"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
)

// A stand-in that its vendor's own SDK can use has at least the vendor's shapes.
func TestE2EVendorsSDKsDriveTheStandIns(t *testing.T) {
	vendors.Each(t, []string{e2b.Name, daytona.Name}, func(t *testing.T, name string) {
		service := vendors.Start(t, name, standin.Settle)
		settings, err := jsonx.Parse([]byte(service.Settings))
		testkit.Must(t, err)
		api := settings.Get("apiUrl").Text
		node := exec.CommandContext(testkit.Context(t), "node", "sdk/"+name+".js")
		node.Env = []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "DAYTONA_API_KEY=" + standin.APIKey, "DAYTONA_API_URL=" + api,
			"E2B_API_KEY=" + standin.APIKey, "E2B_API_URL=" + api,
			"E2B_SANDBOX_URL=" + settings.Get("sandboxUrl").Text, "E2B_HTTP_VERSION=1.1",
		}
		if output, err := node.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		testkit.Equal(t, "sandboxes made and left", [2]int{len(service.Made()), len(service.Live())}, [2]int{3, 0})
	})
}
