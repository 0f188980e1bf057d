package supervisor

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// server is the control API.
type server struct {
	settings
	children *reaper
	stop     func()
	// proxyListener is handed to each proxy, and never accepted from here.
	proxyListener *net.TCPListener

	mu sync.Mutex
	// runs never loses a name: that is what makes starting one safe to repeat.
	runs map[string]*run

	restoring  restoring
	pauses     pauses
	peakMemory atomic.Int64
}

// run is what became of a name. It has no process if it was killed before it
// started, and neither that nor a spool once it is released.
type run struct {
	process *process
	spool   *spool
}

// controlMux serves handlers whose errors [Sandbox.request] turns back into errors.
type controlMux struct{ *http.ServeMux }

func (m controlMux) handle(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
	m.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		err := handler(w, r)
		if refusal, ok := errors.AsType[*contract.Error](err); ok {
			w.WriteHeader(http.StatusUnprocessableEntity)
			_, _ = w.Write(jsonx.MustMarshal(refusal))
		} else if errors.Is(err, providers.ErrNoProcess) {
			w.WriteHeader(http.StatusGone)
		} else if err != nil {
			panic(http.ErrAbortHandler) // The client sees a broken reply, and so an open outcome.
		}
	})
}

func (s *server) routes() http.Handler {
	mux := controlMux{http.NewServeMux()}
	mux.handle("GET "+pathPing, func(http.ResponseWriter, *http.Request) error { return nil })
	mux.handle("POST "+pathShutdown, func(http.ResponseWriter, *http.Request) error { s.stop(); return nil })
	mux.handle("GET "+pathTransfer, s.download)
	mux.handle("PUT "+pathTransfer, draining(s.upload))
	Measure.serve(mux, s.measure)
	if s.proxyListener != nil {
		mux.handle("GET "+pathLink, s.serveLink)
	}
	if s.Exact != nil {
		(&exact{server: s, claims: map[string]*spawned{}}).routes(mux)
		return mux
	}
	(&terminals{server: s}).routes(mux)
	mux.handle("GET "+pathArchive, s.archive)
	mux.handle("PUT "+pathArchive, draining(s.restore))
	mux.handle("POST "+pathPause, s.pause)
	mux.handle("POST "+pathExec, s.exec)
	mux.handle("GET "+pathFile, s.readFile)
	mux.handle("PUT "+pathFile, s.writeFile)
	mux.handle("PUT "+pathProcesses+"{name}", s.start)
	mux.handle("GET "+pathProcesses+"{name}", s.output)
	mux.handle("POST "+pathProcesses+"{name}/kill", s.kill)
	mux.handle("DELETE "+pathProcesses+"{name}", s.release)
	mux.handle("POST "+pathProcesses+"{name}/input", s.writeInput)
	mux.handle("DELETE "+pathProcesses+"{name}/input", s.closeInput)
	return mux
}

func readCommand(r *http.Request) (command providers.Command, err error) {
	err = readJSON(r.Body, &command)
	return command, err
}

// exec lets its command run to the end even if the worker goes away.
func (s *server) exec(w http.ResponseWriter, r *http.Request) error {
	command, err := readCommand(r)
	if err != nil {
		return err
	}
	command.Input = false // It has no name by which to write to it.
	var output capture
	p, err := s.startProcess(command, &output)
	if err != nil {
		return err
	}
	exit := p.wait()
	reply := contract.ExecReply{ExitCode: exit.Code, TimedOut: exit.TimedOut, Stdout: contract.Text(output.stdout), Stderr: contract.Text(output.stderr)}
	_, err = w.Write(jsonx.MustMarshal(reply.Fit()))
	return err
}

// firstUse gives a name that was never used a spool, and fills in its run.
func (s *server) firstUse(name string, fill func(*run) error) (*run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if existing := s.runs[name]; existing != nil {
		return existing, nil
	}
	output, err := newSpool(s.Temp, s.pauses.active.Load)
	if err != nil {
		return nil, err
	}
	created := &run{spool: output}
	if err := fill(created); err != nil {
		output.close()
		return nil, err
	}
	s.runs[name] = created
	return created, nil
}

func (s *server) start(_ http.ResponseWriter, r *http.Request) error {
	command, err := readCommand(r)
	if err != nil {
		return err
	}
	_, err = s.firstUse(r.PathValue("name"), func(run *run) (err error) {
		if run.process, err = s.startProcess(command, run.spool); err == nil {
			go func() { run.spool.finish(run.process.wait()) }()
		}
		return err
	})
	return err
}

func (s *server) kill(_ http.ResponseWriter, r *http.Request) error {
	run, err := s.firstUse(r.PathValue("name"), func(run *run) error {
		run.spool.finish(providers.Exit{Killed: true})
		return nil
	})
	if err == nil && run.process != nil {
		run.process.kill(&run.process.exit.Killed)
	}
	return err
}

// withInput calls use with the input of the request's process, unless that never ran or was released.
func (s *server) withInput(r *http.Request, use func(*input) error) error {
	s.mu.Lock()
	run := s.runs[r.PathValue("name")]
	s.mu.Unlock()
	switch {
	case run == nil:
		return providers.ErrNoProcess
	case run.process == nil:
		return nil
	case run.process.input == nil:
		return contract.Errorf(contract.FailedPrecondition, "the process takes no input; start it with Command.Input")
	}
	return use(run.process.input)
}

func (s *server) writeInput(w http.ResponseWriter, r *http.Request) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, providers.MaxInputBytes)) // A broken request queues nothing.
	if err != nil {
		return err
	}
	return s.withInput(r, func(in *input) error { return in.write(r.URL.Query().Get("key"), data) })
}

func (s *server) closeInput(_ http.ResponseWriter, r *http.Request) error {
	return s.withInput(r, func(in *input) error { in.close(); return nil })
}

func (s *server) output(w http.ResponseWriter, r *http.Request) error {
	offset, err := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	if err != nil {
		return err
	}
	s.mu.Lock()
	run := s.runs[r.PathValue("name")]
	s.mu.Unlock()
	if run == nil || run.spool == nil {
		return providers.ErrNoProcess
	}
	flush := func() { _ = http.NewResponseController(w).Flush() } // The next write reports a failure.
	flush()
	return run.spool.send(r.Context(), w, flush, offset)
}

func (s *server) release(_ http.ResponseWriter, r *http.Request) error {
	s.mu.Lock()
	released := s.runs[r.PathValue("name")]
	s.runs[r.PathValue("name")] = &run{}
	s.mu.Unlock()
	if released == nil || released.spool == nil {
		return nil
	}
	if p := released.process; p != nil {
		p.kill(&p.exit.Killed)
		p.wait()
	}
	released.spool.close()
	return nil
}
