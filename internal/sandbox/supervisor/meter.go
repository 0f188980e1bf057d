package supervisor

import (
	"sync/atomic"

	"github.com/agentmesh/agentmesh/contract"
)

// meter measures what the sandbox uses, and holds an exact sandbox to its limits. It does nothing outside Linux.
type meter struct {
	// dirs hold the files of an ordinary sandbox.
	dirs []string
	// limits is nil unless the sandbox is exact.
	limits     *contract.ExactResources
	peakMemory atomic.Int64
}

func newMeter(config settings) *meter {
	return &meter{dirs: []string{config.Workspace, config.Home, config.Temp}, limits: config.Exact}
}
