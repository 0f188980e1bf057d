package standin

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os/exec"
	"sync"
	"testing"
	"time"
)

// Run is a turn of a stand-in's own agent, which runs its prompt as a shell script. It keeps the frames of its stream for replay.
type Run struct {
	// Request is the body that started it.
	Request []byte
	Cancel  context.CancelFunc
	ctx     context.Context

	mu      sync.Mutex
	frames  []string
	status  string
	changed chan struct{}
}

// Script is how a vendor frames a run.
type Script struct {
	// Line is called with each line of the command's output.
	Line func(run *Run, line string)
	// End is called last, and must call [Run.End].
	End func(run *Run, exitCode int, cancelled bool)
}

// Runs starts the runs of a stand-in's own agent, and serves their streams.
type Runs struct {
	t testing.TB
	// cuts reports whether a stream must break in the frame with the given number.
	cuts func(frame int) bool

	mu       sync.Mutex
	launched []*Run
	running  sync.WaitGroup
}

// New returns a run that begins with the given frames and has no command yet. It is cancelled when the test ends.
func (rs *Runs) New(request []byte, frames ...string) *Run {
	ctx, cancel := context.WithCancel(rs.t.Context())
	return &Run{Request: request, Cancel: cancel, ctx: ctx, frames: frames, changed: make(chan struct{})}
}

// Context ends when the run is cancelled, or its command has ended.
func (r *Run) Context() context.Context { return r.ctx }

// Launch starts a run's command.
func (rs *Runs) Launch(run *Run, sandbox *Sandbox, cmd *exec.Cmd, script Script) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.launched = append(rs.launched, run)
	output, sink := io.Pipe()
	cmd.Stdout = sink
	var code int
	rs.running.Go(func() {
		defer sink.Close()
		var err error
		if code, err = sandbox.Run(run.ctx, cmd); err != nil {
			code = -1
		}
	})
	rs.running.Go(func() {
		defer run.Cancel()
		for lines, err := bufio.NewReader(output), error(nil); err == nil; {
			var line string
			line, err = lines.ReadString('\n')
			if line != "" {
				script.Line(run, line)
			}
		}
		script.End(run, code, run.ctx.Err() != nil)
	})
}

// Launched returns every run whose command was started.
func (rs *Runs) Launched() []*Run {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.launched[:len(rs.launched):len(rs.launched)]
}

func (r *Run) change(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status == "" {
		change()
		close(r.changed)
		r.changed = make(chan struct{})
	}
}

// Add appends a frame, which is made from its number. They count from 1.
func (r *Run) Add(frame func(number int) string) {
	r.change(func() { r.frames = append(r.frames, frame(len(r.frames)+1)) })
}

// End gives the run its status. Nothing changes it after that.
func (r *Run) End(status string) { r.change(func() { r.status = status }) }

// State returns the frames so far, the status if the run has ended, and a channel that is closed at the next change.
func (r *Run) State() (frames []string, status string, changed <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.frames, r.status, r.changed
}

// Stream sends a run's frames after the first few, until it ends. It aborts the handler if the client leaves, or a trap says so.
func (rs *Runs) Stream(w http.ResponseWriter, r *http.Request, run *Run, skip int) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, ": connected\n\n")
	for flusher := http.NewResponseController(w); ; {
		frames, status, changed := run.State()
		for ; skip < len(frames); skip++ {
			if r.Method == http.MethodGet && rs.cuts(skip+1) {
				_, _ = io.WriteString(w, frames[skip][:len(frames[skip])/2])
				_ = flusher.Flush()
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(w, frames[skip])
		}
		if status != "" {
			return
		}
		_ = flusher.Flush()
		select {
		case <-changed:
		case <-time.After(time.Second): // The vendors keep a silent stream open in this way.
			_, _ = io.WriteString(w, ": keepalive\n\n")
		case <-r.Context().Done():
			panic(http.ErrAbortHandler)
		}
	}
}
