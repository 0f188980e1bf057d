package main

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/adapter"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const idleName = "idle"

// holdPrompt makes a turn on the idle provider print only when it is pulsed, and never end.
const holdPrompt = "hold"

// printPrompt makes a turn on the idle provider print count events and end.
func printPrompt(count int) string { return strconv.Itoa(count) }

// idle is a provider that does nothing, so that what is measured is the real worker around it.
type idle struct {
	delay   time.Duration
	prompts sync.Map

	mu sync.Mutex
	// pulsed is how many events a held turn should have printed by now.
	pulsed int
	grown  chan struct{}
}

var _ providers.ProcessRunner = (*idle)(nil)

func serveWorker(args []string) error {
	p := &idle{grown: make(chan struct{})}
	flag.DurationVar(&p.delay, "delay", 0, "how long a create takes")
	control := flag.String("control", "", "where to take pulses")
	os.Args = append(os.Args[:1], args...)
	adapter.Main("worker", func(ctx context.Context) (providers.Provider, error) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *control)
		if err == nil {
			go http.Serve(listener, p) //nolint:errcheck // It ends with the process.
		}
		return p, err
	})
	return nil
}

func (p *idle) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	count, _ := strconv.Atoi(r.FormValue("count"))
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.grown)
	p.pulsed, p.grown = p.pulsed+count, make(chan struct{})
}

func (*idle) Describe() providers.Descriptor {
	capabilities := providers.MeshCapabilities()
	return providers.Descriptor{Name: idleName, CreateGuarantee: contract.ExactlyOne, Processes: true, Capabilities: capabilities}
}

func (p *idle) Create(ctx context.Context, spec providers.Spec) (string, error) {
	if p.delay == 0 {
		return spec.Token, nil
	}
	return spec.Token, wait.Sleep(ctx, p.delay)
}

func (*idle) Lookup(_ context.Context, token string) (string, error) { return token, nil }
func (*idle) Probe(context.Context, string) error                    { return nil }
func (*idle) Destroy(context.Context, string) error                  { return nil }
func (*idle) KillProcess(context.Context, string, string) error      { return nil }

func (p *idle) StartProcess(_ context.Context, _, name string, command providers.Command) error {
	p.prompts.Store(name, command.Script)
	return nil
}

func (p *idle) ReleaseProcess(_ context.Context, _, name string) error {
	p.prompts.Delete(name)
	return nil
}

func (p *idle) ProcessOutput(ctx context.Context, _, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		prompt, _ := p.prompts.Load(name)
		printed, _ := strconv.Atoi(offset)
		printUpTo := func(count int) bool {
			for printed < count {
				printed++
				if !yield(providers.Output{Data: newEvent(printed), Offset: strconv.Itoa(printed)}, nil) {
					return false
				}
			}
			return true
		}
		if count, err := strconv.Atoi(fmt.Sprint(prompt)); err == nil {
			if printUpTo(count) {
				yield(providers.Output{Exit: &providers.Exit{}, Offset: strconv.Itoa(printed)}, nil)
			}
			return
		}
		for {
			p.mu.Lock()
			pulsed, grown := p.pulsed, p.grown
			p.mu.Unlock()
			if !printUpTo(pulsed) {
				return
			}
			select {
			case <-grown:
			case <-ctx.Done():
				yield(providers.Output{}, ctx.Err())
				return
			}
		}
	}
}
