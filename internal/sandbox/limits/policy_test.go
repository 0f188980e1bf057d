package limits

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const gb = 1024 * MB

var server = Host{Cores: 4, MemoryMB: 8000, Tasks: 1 << 22, DiskBytes: 100 * gb, FreeBytes: 50 * gb}

func TestDefaultsSuitTheHost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		host     Host
		defaults Defaults
		want     Limits
	}{
		"a server": {host: server, want: Limits{MemoryMB: 6000, Processes: 4096, FloorBytes: 2 * gb}},
		"many cores and a nearly full disk": {
			host: Host{Cores: 64, MemoryMB: 8000, Tasks: 1 << 22, DiskBytes: 100 * gb, FreeBytes: gb},
			want: Limits{MemoryMB: 6000, Processes: 8192, FloorBytes: gb / 2},
		},
		"a full disk": {
			host: Host{Cores: 4, MemoryMB: 8000, Tasks: 1 << 22, DiskBytes: 100 * gb},
			want: Limits{MemoryMB: 6000, Processes: 4096, FloorBytes: gb / 4},
		},
		"a small machine": {
			host: Host{Cores: 1, MemoryMB: 400, Tasks: 3000, DiskBytes: 1000 * MB, FreeBytes: 900 * MB},
			want: Limits{MemoryMB: 300, Processes: 1500, FloorBytes: 100 * MB},
		},
		"an operator's settings": {server, Defaults{512, 100, 10}, Limits{MemoryMB: 512, Processes: 100, FloorBytes: 10 * MB}},
		"no limits":              {server, Defaults{-1, -1, -1}, Limits{}},
	} {
		testkit.Equal(t, name, NewPolicy(c.host, c.defaults).For(contract.Resources{}), c.want)
	}
}

func TestResourcesBeyondTheHostAreRefusedByName(t *testing.T) {
	t.Parallel()
	policy := NewPolicy(server, Defaults{})
	testkit.Must(t, policy.Check(contract.Resources{CPU: 4, MemoryMB: 8000, DiskMB: 102400}))
	for field, asked := range map[string]contract.Resources{"cpu": {CPU: 4.5}, "memoryMb": {MemoryMB: 8001}, "diskMb": {DiskMB: 102401}} {
		testkit.Equal(t, "the field", testkit.Refused(t, policy.Check(asked), contract.Unsupported).Field, "input.resources."+field)
	}
}

func TestLimitsAreCutDownToAHostThatHasShrunk(t *testing.T) {
	t.Parallel()
	got := NewPolicy(server, Defaults{Processes: -1, DiskFloorMB: -1}).For(contract.Resources{CPU: 16, MemoryMB: 64000, DiskMB: 10})
	testkit.Equal(t, "limits", got, Limits{CPU: 4, MemoryMB: 8000, DiskMB: 10})
}
