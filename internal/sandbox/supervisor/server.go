package supervisor

import (
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// server holds what the handlers of the control API are built from.
type server struct {
	config   settings
	children *reaper
	pauses   *pauses
	guard    *guard
	stop     func()
	// proxyListener is nil in a sandbox that has no proxy.
	proxyListener *net.TCPListener
}

func newServer(config settings, stop func()) (_ *server, err error) {
	s := &server{config: config, children: newReaper(), pauses: new(pauses), stop: stop}
	s.guard, err = newGuard(config, s.children, s.pauses)
	return s, err
}

// routes returns the control API. An exact sandbox offers only spawns, transfers and measurements.
func (s *server) routes() http.Handler {
	files := workspace{dir: s.config.Workspace, exact: s.config.Exact, guard: s.guard}
	shells := shells{workspace: files, env: s.config.Env, temp: s.config.Temp, guard: s.guard, generation: s.config.Generation}
	runs := &runs{shells: shells, spoolDir: s.config.Temp, paused: s.pauses.diskReserved, byName: map[string]*run{}}

	mux := controlMux{http.NewServeMux()}
	mux.handle("GET "+pathPing, ping)
	mux.handle("POST "+pathShutdown, s.shutdown)
	mux.handle("GET "+pathTransfer, files.download)
	mux.handle("PUT "+pathTransfer, draining(files.upload))
	Measure.serve(mux, s.guard.measure)
	if s.proxyListener != nil {
		mux.handle("GET "+pathLink, linkServer{listener: s.proxyListener, warn: runs.warnAll}.serve)
	}
	if s.config.Exact {
		spawns := &exact{guard: s.guard, temp: s.config.Temp, claims: map[string]*spawned{}}
		spawns.routes(mux)
		return mux
	}

	checkpoints := &checkpoints{workspace: s.config.Workspace, home: s.config.Home, homeFiles: s.config.HomeFiles}
	terminals := &terminals{shells: shells}
	terminals.routes(mux)
	runs.routes(mux)
	ports := ports{proxy: s.config.Proxy, generation: s.config.Generation, children: s.children}
	ListeningPorts.serve(mux, ports.list)
	mux.handle("GET "+pathDial, ports.dial)
	mux.handle("PUT "+pathArchive, draining(checkpoints.restore))
	mux.handle("POST "+pathPause, s.pauses.serve)
	mux.handle("POST "+pathExec, shells.exec)
	mux.handle("GET "+pathFile, files.readFile)
	mux.handle("PUT "+pathFile, files.writeFile)
	return mux
}

func (s *server) shutdown(http.ResponseWriter, *http.Request) error {
	s.stop()
	return nil
}

func ping(http.ResponseWriter, *http.Request) error { return nil }

// handler serves one request of a control API.
type handler func(http.ResponseWriter, *http.Request) error

// controlMux encodes its handlers' errors as replies, which [socket.send] decodes again.
type controlMux struct{ *http.ServeMux }

func (m controlMux) handle(pattern string, serve handler) {
	m.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		err := serve(w, r)
		refusal, refused := errors.AsType[*contract.Error](err)
		switch {
		case refused:
			w.WriteHeader(http.StatusUnprocessableEntity)
			_, _ = w.Write(jsonx.MustMarshal(refusal))
		case errors.Is(err, providers.ErrNoProcess):
			w.WriteHeader(http.StatusGone)
		case errors.Is(err, providers.ErrNotFound):
			w.WriteHeader(http.StatusConflict)
		case errors.Is(err, providers.ErrNotListening):
			w.WriteHeader(http.StatusBadGateway)
		case err != nil:
			panic(http.ErrAbortHandler) // The client sees a broken reply, which tells it that the outcome is unknown.
		}
	})
}

// draining reads the rest of a request that is refused, or its sender would see a broken pipe instead of the refusal.
func draining(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := serve(w, r)
		_, _ = io.Copy(io.Discard, r.Body)
		return err
	}
}

func readJSON(r io.Reader, into any) error {
	text, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return jsonx.Unmarshal(text, into)
}
