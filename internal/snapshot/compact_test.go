package snapshot

import (
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestWhichPacksAreWorthEmptying(t *testing.T) {
	t.Parallel()
	const mebi = 1 << 20
	for name, each := range map[string]struct {
		origin              string
		packs               int
		size, live, changed int64
		want                int
	}{
		"mostly alive":                      {"own", 10, 4 * mebi, 3 * mebi, 0, 0},
		"mostly dead":                       {"own", 4, 4 * mebi, mebi, 0, 4},
		"too little dead to bother":         {"own", 4, 1000, 10, 0, 0},
		"more than a small change may move": {"own", 20, 4 * mebi, mebi, 0, 8},
		"as much as a large change":         {"own", 20, 4 * mebi, mebi, 15 * mebi, 15},
		"mostly dead, but borrowed":         {"other", 4, 4 * mebi, mebi, 0, 0},
		"small, and few enough":             {"own", maxSmallPacks, 1000, 1000, 0, 0},
		"small, and too many":               {"own", maxSmallPacks + 1, 1000, 1000, 0, maxSmallPacks + 1},
	} {
		m := manifest{root: root{packs: usage{}}, leaves: []leaf{{contents: usage{}}}}
		for i := range each.packs {
			pack := packName(each.origin, "attempt", i)
			m.packs[pack], m.leaves[0].contents[pack] = each.size, each.live
		}
		testkit.Equal(t, name, len(m.worthEmptying("own", each.changed)), each.want)
	}
}
