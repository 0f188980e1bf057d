//go:build e2e && linux

// Package chaos runs a whole deployment as real processes on loopback, under load and faults, and then
// checks the four promises against evidence from outside the mesh. "make chaos" runs it.
package chaos

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	seed     = flag.Uint64("seed", 1, "seed of the load and of the faults")
	duration = flag.Duration("duration", 15*time.Minute, "longest time for which load and faults go on")
	maxKeys  = flag.Int("keys", 100_000, "most keys")
	clients  = flag.Int("clients", 48, "keys in progress at once")
	lives    = flag.Int("lives", 10, "environments in progress at once that are stopped, restored and lost")
	interval = flag.Duration("interval", time.Second, "mean time between faults")
	without  = flag.String("without", "", `"fence", "claim" or "snapshot": build the mesh without that, which must fail the check`)
)

// settleTime bounds how long the mesh may take, once the faults have stopped, to finish all work.
const settleTime = 3 * time.Minute

type settings struct {
	duration, interval time.Duration
	without            string
}

func TestChaos(t *testing.T) {
	for _, violation := range run(t, settings{*duration, *interval, *without}) {
		t.Error(violation)
	}
}

func TestE2EShortChaos(t *testing.T) {
	for _, violation := range run(t, settings{duration: 40 * time.Second, interval: time.Second}) {
		t.Error(violation)
	}
}

func TestCheckerFailsAMeshWithoutItsGuards(t *testing.T) {
	for guard, symptom := range map[string]string{"claim": "sandboxes", "fence": "log", "snapshot": "lacks the saved files"} {
		t.Run(guard, func(t *testing.T) {
			violations := run(t, settings{duration: time.Minute, interval: time.Second, without: guard})
			if !strings.Contains(strings.Join(violations, "\n"), symptom) {
				t.Errorf("no violation is about %s: %q", symptom, violations)
			}
			t.Logf("%d violations, such as:\n%s", len(violations), strings.Join(violations[:min(5, len(violations))], "\n"))
		})
	}
}

// run returns what the checker has found.
func run(t *testing.T, s settings) []string {
	edits := []edit{pruneEarly}
	if guard, known := guards[s.without]; known {
		edits = append(edits, guard)
	} else if s.without != "" {
		t.Fatalf("-without must be one of %q", slices.Sorted(maps.Keys(guards)))
	}
	c := startCluster(t, edits)
	load := newLoad(t, c)
	active, stop := context.WithTimeout(t.Context(), s.duration)
	defer stop()
	timeToSettle := settleTime
	if s.without != "" {
		timeToSettle /= 8 // Such a mesh leaves work open for good.
	}
	finishing, giveUp := context.WithTimeout(t.Context(), s.duration+timeToSettle)
	defer giveUp()

	began := time.Now()
	var faults, ofMachines, ofSandboxes map[string]int
	var running sync.WaitGroup
	running.Go(func() { faults = injectFaults(active, c, s.interval) })
	running.Go(func() { ofMachines = loseMachines(active, c) })
	running.Go(func() { ofSandboxes = loseSandboxes(active, c, s.interval) })
	load.run(active, finishing)
	stop()
	running.Wait()

	found := check(finishing, load)
	maps.Copy(faults, ofMachines)
	maps.Copy(faults, ofSandboxes)
	total := 0
	for _, count := range faults {
		total += count
	}
	fmt.Printf("seed %d, %v: %d faults %v\n%s\n%d violations\n",
		*seed, time.Since(began).Round(time.Second), total, faults, found.summary(), len(found.violations))
	return found.violations
}
