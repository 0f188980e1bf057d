package standin

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/wire"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// APIKey is the key of every stand-in's account. It has the form that E2B's SDK demands.
const APIKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// Settle is the time that adapters are told a stand-in's look-ups may lag.
var Settle = contract.ToMillis(time.Second)

// Service is a stand-in, and the way to its adapter.
type Service struct {
	*Fleet
	// Name is the provider's, and Settings its entry in a worker's config file.
	Name, Settings string
	// Open returns a new adapter for the stand-in, which is closed when the test ends.
	Open func() providers.Provider
}

// Adapter is a provider that holds connections or a process.
type Adapter interface {
	providers.Provider
	Close()
}

// NewService joins a fleet to the adapter that reaches it. The test's changes to the config come last.
func NewService[Config any, A Adapter](
	f *Fleet, name string, open func(context.Context, Config) (A, error), config Config, changes []func(*Config),
) Service {
	f.t.Cleanup(f.removeAll) // Before the servers close, which wait for the commands that they run.
	for _, change := range changes {
		change(&config)
	}
	return Service{f, name, fmt.Sprintf(`{"type":%q,%s`, name, jsonx.MustMarshal(config)[1:]), func() providers.Provider {
		adapter, err := open(f.t.Context(), config)
		testkit.Must(f.t, err)
		f.t.Cleanup(adapter.Close)
		return adapter
	}}
}

// Serve starts a server on loopback, for as long as the test runs, and returns its URL.
func Serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	ctx, cancel := context.WithCancel(context.Background())
	server.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	server.Start()
	t.Cleanup(func() {
		cancel()
		server.Close()
	})
	return server.URL
}

// FromAdapter tells an adapter's request from that of a vendor's SDK, which is newer than the descriptions in package wire.
func FromAdapter(r *http.Request) bool { return r.UserAgent() == "agentmesh" }

// Check fails the test if an adapter's request does not fit the operation at a path.
func (f *Fleet) Check(api wire.API, r *http.Request, path string) {
	if !FromAdapter(r) {
		return
	}
	if err := api.Check(r, path); err != nil {
		f.t.Errorf("%s %s does not fit the vendor's description: %v", r.Method, r.URL, err)
	}
}

// Route returns the path of the pattern that a request matched.
func Route(r *http.Request) string {
	_, path, _ := strings.Cut(r.Pattern, " ")
	return path
}

// Read decodes a request's body and returns it. It aborts the handler if that fails.
func Read(r *http.Request, into any) []byte {
	body, err := io.ReadAll(r.Body)
	if err != nil || jsonx.Unmarshal(body, into) != nil {
		panic(http.ErrAbortHandler)
	}
	return body
}

// Object is a JSON object, for replies whose types belong to a vendor.
type Object = map[string]any

// Reply answers with JSON.
func Reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(jsonx.MustMarshal(body))
}

// HasBearer reports whether a request carries the account's key as a bearer token.
func HasBearer(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer "+APIKey }

// Each describes the sandboxes of a page.
func Each(page []*Sandbox, describe func(*Sandbox) Object) (described []Object) {
	for _, sandbox := range page {
		described = append(described, describe(sandbox))
	}
	return described
}

// Root returns the repository's directory, which has the vendors' libraries in its node_modules.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../../..")
}
