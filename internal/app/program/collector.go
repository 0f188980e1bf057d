package program

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// HeapGrowth is the percentage by which a role's heap may grow between two garbage collections.
// A program may change it before it calls [Main]. The variable GOGC overrides it.
var HeapGrowth = 100

// paceCollector applies HeapGrowth, and lets a small heap grow by more. A role's live heap is often only
// a few megabytes, and under load the collector would otherwise run hundreds of times a second.
// The runtime has no setting for a least heap size, so the percentage is set again after each collection.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(HeapGrowth, live[0].Value.Uint64()))
	// Nothing refers to the new object, so its clean-up runs after the next collection.
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{})
}

// gcPercent returns the percentage that lets a heap grow by growth percent of its live bytes and of 16 MiB more,
// and by 16 MiB at least.
func gcPercent(growth int, live uint64) int {
	const (
		allowance = 16 << 20
		// The runtime treats any smaller heap as one of this size.
		runtimeMinimum = 4 << 20
	)
	live = max(live, runtimeMinimum)
	return max(growth+int(uint64(growth)*allowance/live), int(100*allowance/live))
}
