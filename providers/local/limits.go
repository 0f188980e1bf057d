package local

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// enforcementFile holds the [Enforcement] of the data directory's latest worker.
const enforcementFile = "enforcement.json"

// Enforcement says how a worker holds its sandboxes to their limits.
type Enforcement struct {
	By contract.Enforcement `json:"by"`
	// NoCgroup is the reason why it does not use cgroups.
	NoCgroup string `json:"noCgroup,omitzero"`
}

// EnforcementIn returns that of the latest worker of the provider "local" in a data directory, and reports whether it is known.
// Another process cannot work that out for itself, since it depends on how the worker was started.
func EnforcementIn(dir string) (enforcement Enforcement, known bool) {
	text, err := os.ReadFile(filepath.Join(dir, enforcementFile))
	known = err == nil && jsonx.Unmarshal(text, &enforcement) == nil
	return enforcement, known
}

// limiter gives a provider's sandboxes their limits. The zero value, which is that of the provider "host", gives none.
type limiter struct {
	policy limits.Policy
	// cgroups is nil if noCgroup says why.
	cgroups  *cgroup.Tree
	noCgroup error
}

func newLimiter(config Config, dataDir string) (limiter, error) {
	host, err := limits.ReadHost(dataDir)
	if err != nil {
		return limiter{}, fmt.Errorf("measure the machine: %w", err)
	}
	defaults := limits.Defaults{MemoryMB: config.MemoryMB, Processes: config.Processes, DiskFloorMB: config.DiskFloorMB}
	l := limiter{policy: limits.NewPolicy(host, defaults)}
	l.cgroups, l.noCgroup = cgroup.Open()
	return l, nil
}

func (l limiter) enforcement() Enforcement {
	if l.cgroups == nil {
		return Enforcement{By: contract.BySampling, NoCgroup: l.noCgroup.Error()}
	}
	return Enforcement{By: contract.ByCgroup}
}

// record logs the enforcement, and keeps it for [EnforcementIn].
func (l limiter) record(ctx context.Context, dataDir string) {
	enforcement := l.enforcement()
	zerolog.Ctx(ctx).Debug().Str("by", string(enforcement.By)).AnErr("noCgroup", l.noCgroup).Msg("sandboxes are held to their limits")
	path, text := filepath.Join(dataDir, enforcementFile), jsonx.MustMarshal(enforcement)
	if old, _ := os.ReadFile(path); !bytes.Equal(old, text) {
		_ = os.WriteFile(path, text, 0o600) // A worker must start on a full disk too.
	}
}

func (l limiter) limitsFor(spec providers.Spec) limits.Limits {
	if spec.Exact != nil {
		return l.policy.ForExact(*spec.Exact)
	}
	return l.policy.For(spec.Input.Resources)
}

// ending calls end, which ends all of a sandbox's processes, and then removes the sandbox's cgroup.
func (l limiter) ending(sandbox supervisor.Sandbox, end func() error) error {
	if l.cgroups == nil {
		return end()
	}
	name := sandbox.CgroupName()
	if err := end(); err != nil {
		return err
	}
	l.cgroups.Remove(name)
	return nil
}

func (l limiter) prune() {
	if l.cgroups != nil {
		l.cgroups.Prune()
	}
}
