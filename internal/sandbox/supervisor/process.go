package supervisor

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// lingerTime is how long output is still read after the shell has exited,
	// when something that it left in the background keeps the pipes open.
	lingerTime = 200 * time.Millisecond
	// maxPipeBytes is the most that an unprivileged process can make a pipe hold.
	maxPipeBytes = 1 << 20

	// Each read becomes an event, which adds some 300 bytes to the log. Output is read without delay, since that keeps
	// the two streams in order. After promptReads reads of less than smallRead bytes, each further small read is
	// followed by a pause of gatherTime, so that a chatty command does not fill its log with that overhead.
	smallRead   = 4 << 10
	promptReads = 16384
	gatherTime  = 20 * time.Millisecond
)

// sink receives a process's output. Its two streams call write concurrently.
type sink interface {
	write(kind byte, data []byte) error
	// stopBlocking says that the process has exited, and that write must no longer block.
	stopBlocking()
	// warn passes on a contract.Warning as JSON, if the sink has a place for one. It does not block.
	warn(warning []byte)
}

// process is a running program.
type process struct {
	guard  *guard
	pid    int
	marker marker
	// resilient says that it goes on when one of its descendants is killed for memory, as a terminal's shell does.
	resilient bool
	// tell is given each breach in the sandbox while the process runs, and whether the process is being ended for it.
	tell func(breach providers.Breach, ended bool)
	// input is nil unless the command asked for it.
	input *input
	// done is closed once exit is final and all output is in the sink.
	done chan struct{}

	mu     sync.Mutex
	exit   providers.Exit
	signal string
}

func newProcess(g *guard, mark marker) *process {
	return &process{guard: g, marker: mark, done: make(chan struct{})}
}

// launch starts the process, with extra as its descriptor 3 unless that is nil.
func (p *process) launch(program program, stdin, extra *os.File, output sink, timeout time.Duration) error {
	stdout, stdoutWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutWriter.Close()
	stderr, stderrWriter, err := os.Pipe()
	if err != nil {
		stdout.Close()
		return err
	}
	defer stderrWriter.Close()
	p.tell = func(breach providers.Breach, ended bool) {
		if !ended {
			output.warn(jsonx.MustMarshal(contract.Warning{Code: string(breach.Reason), Message: killNotice(breach)}))
		}
	}
	exited, err := p.guard.start(p, program, stdin, stdoutWriter, stderrWriter, extra)
	if err != nil {
		stdout.Close()
		stderr.Close()
		return err
	}
	go p.watch(exited, stdout, stderr, output, timeout)
	return nil
}

// watch copies the process's output and records its exit.
func (p *process) watch(exited <-chan syscall.WaitStatus, stdout, stderr *os.File, output sink, timeout time.Duration) {
	defer close(p.done)
	var copiers sync.WaitGroup
	copiers.Go(func() { p.copy(stdout, frameStdout, output) })
	copiers.Go(func() { p.copy(stderr, frameStderr, output) })
	if timeout > 0 {
		timer := time.AfterFunc(timeout, func() { p.kill(&p.exit.TimedOut) })
		defer timer.Stop()
	}

	status := <-exited
	if p.input != nil {
		p.input.abandon()
	}
	output.stopBlocking()
	p.guard.finish(p)
	_ = stdout.SetReadDeadline(time.Now().Add(lingerTime)) // It fails if the pipe has reached its end.
	_ = stderr.SetReadDeadline(time.Now().Add(lingerTime))
	copiers.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.exit.Code, p.signal = decodeStatus(status)
}

// decodeStatus returns an exit code as a shell gives it, and the name of the fatal signal if there was one.
func decodeStatus(status syscall.WaitStatus) (code int, signal string) {
	if status.Signaled() {
		return 128 + int(status.Signal()), cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
	}
	return status.ExitStatus(), ""
}

// copy moves one stream into the sink, until the stream ends or its read deadline passes.
func (p *process) copy(pipe *os.File, kind byte, output sink) {
	buffer := make([]byte, maxFrameData)
	smallReads := 0
	for {
		n, err := pipe.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.copyRest(pipe, kind, output, buffer)
			return
		}
		if n == 0 || !p.deliver(output, kind, buffer[:n]) {
			pipe.Close()
			return
		}
		if n < smallRead {
			smallReads++
			if smallReads > promptReads {
				time.Sleep(gatherTime)
			}
		}
	}
}

// copyRest handles a pipe that a background process keeps open after the shell has exited.
// It delivers what the pipe still holds, which may be the shell's own output, and discards all that comes later.
func (p *process) copyRest(pipe *os.File, kind byte, output sink, buffer []byte) {
	_ = pipe.SetReadDeadline(time.Time{})
	for left := maxPipeBytes; left > 0; {
		n := readNow(pipe, buffer)
		if n <= 0 || !p.deliver(output, kind, buffer[:n]) {
			break
		}
		left -= n
	}
	go func() {
		defer pipe.Close()
		_, _ = io.Copy(io.Discard, pipe) // Keep reading, so that a server in the background does not die of SIGPIPE.
	}()
}

// deliver writes to the sink, and reports whether that worked. If not, it kills the process and marks its output as lost.
func (p *process) deliver(output sink, kind byte, data []byte) bool {
	if output.write(kind, data) == nil {
		return true
	}
	p.kill(&p.exit.OutputLost)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.exit.OutputLost = true // The kill does not set it if the process had already ended.
	return false
}

// readNow reads what a pipe holds, without waiting for more.
func readNow(pipe *os.File, buffer []byte) (n int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			n, _ = syscall.Read(int(fd), buffer)
			return true
		})
	}
	return n
}

// kill ends the process, and sets the given flag of its exit if it was still running.
func (p *process) kill(cause *bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exit == (providers.Exit{}) && p.guard.children.kill(p.pid, p.marker) {
		*cause = true
	}
}

// learnOf tells the process of a breach. If it is being ended for that, the breach becomes the cause of its exit, unless it has one.
func (p *process) learnOf(breach providers.Breach, ended bool) {
	p.mu.Lock()
	if ended && p.exit == (providers.Exit{}) {
		p.exit.Breach = breach
	}
	p.mu.Unlock()
	p.tell(breach, ended)
}

func killNotice(breach providers.Breach) string {
	return "a process was killed because " + breach.Message
}

// wait returns the exit once it is final.
func (p *process) wait() providers.Exit {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.exit
}
