package model

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The oracle keeps a whole copy of what was in effect at each moment. The clock jumps at each wake, as between machines.
func TestALineageKnowsWhatIsInEffect(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		now := Moment{1, time.Unix(1000, 0)}
		var lineage Lineage
		var moments, inEffect []Moment
		inEffectAt := map[Moment][]Moment{}
		for range 40 {
			now.At = now.At.Add(time.Millisecond)
			inEffectAt[now] = slices.Clone(inEffect)
			switch moments = append(moments, now); random.IntN(5) {
			case 0:
				to := moments[random.IntN(len(moments))]
				lineage, inEffect = append(lineage, Rewind{From: now, To: to}), slices.Clone(inEffectAt[to])
				moments = moments[:len(moments)-1]
				now = Moment{now.Generation + 1 + random.IntN(3), now.At.Add(time.Duration(random.IntN(4000)-2000) * time.Millisecond)}
			case 1:
				inEffect = append(inEffect, now)
				now.Generation++ // A stop and a wake, which undo nothing.
			default:
				inEffect = append(inEffect, now)
			}
		}
		for _, m := range moments {
			if lineage.Holds(m) != slices.Contains(inEffect, m) {
				t.Fatalf("seed %d: Holds(%v) is %v", seed, m, lineage.Holds(m))
			}
			for _, then := range moments {
				if lineage.HeldAt(then, m) != slices.Contains(inEffectAt[then], m) {
					t.Fatalf("seed %d: HeldAt(%v, %v) is %v", seed, then, m, lineage.HeldAt(then, m))
				}
			}
		}
	}
}

func TestASnapshotStandsForAMoment(t *testing.T) {
	t.Parallel()
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	lineage := Lineage{{From: Moment{3, at(30)}, To: Moment{1, at(10)}, Undo: "undo"}}
	for id, c := range map[string]struct {
		taken time.Time
		want  Moment
	}{
		"earlier": {at(20), Moment{0, at(20)}},
		"undo":    {at(25), Moment{3, at(30)}},
		"later":   {at(40), Moment{4, at(40)}},
	} {
		testkit.Equal(t, id, lineage.MomentOfSnapshot(contract.Snapshot{ID: id, CreatedAt: c.taken}), c.want)
	}
}

func TestATurnIsRedoneFromTheLatestSnapshotThatHasIt(t *testing.T) {
	t.Parallel()
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	turn := Turn{AdmittedIn: 1, History: History[contract.TurnStatus]{{Status: contract.TurnCancelled, At: at(20)}}}
	undo, redo := Rewind{Moment{1, at(30)}, Moment{1, at(10)}, "first"}, Rewind{Moment{2, at(40)}, Moment{1, at(30)}, "second"}
	for name, c := range map[string]struct {
		lineage Lineage
		want    string
	}{
		"undone":                      {Lineage{undo}, "first"},
		"and then an earlier turn":    {Lineage{undo, {Moment{2, at(40)}, Moment{1, at(5)}, "second"}}, "first"},
		"redone, and undone again":    {Lineage{undo, redo, {Moment{3, at(50)}, Moment{1, at(10)}, "third"}}, "third"},
		"whose snapshot has moved on": {Lineage{undo, {Moment{2, at(40)}, Moment{1, at(5)}, "first"}}, ""},
	} {
		testkit.Equal(t, name, c.lineage.Redo(turn), c.want)
	}
}
