//go:build integration || e2e

package remote

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	daytonastandin "github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// lastingAdapter is what the hosted providers have in common.
type lastingAdapter interface {
	providers.Provider
	providers.Executor
	providers.Lister
	providers.Stopper
	providers.Volume
}

// lastingBox is a sandbox that a test reaches through an adapter, with no mesh.
type lastingBox struct {
	lastingAdapter
	t    *testing.T
	ctx  context.Context
	spec providers.Spec
	id   string
}

func newLastingBox(t *testing.T, service standin.Service, input contract.CreateInput) *lastingBox {
	b := &lastingBox{lastingAdapter: service.Open().(lastingAdapter), t: t, ctx: testkit.Context(t), spec: providers.Spec{
		Token: strings.Repeat("a", 40), Installation: "i", Tenant: "t", EnvironmentID: "e",
		Generation: 1, Lifetime: 10 * time.Minute, Lasting: true, Input: input,
	}}
	var err error
	b.id, err = b.Create(b.ctx, b.spec)
	testkit.Must(t, err)
	testkit.Eventually(t, "the sandbox is ready", func() bool { return b.Probe(b.ctx, b.id) == nil })
	return b
}

func (b *lastingBox) instance() providers.Instance {
	return providers.Instance{SandboxID: b.id, Generation: b.spec.Generation}
}

func (b *lastingBox) shell(script string) string {
	b.t.Helper()
	ran, err := b.Exec(b.ctx, b.id, providers.Command{Script: script, Generation: b.spec.Generation})
	testkit.Must(b.t, err)
	return ran.Stdout + ran.Stderr
}

func (b *lastingBox) requireState(when string, want providers.State) {
	b.t.Helper()
	state, err := b.State(b.ctx, b.id)
	testkit.Must(b.t, err)
	testkit.Equal(b.t, "the state "+when, state, want)
}

func (b *lastingBox) countListed(awake bool) (count int) {
	for _, err := range b.List(b.ctx, providers.Filter{Installation: b.spec.Installation, Awake: awake}) {
		testkit.Must(b.t, err)
		count++
	}
	return count
}

// retry makes a call again after an error that leaves its outcome open, as a worker does.
func retry(call func() error) error {
	if err := call(); err == nil || errors.Is(err, providers.ErrNotFound) || contract.CodeOf(err) != "" {
		return err
	}
	return call()
}

func secret(value string) contract.CreateInput {
	return contract.CreateInput{Secrets: contract.Secrets{Values: map[string]string{"KEY": value}}}
}

func TestVendorStopsAndWakes(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		service := vendors.Start(t, name, standin.Settle)
		b, other := newLastingBox(t, service, secret("old")), service.Open().(lastingAdapter)
		sandbox, first := service.Made()[0], b.instance()
		b.shell("echo kept > f")

		service.Set(func(traps *standin.Traps) { traps.BusyChanges = 1 })
		for range 2 {
			testkit.Must(t, retry(func() error { return b.Stop(b.ctx, first) }))
		}
		testkit.Equal(t, "the vendor has stopped it", sandbox.Stopped(), true)
		testkit.Equal(t, "listed in all, and as awake", [2]int{b.countListed(false), b.countListed(true)}, [2]int{1, 0})
		_, ran := b.Exec(b.ctx, b.id, providers.Command{Script: "true"})
		_, listed := b.ListFiles(b.ctx, first, "")
		for call, err := range map[string]error{
			"Exec": ran, "ListFiles": listed, "Probe": b.Probe(b.ctx, b.id), "EndProcesses": b.EndProcesses(b.ctx, first),
		} {
			testkit.Equal(t, call+" finds no sandbox that runs", errors.Is(err, providers.ErrNotFound), true)
		}
		sandbox.Neglect(365 * 24 * time.Hour)
		b.requireState("after a year", providers.Stopped)

		b.spec.Generation, b.spec.Input = 2, secret("new")
		service.Set(func(traps *standin.Traps) { traps.NoCapacity = 1 })
		_, throttled := errors.AsType[*providers.Throttled](other.Wake(b.ctx, b.id, b.spec))
		testkit.Equal(t, "a full quota is a throttle", throttled, true)
		service.Set(func(traps *standin.Traps) { traps.BusyChanges = 1 })
		for range 2 {
			testkit.Must(t, retry(func() error { return other.Wake(b.ctx, b.id, b.spec) }))
		}
		testkit.Equal(t, "stretches", sandbox.Stretch().Number, 2)
		want := "kept\nnew\n"
		if name == tangle.Name {
			want = "kept\nold\n"
		}
		testkit.Equal(t, "after another worker's wake", b.shell("cat f; echo $KEY"), want)

		_, ran = b.Exec(b.ctx, b.id, providers.Command{Script: "echo late > f", Generation: first.Generation})
		changed := b.ChangeFiles(b.ctx, first, func(yield func(providers.FileChange, error) bool) {
			yield(providers.FileChange{File: providers.File{Path: "workspace/f"}, Remove: true}, nil)
		})
		for call, err := range map[string]error{
			"Exec": ran, "ChangeFiles": changed, "Stop": b.Stop(b.ctx, first), "EndProcesses": b.EndProcesses(b.ctx, first),
		} {
			testkit.Equal(t, "a late "+call+" is fenced", errors.Is(err, providers.ErrNotFound), true)
		}
		testkit.Equal(t, "after the late calls", b.shell("cat f"), "kept\n")

		if extender, extends := b.lastingAdapter.(providers.Extender); extends {
			until := time.Now().Add(40 * time.Minute)
			testkit.Must(t, extender.Extend(b.ctx, b.id, until))
			testkit.Equal(t, "it is held after an extension", sandbox.StopsAt().After(until.Add(-time.Second)), true)
		}
		b.spec.Generation = 3
		testkit.Must(t, b.Wake(b.ctx, b.id, b.spec))
		if name == e2b.Name {
			testkit.Equal(t, "a wake of a sandbox that runs renews its stretch", sandbox.Stretch().Number, 3)
		}
		sandbox.Neglect(365 * 24 * time.Hour)
		b.requireState("after a year without a mesh", providers.Stopped)
		b.spec.Generation, b.spec.Input = 4, contract.CreateInput{}
		testkit.Must(t, b.Wake(b.ctx, b.id, b.spec))
		testkit.Equal(t, "after the vendor's own stop", b.shell("cat f"), "kept\n")
		testkit.Equal(t, "a deleted secret is still there", b.shell("printf %s $KEY") != "", name == tangle.Name)

		testkit.Must(t, b.Stop(b.ctx, b.instance()))
		testkit.Must(t, b.Destroy(b.ctx, b.id))
		b.requireState("after the destroy", providers.Absent)
		testkit.Equal(t, "a wake finds nothing", errors.Is(b.Wake(b.ctx, b.id, b.spec), providers.ErrNotFound), true)
	})
}

func TestSandboxThatIsNotLastingEndsWithoutAMesh(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		service := vendors.Start(t, name, standin.Settle)
		_, err := service.Open().Create(testkit.Context(t), providers.Spec{Token: "a", Lifetime: 10 * time.Minute})
		testkit.Must(t, err)
		service.Made()[0].Neglect(9 * time.Minute)
		testkit.Equal(t, "it is down within its lifetime", service.Made()[0].Down(), false)
		service.Made()[0].Neglect(11 * time.Minute)
		testkit.Equal(t, "sandboxes after it", len(service.Live()), 0)
	})
}

func TestSandboxThatAStopWouldLoseIsNotStopped(t *testing.T) {
	capped := func(service standin.Service) standin.Service {
		service.Set(func(traps *standin.Traps) { traps.LifetimeCap = 24 * time.Hour })
		return service
	}
	vendors.Each(t, []string{"region", "gpu", daytona.Name, tangle.Name}, func(t *testing.T, name string) {
		var b *lastingBox
		switch name {
		case "region":
			service := daytonastandin.Start(t, func(c *daytona.Config) { c.Target = daytonastandin.EphemeralRegion })
			b = newLastingBox(t, service, contract.CreateInput{})
		case "gpu":
			input := contract.CreateInput{Workspace: contract.Workspace{Image: "cuda:13"}, Resources: contract.Resources{GPU: "H100"}}
			b = newLastingBox(t, daytonastandin.Start(t), input)
		default:
			b = newLastingBox(t, capped(vendors.Start(t, name, standin.Settle)), contract.CreateInput{})
		}
		testkit.Refused(t, b.Stop(b.ctx, b.instance()), contract.Unsupported)
		b.requireState("after the refusal", providers.Running)
	})
}

// checkTransport takes a file that fits in no command through a vendor's ways in and out, while its proxy fails now and then.
func checkTransport(t *testing.T, service standin.Service, volume providers.Volume, instance providers.Instance) {
	ctx, content := testkit.Context(t), make([]byte, 1200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	file := providers.File{Path: "workspace/\xff\n", Mode: 0o600, Size: int64(len(content)), ModTime: time.Unix(1, 2)}
	service.Set(func(traps *standin.Traps) { traps.LoseCommandReplies = 1 })
	testkit.Must(t, volume.ChangeFiles(ctx, instance, func(yield func(providers.FileChange, error) bool) {
		yield(providers.FileChange{File: file, Content: strings.NewReader(string(content))}, nil)
	}))
	var got []byte
	testkit.Must(t, volume.ReadFiles(ctx, instance, []string{file.Path}, false, func(_ providers.File, r io.Reader) (err error) {
		got, err = io.ReadAll(r)
		return err
	}))
	testkit.Equal(t, "the file came back", string(got) == string(content), true)
	for scanned, err := range volume.ScanFiles(ctx, instance) {
		testkit.Must(t, err)
		testkit.Equal(t, scanned.Path+" is the mesh's own", strings.Contains(scanned.Path, "agentmesh"), false)
	}
}

func TestLargeFilesPassEachVendorsTransport(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		service := vendors.Start(t, name, standin.Settle)
		b := newLastingBox(t, service, contract.CreateInput{})
		checkTransport(t, service, b, b.instance())
	})
}
