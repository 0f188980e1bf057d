package supervisor

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/providers"
)

// storedPolicy is the content of policyFile.
type storedPolicy struct {
	Version int           `json:"version"`
	Policy  egress.Policy `json:"policy"`
}

const policyVersion = 1

// proxySettings arrive on a proxy's standard input, which keeps the upstream's password off the disk and out of process lists.
type proxySettings struct {
	Stored   storedPolicy    `json:"stored"`
	Upstream egress.Upstream `json:"upstream"`
}

// serveProxy is the main function of a proxy's process. It returns when the supervisor ends.
// Its goroutines end with the process.
func serveProxy() error {
	if err := harden(); err != nil {
		return err
	}
	var config proxySettings
	if err := readJSON(os.Stdin, &config); err != nil {
		return fmt.Errorf("read the egress policy: %w", err)
	}
	if config.Stored.Version != policyVersion {
		return fmt.Errorf("the egress policy has version %d; upgrade this worker", config.Stored.Version)
	}
	routes, err := egress.LoadRoutes(os.NewFile(journalFD, "closed routes"))
	if err != nil {
		return err
	}
	control, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return err
	}
	supervisor, inside, err := openLink(os.NewFile(linkFD, "link"))
	if err != nil {
		return err
	}

	calls := egress.NewJournal(os.NewFile(callsFD, "calls"))
	ended := make(chan error, 3)
	go func() {
		ended <- egress.NewProxy(config.Stored.Policy, config.Upstream, routes, calls, supervisor.warn).Serve(inside)
	}()
	go func() {
		ended <- (&http.Server{Handler: proxyControl(routes, calls), ReadHeaderTimeout: time.Minute}).Serve(control)
	}()
	go func() {
		supervisor.readAcks()
		ended <- nil
	}()
	return <-ended
}

// proxyControl is the API for workers. Its socket has no path inside the sandbox.
func proxyControl(routes *egress.Routes, calls *egress.Journal) http.Handler {
	mux := controlMux{http.NewServeMux()}
	mux.handle("GET "+pathPing, ping)
	mux.handle("PUT "+pathMeteredRoutes+"{name}", func(_ http.ResponseWriter, r *http.Request) error {
		var route providers.Route
		if err := readJSON(r.Body, &route); err != nil {
			return err
		}
		return routes.Open(r.PathValue("name"), route)
	})
	mux.handle("DELETE "+pathRoutes+"{name}", func(_ http.ResponseWriter, r *http.Request) error {
		return routes.Close(r.PathValue("name"))
	})
	awaitCalls.serve(mux, func(ctx context.Context, after journalPlace) (contract.Empty, error) {
		calls.Await(ctx, after.Route, after.Offset)
		return contract.Empty{}, nil
	})
	answerCall.serve(mux, func(_ context.Context, answer callAnswer) (contract.Empty, error) {
		calls.Answer(answer.CallID, answer.Refusal)
		return contract.Empty{}, nil
	})
	return mux
}
