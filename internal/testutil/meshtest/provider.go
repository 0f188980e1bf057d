package meshtest

import (
	"context"
	"io"
	"iter"
	"regexp"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Point is a moment in a worker's dealings with its provider.
type Point string

// The points at which a test can step in.
const (
	BeforeCreate Point = "before-create"
	AfterCreate  Point = "after-create"
	BeforeLookup Point = "before-lookup"
	BeforeProbe  Point = "before-probe"
	AfterExec    Point = "after-exec"
	BeforeStart  Point = "before-start"
	AfterStart   Point = "after-start"
	BeforeAttach Point = "before-attach"
	BeforeWake   Point = "before-wake"
	BeforeScan   Point = "before-scan"
	BeforePorts  Point = "before-ports"
	// WhileReading comes once a snapshot has read a file, or the beginning of a large one.
	WhileReading  Point = "while-reading"
	BeforeRestore Point = "before-restore"
	AfterRestore  Point = "after-restore"
	AfterSpawn    Point = "after-spawn"
	// AfterAnswer comes when a worker has read an agent's reply to its prompt, and has saved the session's memory.
	AfterAnswer Point = "after-answer"
	// AtExit comes just before the terminal event is written, and BeforeRelease just after.
	AtExit        Point = "at-exit"
	BeforeRelease Point = "before-release"
)

// Provider is the real local provider, with hooks and counters around its calls.
type Provider struct {
	*local.Provider
	// Guarantee, if set, replaces the provider's own.
	Guarantee contract.CreateGuarantee

	mu    sync.Mutex
	hooks map[Point]func(context.Context) error
	calls map[Point]int
}

// On sets what happens at a point, or clears it. An error becomes that of the call.
func (p *Provider) On(point Point, hook func(context.Context) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hooks == nil {
		p.hooks = map[Point]func(context.Context) error{}
	}
	p.hooks[point] = hook
}

// Hold makes calls wait at a point until the returned function is called.
func (p *Provider) Hold(point Point) (release func()) {
	released := make(chan struct{})
	p.On(point, func(ctx context.Context) error {
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return sync.OnceFunc(func() { close(released) })
}

// Calls counts how often a point was reached.
func (p *Provider) Calls(point Point) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls[point]
}

func (p *Provider) reach(ctx context.Context, point Point) error {
	p.mu.Lock()
	if p.calls == nil {
		p.calls = map[Point]int{}
	}
	p.calls[point]++
	hook := p.hooks[point]
	p.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(ctx)
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	descriptor := p.Provider.Describe()
	if p.Guarantee != "" {
		descriptor.CreateGuarantee = p.Guarantee
	}
	return descriptor
}

// Create implements [providers.Provider].
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (id string, err error) {
	if err = p.reach(ctx, BeforeCreate); err == nil {
		id, err = p.Provider.Create(ctx, spec)
	}
	if err == nil {
		err = p.reach(ctx, AfterCreate)
	}
	return id, err
}

// Lookup implements [providers.Provider].
func (p *Provider) Lookup(ctx context.Context, token string) (string, error) {
	if err := p.reach(ctx, BeforeLookup); err != nil {
		return "", err
	}
	return p.Provider.Lookup(ctx, token)
}

// Probe implements [providers.Provider].
func (p *Provider) Probe(ctx context.Context, id string) error {
	if err := p.reach(ctx, BeforeProbe); err != nil {
		return err
	}
	return p.Provider.Probe(ctx, id)
}

// ListeningPorts implements [providers.PortLister].
func (p *Provider) ListeningPorts(ctx context.Context, id string) ([]providers.Listener, error) {
	if err := p.reach(ctx, BeforePorts); err != nil {
		return nil, err
	}
	return p.Provider.ListeningPorts(ctx, id)
}

var marksSaved = regexp.MustCompile(`(?m)^true >.*/\.saved-`)

// Exec implements [providers.Executor].
func (p *Provider) Exec(ctx context.Context, id string, command providers.Command) (contract.ExecReply, error) {
	reply, err := p.Provider.Exec(ctx, id, command)
	if err == nil {
		err = p.reach(ctx, AfterExec)
	}
	if err == nil && marksSaved.MatchString(command.Script) {
		err = p.reach(ctx, AfterAnswer)
	}
	return reply, err
}

// StartProcess implements [providers.ProcessRunner].
func (p *Provider) StartProcess(ctx context.Context, id, name string, command providers.Command) (err error) {
	if err = p.reach(ctx, BeforeStart); err == nil {
		err = p.Provider.StartProcess(ctx, id, name, command)
	}
	if err == nil {
		err = p.reach(ctx, AfterStart)
	}
	return err
}

// ProcessOutput implements [providers.ProcessRunner].
func (p *Provider) ProcessOutput(ctx context.Context, id, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		if err := p.reach(ctx, BeforeAttach); err != nil {
			yield(providers.Output{}, err)
			return
		}
		for output, err := range p.Provider.ProcessOutput(ctx, id, name, offset) {
			if output.Exit != nil {
				err = p.reach(ctx, AtExit)
			}
			if !yield(output, err) {
				return
			}
		}
	}
}

// ReleaseProcess implements [providers.ProcessRunner].
func (p *Provider) ReleaseProcess(ctx context.Context, id, name string) error {
	if err := p.reach(ctx, BeforeRelease); err != nil {
		return err
	}
	return p.Provider.ReleaseProcess(ctx, id, name)
}

// ScanFiles implements [providers.Volume].
func (p *Provider) ScanFiles(ctx context.Context, instance providers.Instance) iter.Seq2[providers.File, error] {
	if err := p.reach(ctx, BeforeScan); err != nil {
		return func(yield func(providers.File, error) bool) { yield(providers.File{}, err) }
	}
	return p.Provider.ScanFiles(ctx, instance)
}

// ReadFiles implements [providers.Volume].
func (p *Provider) ReadFiles(
	ctx context.Context, instance providers.Instance, paths []string, atOnce bool, each func(providers.File, io.Reader) error,
) error {
	const part = 8 << 20
	hook := hookReader(func() error { return p.reach(ctx, WhileReading) })
	return p.Provider.ReadFiles(ctx, instance, paths, atOnce, func(file providers.File, content io.Reader) error {
		return each(file, io.MultiReader(io.LimitReader(content, part), hook, content))
	})
}

// hookReader calls its function when it is read. It gives that function's error, or else no data.
type hookReader func() error

func (hook hookReader) Read([]byte) (int, error) {
	if err := hook(); err != nil {
		return 0, err
	}
	return 0, io.EOF
}

// ChangeFiles implements [providers.Volume].
func (p *Provider) ChangeFiles(
	ctx context.Context, instance providers.Instance, changes iter.Seq2[providers.FileChange, error],
) (err error) {
	if err = p.reach(ctx, BeforeRestore); err == nil {
		err = p.Provider.ChangeFiles(ctx, instance, changes)
	}
	if err == nil {
		err = p.reach(ctx, AfterRestore)
	}
	return err
}

// Wake implements [providers.Stopper].
func (p *Provider) Wake(ctx context.Context, id string, spec providers.Spec) error {
	if err := p.reach(ctx, BeforeWake); err != nil {
		return err
	}
	return p.Provider.Wake(ctx, id, spec)
}

// Spawn implements [providers.ExactRunner].
func (p *Provider) Spawn(ctx context.Context, id string, request contract.SpawnRequest) (contract.Process, error) {
	process, err := p.Provider.Spawn(ctx, id, request)
	if err == nil {
		err = p.reach(ctx, AfterSpawn)
	}
	return process, err
}
