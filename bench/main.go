// Command bench measures agentmesh, bare JetStream and its peers, in turn and on the same work.
// docs/design/performance.md has the method. It needs Linux, and is run by "make bench".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/app/program"
)

// suite is one kind of work, and the targets that are judged on it.
type suite struct {
	name string
	run  func(*lab) error
}

var suites = []suite{
	{"create", benchCreates}, {"local", benchLocal}, {"events", benchEvents}, {"tail", benchTail},
	{"viewers", benchViewers}, {"workers", benchWorkers}, {"growth", benchGrowth}, {"idle", benchIdle},
	{"limits", benchLimits},
	{"snapshots", benchSnapshots}, {"stopped", benchStopped}, {"conversation", benchConversation}, {"previews", benchPreviews},
	{"gateway", benchGateway}, {"console", benchConsole},
}

// roles are the programs that this one starts itself as.
var roles = map[string]func(args []string) error{
	"nats": serveNATS, "worker": serveWorker, "floor": serveFloor, "centrifuge": serveCentrifuge, "viewers": serveViewers,
	"site": serveSite, "caller": callModel,
}

const runTimeout = 2 * time.Hour

func main() {
	run := measureAll
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		run = func() error { return roles[os.Args[1]](os.Args[2:]) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measureAll() error {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	only := flag.String("only", strings.Join(names, ","), "the suites to run")
	bin := flag.String("bin", "../bin", "the directory of agentmesh's programs")
	out := flag.String("out", "results.json", "where to write the results")
	chart := flag.String("chart", "", "where to draw the targets, as SVG")
	profiles := flag.String("profiles", "", "a directory for a CPU profile of each process in each measurement")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no suite %q; the suites are: %s", name, strings.Join(names, ", "))
		}
	}

	ctx, cancel := context.WithTimeout(program.Interruptible(), runTimeout)
	defer cancel()
	results := &report{Machine: describeMachine()}
	var failures error
	for _, s := range suites {
		if slices.Contains(chosen, s.name) && ctx.Err() == nil {
			if err := (&lab{ctx: ctx, bin: *bin, profiles: *profiles, report: results}).isolated(s.run); err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
			}
		}
	}
	results.print(os.Stdout)
	if *chart != "" {
		failures = errors.Join(failures, os.WriteFile(*chart, drawChart(results.Targets), 0o644))
	}
	return errors.Join(failures, ctx.Err(), results.save(*out))
}
