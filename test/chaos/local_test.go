//go:build e2e && linux

package chaos

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// localWatch counts the sandboxes of the provider "host" from the hosts' directories.
// It can miss one that lives for less than its period.
type localWatch struct {
	mu sync.Mutex
	// environments holds the id of each directory's.
	environments map[string]string
}

func watchLocal(t *testing.T, hosts []string) *localWatch {
	w := &localWatch{environments: map[string]string{}}
	t.Cleanup(wait.Every(t.Context(), 20*time.Millisecond, func(context.Context) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, host := range hosts {
			for _, dir := range sandboxtest.Sandboxes(t, host) {
				if w.environments[dir] != "" {
					continue
				}
				label, _ := supervisor.Sandbox(dir).Label()
				if labels, _ := jsonx.Parse(label); labels.Get(providers.LabelEnvironment).Text != "" {
					w.environments[dir] = labels.Get(providers.LabelEnvironment).Text
				}
			}
		}
	}))
	return w
}

func (w *localWatch) check(f *findings) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// An id begins with the hash of its key.
	const keyLength = len("env_") + kv.HashLength
	byKey := map[string]int{}
	for _, id := range w.environments {
		byKey[id[:keyLength]]++
		if byKey[id[:keyLength]] == 2 {
			f.violate("the key of %s has had several sandboxes on host", id)
		}
	}
	f.counts["sandboxes"] += len(w.environments)
}
