//go:build !linux

package supervisor

import (
	"context"
	"io"
	"os"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// guard only starts commands, since a sandbox has no limits outside Linux.
type guard struct{ children *reaper }

func newGuard(_ settings, children *reaper, _ *pauses) (*guard, error) { return &guard{children}, nil }

func (g *guard) start(p *process, program program, files ...*os.File) (exited <-chan syscall.WaitStatus, err error) {
	p.pid, exited, err = g.children.start(program, p.marker, files...)
	return exited, err
}

func (*guard) finish(*process) {}

func (*guard) run(context.Context) {}

func (*guard) limitUpload(_ context.Context, content io.Reader) io.Reader { return content }

func (*guard) measure(context.Context, contract.Empty) (providers.Measurement, error) {
	return providers.Measurement{}, nil
}
