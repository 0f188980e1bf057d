//go:build integration

package mesh

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAnyCursorGivesExactlyTheRestOnAnyTransport(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	// The uneven pauses spread the events over messages of many sizes.
	run := m.Start(t, m.NewEnvironment(t), prompt("for n in $(seq 60); do echo $n; echo $n >&2; sleep 0.00$((n % 10)); done; seq 30000"))
	log, _ := m.Finish(t, run)
	readers := m.Readers()
	names := slices.Sorted(maps.Keys(readers))
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		got := slices.Clone(log[:random.IntN(len(log))])
		for len(got) < len(log) {
			enough := len(got) + 1 + random.IntN(len(log))
			got.Read(t, readers[names[random.IntN(len(names))]], run, func(tr meshtest.Transcript) bool { return len(tr) >= enough })
		}
		testkit.Equal(t, fmt.Sprint("the transcript with seed ", seed), got, log)
	}
}
