package program

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestOnlyASmallHeapMayGrowByMore(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 400, 4: 400, 16: 100, 64: 31, 1024: 25} {
		testkit.Equal(t, fmt.Sprint("the percentage at ", liveMiB, " MiB"), gcPercent(25, liveMiB<<20), want)
	}
}
