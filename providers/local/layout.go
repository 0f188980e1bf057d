package local

import (
	"path/filepath"
	"strings"

	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
)

// layout finds a provider's sandboxes by their ids.
type layout struct {
	// dir holds the sandboxes of both providers.
	dir supervisor.Dir
	// provider is the provider's name, with which the directory of each of its sandboxes begins.
	provider string
}

func (l layout) sandbox(id string) supervisor.Sandbox {
	// Slashes are replaced, so that no id can lead out of the directory.
	return supervisor.Sandbox(filepath.Join(string(l.dir), l.provider+"-"+strings.ReplaceAll(id, "/", "_")))
}

func (l layout) client(id string) supervisor.Client { return l.sandbox(id).Client() }

// idOf returns a sandbox's id, and reports whether it is this provider's.
func (l layout) idOf(sandbox supervisor.Sandbox) (id string, ours bool) {
	return strings.CutPrefix(filepath.Base(string(sandbox)), l.provider+"-")
}

// proxies finds the egress proxies of a provider's sandboxes.
type proxies struct {
	sandboxes layout
	upstream  egress.Upstream
}

func (p proxies) of(id string) supervisor.Proxy {
	return supervisor.Proxy{Sandbox: p.sandboxes.sandbox(id), Upstream: p.upstream}
}
