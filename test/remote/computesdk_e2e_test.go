//go:build e2e

package remote

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	computesdkstandin "github.com/agentmesh/agentmesh/internal/testutil/standin/computesdk"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/computesdk"
)

func TestE2EComputeSDKNeverResends(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, computesdk.Name, 0))
	w.Set(func(traps *standin.Traps) { traps.LoseCreateReplies, traps.HideNew = 1, true })
	id := w.submit(t, "k")
	w.AwaitStatus(t, id, contract.EnvironmentUnknown)
	_, err := w.SendCreate(t, `{"input":{"idempotencyKey":"k"}}`)
	testkit.Refused(t, err, contract.OutcomeUnknown)
	w.Set(func(traps *standin.Traps) { traps.HideNew = false })
	w.AwaitStatus(t, id, contract.EnvironmentRunning)
	testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 1})
}

func TestE2EComputeSDKKeepsSecretsOutOfErrors(t *testing.T) {
	t.Parallel()
	service := computesdkstandin.StartAs(t, "daytona")
	service.Set(func(traps *standin.Traps) { traps.FailLookups = true })
	_, err := service.Open().Lookup(testkit.Context(t), "token")
	if err == nil || !strings.Contains(err.Error(), "500 with the key") || strings.Contains(err.Error(), standin.APIKey) {
		t.Errorf("the error: %v", err)
	}
}

func TestE2EComputeSDKSetUpFaultsAreExplained(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]computesdk.Config{
		"npm install computesdk@4.1.4 @computesdk/nope": {Dir: standin.Root(), Package: "@computesdk/nope"},
		`set "export" to one of: justBash`:              {Dir: standin.Root(), Package: "@computesdk/just-bash", Export: "nope"},
		"start Node 22":                                 {Dir: standin.Root(), Package: "x", Node: "no-such-node"},
		"the variable NO_SUCH_VARIABLE is not set":      {Package: "x", PassEnv: []string{"NO_SUCH_VARIABLE"}},
	} {
		if _, err := computesdk.New(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v does not say %q", err, want)
		}
	}
}

func TestE2EComputeSDKReplacesASidecarThatDies(t *testing.T) {
	t.Parallel()
	ctx, dir := testkit.Context(t), t.TempDir()
	node := filepath.Join(dir, "node")
	testkit.WriteProgram(t, node, fmt.Appendf(nil, "#!/bin/sh\necho $$ > %s/pid\nexec node \"$@\"\n", dir))
	provider := computesdkstandin.Start(t, func(c *computesdk.Config) { c.Node = node }).Open()
	id, err := provider.Create(ctx, providers.Spec{Lifetime: time.Hour})
	testkit.Must(t, err)
	_, err = provider.(providers.Executor).Exec(ctx, id, providers.Command{Script: "kill -KILL $(cat " + dir + "/pid); sleep 600"})
	if err == nil || contract.CodeOf(err) != "" || errors.Is(err, providers.ErrNotFound) {
		t.Errorf("the outcome of a call that lost its sidecar is not left open: %v", err)
	}
	testkit.Must(t, provider.Probe(ctx, id))
}

func TestE2EComputeSDKFilesAreExact(t *testing.T) {
	t.Parallel()
	justBash, err := computesdk.New(t.Context(), computesdk.Config{Dir: standin.Root(), Package: "@computesdk/just-bash"})
	testkit.Must(t, err)
	t.Cleanup(justBash.Close)
	for name, provider := range map[string]*computesdk.Provider{
		"just-bash": justBash, "stand-in": vendors.Start(t, computesdk.Name, 0).Open().(*computesdk.Provider),
	} {
		ctx := testkit.Context(t)
		id, err := provider.Create(ctx, providers.Spec{Lifetime: time.Hour})
		testkit.Must(t, err)
		for path, content := range map[string]string{
			"empty": "", "$(touch ran); a/-b": "é\u2028", "bytes": "\x00\xff\xc3(",
			"largest": strings.Repeat("x", contract.MaxBulkBytes),
		} {
			testkit.Must(t, provider.WriteFile(ctx, id, path, []byte(content)))
			got, err := provider.ReadFile(ctx, id, path)
			if err != nil || string(got) != content {
				t.Errorf("%s: %s came back as %.40q, %v", name, path, got, err)
			}
		}
		reply, err := provider.Exec(ctx, id, providers.Command{Script: "echo x >> largest; echo '\u2028'"})
		testkit.Must(t, err)
		testkit.Equal(t, name+": output", reply.Stdout, "\u2028\n")
		for path, code := range map[string]contract.Code{
			"ran": contract.NotFound, "largest": contract.TooLarge, "$(touch ran); a": contract.InvalidArgument,
		} {
			_, err = provider.ReadFile(ctx, id, path)
			testkit.Refused(t, err, code)
		}
	}
}

func TestE2EComputeSDKKeepsWorkInSnapshots(t *testing.T) {
	t.Parallel()
	w := start(t, computesdkstandin.Start(t))
	checkLoss(t, w, checkStopByDelete(t, w))
	checkTransport(t, w.Service, w.Open().(providers.Volume), providers.Instance{SandboxID: w.Live()[0].ID})
}

func TestE2EComputeSDKHasServicesButNoPreviews(t *testing.T) {
	t.Parallel()
	w := start(t, withSite(t, vendors.Start(t, computesdk.Name, 0)))
	id := w.NewEnvironment(t)
	port := w.putSite(t, id)
	requireOwnPorts(t, w, id, port)
	_, err := w.ExposePort(testkit.Context(t), contract.ExposeRequest{EnvironmentID: id, Port: port, Access: contract.PortPublic})
	testkit.Refused(t, err, contract.Unsupported)
}
