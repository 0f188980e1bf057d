// Package memory is a provider whose sandboxes are entries in a map. It lets the tests of handlers and jobs
// make a provider fail at a chosen call, and count what was asked of it, without starting any process.
package memory

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// Name is the provider's name.
	Name = "memory"
	// Backend is the provider's only agent. It answers a prompt with the same text.
	Backend = "echo"
)

// Provider is safe for concurrent use.
type Provider struct {
	descriptor providers.Descriptor

	mu        sync.Mutex
	sandboxes map[string]providers.Sandbox
	snapshots map[string]bool
	calls     map[string]int
	faults    map[string][]Fault
}

// Fault makes one call return an error.
type Fault struct {
	Err error
	// AfterEffect says that the call takes effect all the same, as when its reply is lost.
	AfterEffect bool
}

// New returns a provider with a create guarantee. Only under contract.ExactlyOne does it deduplicate creates.
func New(guarantee contract.CreateGuarantee, settle time.Duration) *Provider {
	capabilities := providers.MeshCapabilities()
	capabilities.Workspace.Exec = true
	capabilities.Branching.Checkpoint, capabilities.Branching.Fork = true, true
	capabilities.Branching.RetrySafe, capabilities.Branching.Lookup, capabilities.Branching.Cleanup = true, true, true
	return &Provider{
		descriptor: providers.Descriptor{
			Name: Name, Capabilities: capabilities, CreateGuarantee: guarantee, Settle: contract.ToMillis(settle),
			Backends: []providers.Backend{{Name: Backend}},
		},
		sandboxes: map[string]providers.Sandbox{}, snapshots: map[string]bool{}, calls: map[string]int{}, faults: map[string][]Fault{},
	}
}

// Fail has the next calls of a method, such as "Create", meet one fault each.
func (p *Provider) Fail(method string, faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[method] = append(p.faults[method], faults...)
}

// Calls returns how often a method has been called.
func (p *Provider) Calls(method string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls[method]
}

// Sandboxes returns the ids of the sandboxes that exist, in order.
func (p *Provider) Sandboxes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.sandboxes))
}

// Snapshots returns how many snapshots exist.
func (p *Provider) Snapshots() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.snapshots)
}

// Stop stops a sandbox, as a vendor does with one that it finds idle.
func (p *Provider) Stop(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sandbox := p.sandboxes[id]
	sandbox.Stopped = true
	p.sandboxes[id] = sandbox
}

// call counts a call, and carries out its effect under the lock unless a fault prevents that.
func (p *Provider) call(method string, effect func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[method]++
	if len(p.faults[method]) == 0 {
		return effect()
	}
	fault := p.faults[method][0]
	p.faults[method] = p.faults[method][1:]
	if fault.AfterEffect {
		return errors.Join(fault.Err, effect())
	}
	return fault.Err
}

// callIn is for a call that has no effect here, but needs a sandbox that runs.
func (p *Provider) callIn(method, id string) error {
	return p.call(method, func() error {
		if sandbox, exists := p.sandboxes[id]; !exists || sandbox.Stopped {
			return providers.ErrNotFound
		}
		return nil
	})
}

func (p *Provider) withToken(token string) string {
	for _, id := range slices.Sorted(maps.Keys(p.sandboxes)) {
		if p.sandboxes[id].Token == token {
			return id
		}
	}
	return ""
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor { return p.descriptor }

// Create implements [providers.Provider].
func (p *Provider) Create(_ context.Context, spec providers.Spec) (id string, _ error) {
	err := p.call("Create", func() error {
		if id = p.withToken(spec.Token); id != "" && p.descriptor.CreateGuarantee == contract.ExactlyOne {
			return nil
		}
		id = "sandbox-" + strconv.Itoa(p.calls["Create"])
		p.sandboxes[id] = providers.Sandbox{ID: id, Tenant: spec.Tenant, EnvironmentID: spec.EnvironmentID, Token: spec.Token}
		return nil
	})
	if err != nil {
		return "", err
	}
	return id, nil
}

// Lookup implements [providers.Provider].
func (p *Provider) Lookup(_ context.Context, token string) (id string, _ error) {
	err := p.call("Lookup", func() error {
		if id = p.withToken(token); id == "" {
			return providers.ErrNotFound
		}
		return nil
	})
	return id, err
}

// Probe implements [providers.Provider].
func (p *Provider) Probe(_ context.Context, id string) error { return p.callIn("Probe", id) }

// Destroy implements [providers.Provider].
func (p *Provider) Destroy(_ context.Context, id string) error {
	return p.call("Destroy", func() error {
		delete(p.sandboxes, id)
		return nil
	})
}

// List implements [providers.Lister].
func (p *Provider) List(_ context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		p.mu.Lock()
		all := slices.Collect(maps.Values(p.sandboxes))
		p.mu.Unlock()
		for _, sandbox := range all {
			selected := (filter.Token == "" || filter.Token == sandbox.Token) && (!filter.Awake || !sandbox.Stopped)
			if selected && !yield(sandbox, nil) {
				return
			}
		}
	}
}

// State implements [providers.Inspector].
func (p *Provider) State(_ context.Context, id string) (state providers.State, _ error) {
	err := p.call("State", func() error {
		switch sandbox, exists := p.sandboxes[id]; {
		case !exists:
			state = providers.Absent
		case sandbox.Stopped:
			state = providers.Stopped
		default:
			state = providers.Running
		}
		return nil
	})
	return state, err
}

// Exec implements [providers.Executor]. The output is the script itself.
func (p *Provider) Exec(_ context.Context, id string, command providers.Command) (contract.ExecReply, error) {
	return contract.ExecReply{Stdout: command.Script}, p.callIn("Exec", id)
}

// StartTurn implements [providers.TurnRunner].
func (p *Provider) StartTurn(_ context.Context, turn providers.Turn) error {
	return p.callIn("StartTurn", turn.SandboxID)
}

// TurnOutput implements [providers.TurnRunner].
func (p *Provider) TurnOutput(_ context.Context, turn providers.Turn, _ string) iter.Seq2[providers.TurnOutput, error] {
	return func(yield func(providers.TurnOutput, error) bool) {
		result := contract.Result{Status: contract.TurnCompleted, Text: turn.Input.Prompt}
		yield(providers.TurnOutput{Result: &result}, p.callIn("TurnOutput", turn.SandboxID))
	}
}

// CancelTurn implements [providers.TurnRunner].
func (p *Provider) CancelTurn(_ context.Context, turn providers.Turn) error {
	return p.callIn("CancelTurn", turn.SandboxID)
}

// Snapshot implements [providers.Snapshotter].
func (p *Provider) Snapshot(_ context.Context, _, name string) (string, error) {
	return name, p.call("Snapshot", func() error {
		p.snapshots[name] = true
		return nil
	})
}

// DeleteSnapshot implements [providers.Snapshotter].
func (p *Provider) DeleteSnapshot(_ context.Context, name string) error {
	return p.call("DeleteSnapshot", func() error {
		delete(p.snapshots, name)
		return nil
	})
}
