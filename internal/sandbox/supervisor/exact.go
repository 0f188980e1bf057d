package supervisor

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// exact serves [providers.ExactRunner]. An exact sandbox runs these processes, and no shell commands.
type exact struct {
	guard *guard
	temp  string

	mu        sync.Mutex
	processes []*spawned
	// claims maps operation ids to their processes. It has nil for one that was killed before it was spawned.
	claims map[string]*spawned
}

// spawned is one process of an exact sandbox. It is the sink of its own output, which it keeps in a file for each stream.
type spawned struct {
	watched
	process  *process
	identity contract.Identity
	timeout  contract.Millis
	files    map[byte]*os.File
	sizes    map[byte]int64
	status   contract.Process
}

func (e *exact) routes(mux controlMux) {
	Spawn.serve(mux, e.spawn)
	Spawned.serve(mux, e.list)
	SpawnedStatus.serve(mux, e.status)
	SpawnedOutput.serve(mux, e.output)
	KillSpawned.serve(mux, e.kill)
}

func (e *exact) spawn(ctx context.Context, request contract.SpawnRequest) (contract.Process, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	identity := request.Identity()
	first, claimed := e.claims[request.OperationID]
	switch {
	case claimed && first == nil:
		return contract.Process{}, contract.Errorf(contract.Gone,
			"this operationId was killed before its spawn came; use a new one").WithField("operationId")
	case claimed:
		if differing := first.identity.Differing(identity); len(differing) > 0 {
			return contract.Process{}, contract.Conflict("operationId", differing).WithField("operationId")
		}
		return first.await(ctx, 0), nil
	case len(e.processes) >= contract.MaxProcesses:
		return contract.Process{}, errTooManyProcesses()
	}
	s := &spawned{identity: identity, timeout: request.Timeout, files: map[byte]*os.File{}, sizes: map[byte]int64{}}
	if err := e.start(s, request); err != nil {
		for _, file := range s.files {
			file.Close()
		}
		return contract.Process{}, err
	}
	s.status = contract.Process{PID: s.process.pid, Running: true, ExitCode: -1}
	e.processes = append(e.processes, s)
	if request.OperationID != "" {
		e.claims[request.OperationID] = s
	}
	status := s.status
	go s.record()
	return status, nil
}

func errTooManyProcesses() error {
	return contract.Errorf(contract.FailedPrecondition,
		"the environment has had its limit of %d spawns; create another", contract.MaxProcesses)
}

func (e *exact) start(s *spawned, request contract.SpawnRequest) error {
	if info, err := os.Stat(request.Cwd); err != nil || !info.IsDir() {
		return contract.Errorf(contract.InvalidArgument, "cwd is not a directory in the environment").WithField("cwd")
	}
	stdin, err := memoryFile(e.temp)
	if err != nil {
		return err
	}
	defer stdin.Close()
	if _, err := stdin.WriteAt([]byte(request.Stdin), 0); err != nil {
		return fileError(err)
	}
	for _, kind := range []byte{frameStdout, frameStderr} {
		file, err := anonymousFile(e.temp)
		if err != nil {
			return fileError(err)
		}
		s.files[kind] = file
	}
	s.process = newProcess(e.guard, marker{lockLimit: firstLockLimit + uint64(len(e.processes))})
	s.process.resilient = true
	program := program{
		path: findExecutable(request),
		args: append([]string{request.Executable}, request.Args...),
		dir:  request.Cwd,
		env:  request.Env,
	}
	if err := s.process.launch(program, stdin, nil, s, request.Timeout.Duration()); err != nil {
		return contract.Errorf(contract.InvalidArgument, "the executable could not be started: %v", err).WithField("executable")
	}
	return nil
}

// findExecutable searches the PATH of the request, not the supervisor's. It returns "" if nothing is found.
func findExecutable(request contract.SpawnRequest) string {
	if strings.Contains(request.Executable, "/") {
		return request.Executable
	}
	for _, dir := range filepath.SplitList(request.Env["PATH"]) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(request.Cwd, dir)
		}
		if found, err := exec.LookPath(filepath.Join(dir, request.Executable)); err == nil {
			return found
		}
	}
	return ""
}

func (s *spawned) write(kind byte, data []byte) error {
	s.Lock()
	defer s.Unlock()
	defer s.notify()
	n, err := s.files[kind].WriteAt(data, s.sizes[kind])
	s.sizes[kind] += int64(n)
	return err
}

func (*spawned) stopBlocking() {}

func (*spawned) warn([]byte) {}

// record waits for the process to end, and stores how it did.
func (s *spawned) record() {
	exit := s.process.wait()
	s.Lock()
	defer s.Unlock()
	defer s.notify()
	end := contract.Termination{Kind: contract.TerminatedByExit, ExitCode: &exit.Code}
	signal := s.process.signal
	switch {
	case exit.TimedOut:
		end = contract.Termination{Kind: contract.TerminatedByTimeout, Timeout: s.timeout}
	case exit.Killed:
		end = contract.Termination{Kind: contract.TerminatedByCancel}
	case exit.OutputLost: // Report a failure even after a clean exit, since the output is incomplete.
		end = contract.Termination{Kind: contract.TerminatedBySignal, Signal: "SIGXFSZ"}
	case signal != "":
		end = contract.Termination{Kind: contract.TerminatedBySignal, Signal: signal}
	}
	s.status = contract.Process{PID: s.status.PID, ExitCode: exit.Code, ExitSignal: cmp.Or(end.Signal, signal), Termination: &end}
}

// await returns the process's status once it has ended, or when the timeout passes.
func (s *spawned) await(ctx context.Context, timeout time.Duration) contract.Process {
	s.Lock()
	defer s.Unlock()
	s.watched.await(ctx, timeout, func() bool { return !s.status.Running })
	return s.status
}

// find returns the latest process with a pid, since the kernel may have used the pid twice.
func (e *exact) find(pid int) (*spawned, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range slices.Backward(e.processes) {
		if s.process.pid == pid {
			return s, nil
		}
	}
	return nil, contract.Errorf(contract.NotFound, "no process was spawned with this pid; see process.list").WithField("pid")
}

func (e *exact) list(ctx context.Context, _ contract.EnvironmentRequest) (reply contract.ListProcessesReply, _ error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range e.processes {
		reply.Processes = append(reply.Processes, s.await(ctx, 0))
	}
	return reply, nil
}

func (e *exact) status(ctx context.Context, request contract.GetProcessRequest) (contract.Process, error) {
	s, err := e.find(request.PID)
	if err != nil {
		return contract.Process{}, err
	}
	return s.await(ctx, request.Wait.Duration()), nil
}

func (e *exact) output(ctx context.Context, request contract.OutputRequest) (reply contract.OutputReply, _ error) {
	s, err := e.find(request.PID)
	if err != nil {
		return reply, err
	}
	kind := frameStdout
	if request.Stream == contract.Stderr {
		kind = frameStderr
	}
	s.Lock()
	defer s.Unlock()
	if request.Offset > s.sizes[kind] {
		return reply, contract.Errorf(contract.CursorInvalid, "offset is past the end of the output").WithField("offset")
	}
	const pageBytes = 128 << 10 // As JSON, a byte may take six.
	s.watched.await(ctx, request.Wait.Duration(), func() bool {
		data := make([]byte, min(pageBytes, s.sizes[kind]-request.Offset))
		_, err = s.files[kind].ReadAt(data, request.Offset)
		reply.Done = !s.status.Running && request.Offset+int64(len(data)) == s.sizes[kind]
		if !reply.Done {
			data = data[:wholeCharacters(data)]
		}
		reply.Data, reply.Offset = contract.Text(data), request.Offset+int64(len(data))
		return len(data) > 0 || reply.Done
	})
	return reply, err
}

func (e *exact) kill(_ context.Context, request contract.KillRequest) (_ contract.Empty, err error) {
	var s *spawned
	if request.PID != 0 {
		s, err = e.find(request.PID)
	} else {
		s, err = e.claimForKill(request.OperationID)
	}
	if s != nil {
		s.process.kill(&s.process.exit.Killed)
		e.guard.children.killOrphans(s.process.marker)
	}
	return contract.Empty{}, err
}

// claimForKill returns an operation id's process. If there is none, it returns nil and records that none may ever be spawned.
func (e *exact) claimForKill(operationID string) (*spawned, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s, claimed := e.claims[operationID]
	if !claimed && len(e.claims) >= 2*contract.MaxProcesses {
		return nil, errTooManyProcesses()
	}
	e.claims[operationID] = s
	return s, nil
}
