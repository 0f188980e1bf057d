//go:build e2e

package remote

import (
	"context"
	"errors"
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

var computePackages = []string{"e2b", "daytona", "modal", "vercel"}

// newComputeSandbox returns a vendor's adapter, and a sandbox that has the variable B.
func newComputeSandbox(t *testing.T, service standin.Service) (*computesdk.Provider, string) {
	provider := service.Open().(*computesdk.Provider)
	spec := providers.Spec{Token: "a", Lifetime: time.Hour, Input: contract.CreateInput{Env: map[string]string{"B": "2"}}}
	id, err := provider.Create(testkit.Context(t), spec)
	testkit.Must(t, err)
	return provider, id
}

func TestE2EComputeSDKOutageIsNoAbsence(t *testing.T) {
	t.Parallel()
	service := computesdkstandin.Start(t, func(c *computesdk.Config) { c.Absence = longSettle })
	provider, id := newComputeSandbox(t, service)
	ctx := testkit.Context(t)
	service.Set(func(traps *standin.Traps) { traps.BadGateways = 1 })
	if err := provider.Probe(ctx, id); err != nil {
		t.Errorf("a probe after one error: %v", err)
	}

	service.Set(func(traps *standin.Traps) { traps.BadGateways = forever })
	if state, err := provider.State(ctx, id); err == nil {
		t.Errorf("in an outage, the sandbox's state is known to be %s", state)
	}
	// The destroy keeps trying, and must not succeed during this period.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if provider.Destroy(brief, id) == nil {
		t.Error("a destroy is confirmed in an outage")
	}
}

func TestE2EComputeSDKDestroysDespiteAHiddenError(t *testing.T) {
	t.Parallel()
	service := computesdkstandin.Start(t)
	provider, id := newComputeSandbox(t, service)
	service.Set(func(traps *standin.Traps) { traps.BadGateways, traps.FailDeletes = 1, 1 })
	testkit.Must(t, provider.Destroy(testkit.Context(t), id))
	testkit.Equal(t, "sandboxes left", len(service.Live()), 0)
}

func TestE2EComputeSDKNoticesASandboxThatStaysMissing(t *testing.T) {
	t.Parallel()
	service := computesdkstandin.Start(t)
	provider, id := newComputeSandbox(t, service)
	service.Made()[0].Remove()
	testkit.Eventually(t, "it is known to be gone", func() bool {
		return errors.Is(provider.Probe(t.Context(), id), providers.ErrNotFound)
	})
}

func TestE2EComputeSDKPackagesRunCommandsAlike(t *testing.T) {
	vendors.Each(t, computePackages, func(t *testing.T, vendor string) {
		service, ctx := computesdkstandin.StartAs(t, vendor), testkit.Context(t)
		provider, id := newComputeSandbox(t, service)
		sandbox := service.Made()[0]
		testkit.Equal(t, "public ports", sandbox.Network().PublicPorts, false)
		testkit.Equal(t, "lifetime", sandbox.EndsAt().Sub(sandbox.CreatedAt).Round(time.Minute), time.Hour)

		command := providers.Command{Script: `echo "$A"; printenv A B; exit 127`, Env: map[string]string{"A": `'$1"`}}
		reply, err := provider.Exec(ctx, id, command)
		testkit.Must(t, err)
		testkit.Equal(t, "variables, and a real status 127", reply, contract.ExecReply{Stdout: "'$1\"\n'$1\"\n2\n", ExitCode: 127})

		service.Set(func(traps *standin.Traps) { traps.LoseCommandReplies = 1 })
		reply, err = provider.Exec(ctx, id, providers.Command{Script: "true"})
		if err == nil || contract.CodeOf(err) != "" {
			t.Errorf("a command whose reply is lost gives %+v, %v", reply, err)
		}
	})
}

func TestE2EComputeSDKFindsALostCreate(t *testing.T) {
	vendors.Each(t, computePackages, func(t *testing.T, vendor string) {
		service := computesdkstandin.StartAs(t, vendor)
		provider, spec := service.Open(), providers.Spec{Token: "a", Lifetime: time.Hour}
		if _, err := provider.Lookup(testkit.Context(t), "a"); !errors.Is(err, providers.ErrNotFound) {
			t.Errorf("a look-up before the create gives %v", err)
		}
		// The worker gives up before the package answers.
		sending, giveUp := context.WithCancel(t.Context())
		returned := make(chan struct{})
		service.Set(func(traps *standin.Traps) { traps.OnCreate = func(bool) { giveUp(); <-returned } })
		_, err := provider.Create(sending, spec)
		close(returned)
		testkit.Equal(t, "the create was given up", errors.Is(err, context.Canceled), true)

		if vendor == "e2b" || vendor == "daytona" { // These list their sandboxes, so any worker can find it.
			provider = service.Open()
		}
		testkit.Eventually(t, "the sandbox is found", func() bool {
			id, err := provider.Lookup(t.Context(), "a")
			return err == nil && id == service.Made()[0].ID
		})
	})
}

func TestE2EComputeSDKWriteReplacesAFileWhole(t *testing.T) {
	t.Parallel()
	provider, id := newComputeSandbox(t, computesdkstandin.Start(t))
	exec := func(script string) string {
		reply, err := provider.Exec(testkit.Context(t), id, providers.Command{Script: script})
		testkit.Must(t, err)
		return reply.Stdout
	}
	// The second name stands for a reader that has the old file open.
	exec("echo old > f; chmod 750 f; ln f opened; ln -s f link")
	testkit.Must(t, provider.WriteFile(testkit.Context(t), id, "link", []byte("new\n")))
	found := exec("cat opened f; stat -c %a f; readlink link; ls -A")
	testkit.Equal(t, "contents, mode and names", found, "old\nnew\n750\nf\nf\nlink\nopened\n")
}

func TestE2EComputeSDKRefusesAnImageThatItsPackageDrops(t *testing.T) {
	t.Parallel()
	_, err := start(t, computesdkstandin.Start(t)).SendCreate(t, `{"input":{"workspace":{"image":"debian"}}}`)
	testkit.Equal(t, "field", testkit.Refused(t, err, contract.Unsupported).Field, "input.workspace.image")
}
