package supervisor

import (
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// runs serves the named processes of [providers.ProcessRunner].
type runs struct {
	shells   shells
	spoolDir string
	// paused reports whether the sandbox is paused, during which spools must not write to the disk.
	paused func() bool

	mu sync.Mutex
	// byName never loses an entry, which is what makes a start safe to repeat.
	byName map[string]*run
}

// run is the state of one name. It has no process if it was killed before it
// started, and neither a process nor a spool once it is released.
type run struct {
	process *process
	spool   *spool
}

func (rs *runs) routes(mux controlMux) {
	const path = pathProcesses + "{name}"
	mux.handle("PUT "+path, rs.start)
	mux.handle("GET "+path, rs.output)
	mux.handle("DELETE "+path, rs.release)
	mux.handle("POST "+path+"/kill", rs.kill)
	mux.handle("POST "+path+"/input", rs.writeInput)
	mux.handle("DELETE "+path+"/input", rs.closeInput)
}

// get returns nil for a name that was never used.
func (rs *runs) get(name string) *run {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.byName[name]
}

// getOrCreate returns a name's run. For a name that was never used it makes one with a spool, which fill completes.
func (rs *runs) getOrCreate(name string, fill func(*run) error) (*run, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if existing := rs.byName[name]; existing != nil {
		return existing, nil
	}
	output, err := newSpool(rs.spoolDir, rs.paused)
	if err != nil {
		return nil, err
	}
	created := &run{spool: output}
	if err := fill(created); err != nil {
		output.close()
		return nil, err
	}
	rs.byName[name] = created
	return created, nil
}

func (rs *runs) start(_ http.ResponseWriter, r *http.Request) error {
	command, err := rs.shells.readCommand(r)
	if err != nil {
		return err
	}
	_, err = rs.getOrCreate(r.PathValue("name"), func(run *run) error {
		p, err := rs.shells.start(command, run.spool)
		if err != nil {
			return err
		}
		run.process = p
		go func() { run.spool.finish(p.wait()) }()
		return nil
	})
	return err
}

func (rs *runs) kill(_ http.ResponseWriter, r *http.Request) error {
	run, err := rs.getOrCreate(r.PathValue("name"), func(run *run) error {
		run.spool.finish(providers.Exit{Killed: true})
		return nil
	})
	if err != nil {
		return err
	}
	if run.process != nil {
		run.process.kill(&run.process.exit.Killed)
	}
	return nil
}

// withInput calls use with a process's input, unless the process never ran or was released.
func (rs *runs) withInput(name string, use func(*input) error) error {
	run := rs.get(name)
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

func (rs *runs) writeInput(w http.ResponseWriter, r *http.Request) error {
	// Read all of the body first, so that a broken request queues nothing.
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, providers.MaxInputBytes))
	if err != nil {
		return err
	}
	if run := rs.get(r.PathValue("name")); run != nil && run.spool != nil {
		run.spool.repeatWarnings() // The input may begin another turn of a warm agent, which has seen none of them.
	}
	return rs.withInput(r.PathValue("name"), func(in *input) error { return in.write(r.URL.Query().Get("key"), data) })
}

func (rs *runs) closeInput(_ http.ResponseWriter, r *http.Request) error {
	return rs.withInput(r.PathValue("name"), func(in *input) error {
		in.close()
		return nil
	})
}

func (rs *runs) output(w http.ResponseWriter, r *http.Request) error {
	offset, err := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	if err != nil {
		return err
	}
	run := rs.get(r.PathValue("name"))
	if run == nil || run.spool == nil {
		return providers.ErrNoProcess
	}
	flush := func() { _ = http.NewResponseController(w).Flush() } // The next write reports a failure.
	flush()
	return run.spool.send(r.Context(), w, flush, offset)
}

func (rs *runs) release(_ http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("name")
	rs.mu.Lock()
	released := rs.byName[name]
	rs.byName[name] = &run{}
	rs.mu.Unlock()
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

// warnAll adds a proxy's warning to the output of every running process, since a connection does not say which made it.
func (rs *runs) warnAll(warning []byte) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, run := range rs.byName {
		if run.spool != nil {
			run.spool.warn(warning)
		}
	}
}
