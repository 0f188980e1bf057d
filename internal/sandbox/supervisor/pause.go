package supervisor

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// pauseAnswerTimeout bounds the wait for a supervisor to say that its processes have stopped.
const pauseAnswerTimeout = 3 * time.Second

// pauses keeps a sandbox's processes stopped for as long as anybody holds a pause.
type pauses struct {
	// requests counts the pauses that workers hold. Spools do not write to the disk meanwhile.
	requests atomic.Int64

	mu    sync.Mutex
	holds int
	// stopped has the processes that a pause stopped, and not those that were stopped already.
	stopped map[int]bool
	// all says that every process was signalled, so that it is not known which were running.
	all bool
}

func (p *pauses) diskReserved() bool { return p.requests.Load() > 0 }

func (p *pauses) hold() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds++
	if p.stopped == nil {
		p.stopped = map[int]bool{}
	}
	stopDescendants(p.stopped)
}

// holdAtOnce is hold with one signal, for a supervisor that is PID 1. Its release also wakes the processes that were stopped already.
func (p *pauses) holdAtOnce() {
	_ = syscall.Kill(-1, syscall.SIGSTOP) // This comes before the lock, whose holder may be short of CPU.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds++
	p.all = true
}

func (p *pauses) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds--
	if p.holds > 0 {
		return
	}
	if p.all {
		_ = syscall.Kill(-1, syscall.SIGCONT) // It fails if none is left.
	} else {
		continueDescendants(p.stopped)
	}
	p.stopped, p.all = nil, false
}

// serve answers once the processes have stopped, and holds them until the connection closes or the limit passes.
func (p *pauses) serve(w http.ResponseWriter, r *http.Request) error {
	limit, err := time.ParseDuration(r.URL.Query().Get("limit"))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	p.requests.Add(1)
	p.hold()
	defer p.release()
	defer p.requests.Add(-1)
	if err := http.NewResponseController(w).Flush(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// Pause stops the sandbox's processes until the hold is closed, ctx ends, limit passes or this process dies.
func (c Client) Pause(ctx context.Context, limit time.Duration) (hold io.Closer, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(pauseAnswerTimeout, func() { cancel(errors.New("the supervisor did not answer in time")) })
	defer timer.Stop()
	return c.socket.open(ctx, http.MethodPost, pathPause+"?limit="+limit.String(), nil)
}
