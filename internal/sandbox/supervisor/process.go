package supervisor

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// maxInlineScript stays below the 128 KiB that Linux allows one argument.
	maxInlineScript = 100 << 10
	// lingerTime is how long output is still read after the shell has exited,
	// when something that it left in the background keeps the pipes open.
	lingerTime = 200 * time.Millisecond
	// maxPipeBytes is the most that an unprivileged process can make a pipe hold.
	maxPipeBytes = 1 << 20

	// Each read becomes an event, with some 300 bytes of its own. Reading at once
	// keeps the two streams in order; so only after promptReads small ones is
	// output left to gather, lest a chatty command fill its log with overhead.
	smallRead   = 4 << 10
	promptReads = 16384
	gatherTime  = 20 * time.Millisecond
)

// sink receives a process's output. Its two streams call write concurrently.
type sink interface {
	write(kind byte, data []byte) error
	// hurry says that the process has exited, and that write must no longer block.
	hurry()
}

// process is a running program.
type process struct {
	children *reaper
	pid      int
	lineage  lineage
	// input is nil unless the command asked for it.
	input *input
	// done is closed once exit is final and all output is in the sink.
	done chan struct{}

	mu     sync.Mutex
	exit   providers.Exit
	signal string
}

func (s *server) startProcess(command providers.Command, output sink) (*process, error) {
	dir, err := s.directory(command.Cwd)
	if err != nil {
		return nil, err
	}
	stdin, stdinWriter, err := standardInput(command)
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	script, scriptFile, err := s.passScript(command)
	defer scriptFile.Close()

	p, shell := s.newProcess(), program{path: "/bin/sh", args: []string{"sh", "-c", "--", script}, dir: dir, env: maps.Clone(s.Env)}
	maps.Copy(shell.env, command.Env)
	if err == nil {
		if command.Input {
			p.input = newInput(stdinWriter)
		}
		err = p.launch(shell, stdin, scriptFile, output, command.Timeout.Duration())
	}
	if err != nil {
		if stdinWriter.Close(); p.input != nil {
			p.input.abandon()
		}
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox could not start the command: %v", err)
	}
	return p, nil
}

func (s *server) newProcess() *process {
	return &process{children: s.children, lineage: lineage{variable: "AGENTMESH_PROCESS=" + rand.Text()}, done: make(chan struct{})}
}

// launch starts the process, with extra as its descriptor 3 unless that is nil.
func (p *process) launch(program program, stdin, extra *os.File, output sink, timeout time.Duration) (err error) {
	stdout, stdoutWriter, stdoutErr := os.Pipe()
	defer stdoutWriter.Close()
	stderr, stderrWriter, stderrErr := os.Pipe()
	defer stderrWriter.Close()
	var exited <-chan syscall.WaitStatus
	if err = errors.Join(stdoutErr, stderrErr); err == nil {
		p.pid, exited, err = p.children.start(program, p.lineage, stdin, stdoutWriter, stderrWriter, extra)
	}
	if err != nil {
		stdout.Close()
		stderr.Close()
		return err
	}
	go p.attend(exited, stdout, stderr, output, timeout)
	return nil
}

// standardInput returns what a command reads and, if it takes input, the other end.
func standardInput(command providers.Command) (reader, writer *os.File, err error) {
	if command.Input {
		return os.Pipe()
	}
	reader, err = os.Open(os.DevNull)
	return reader, nil, err
}

// passScript returns the shell's argument, and the file to give it as
// descriptor 3 if the script is too long for an argument or may hold secrets.
func (s *server) passScript(command providers.Command) (argument string, file *os.File, err error) {
	if len(command.Script) <= maxInlineScript && !command.Input {
		return command.Script, nil, nil
	}
	if file, err = memoryFile(s.Temp); err == nil {
		// The shell reads through a descriptor of its own, which its children do not inherit.
		_, err = file.WriteAt([]byte("exec 3<&-; "+command.Script), 0)
	}
	return ". /dev/fd/3", file, err
}

// attend copies the process's output and records its exit.
func (p *process) attend(exited <-chan syscall.WaitStatus, stdout, stderr *os.File, output sink, timeout time.Duration) {
	defer close(p.done)
	var copiers sync.WaitGroup
	copiers.Go(func() { p.copy(stdout, frameStdout, output) })
	copiers.Go(func() { p.copy(stderr, frameStderr, output) })
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { p.kill(&p.exit.TimedOut) }).Stop()
	}

	status := <-exited
	if p.input != nil {
		p.input.abandon()
	}
	output.hurry()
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

func (p *process) copy(pipe *os.File, kind byte, output sink) {
	buffer := make([]byte, maxFrameData)
	deliver := func(n int) bool {
		if n <= 0 {
			return false
		}
		if output.write(kind, buffer[:n]) == nil {
			return true
		}
		p.kill(&p.exit.OutputLost)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.exit.OutputLost = true // Also if the process had already ended.
		return false
	}
	n, err := pipe.Read(buffer)
	for small := 0; deliver(n); {
		if n < smallRead {
			if small++; small > promptReads {
				time.Sleep(gatherTime)
			}
		}
		n, err = pipe.Read(buffer)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		pipe.Close()
		return
	}

	// The deadline may have passed with the shell's own output still in the pipe.
	_ = pipe.SetReadDeadline(time.Time{})
	for left := maxPipeBytes; left > 0; left -= n {
		if n = readNow(pipe, buffer); !deliver(n) {
			break
		}
	}
	go func() {
		defer pipe.Close()
		_, _ = io.Copy(io.Discard, pipe) // So that a server left in the background does not die of SIGPIPE.
	}()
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
	if p.exit == (providers.Exit{}) && p.children.kill(p.pid, p.lineage) {
		*cause = true
	}
}

// wait returns the exit once it is final.
func (p *process) wait() providers.Exit {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.exit
}
