package supervisor

import (
	"runtime"
	"time"
)

// throttle holds a sandbox to its CPU where no cgroup does. It stops all processes for as long as it takes to earn back an excess.
type throttle struct {
	cores  float64
	pauses *pauses
	// credit is the CPU time, in seconds, that the sandbox has in hand. It is negative while the sandbox owes some.
	credit  float64
	holding bool
}

// pace accounts for the time between two samples, and returns the time until the next, which is at most the given period.
func (t *throttle) pace(before, now sample, period time.Duration) time.Duration {
	used, span := max(0, now.cpu-before.cpu).Seconds(), now.at.Sub(before.at).Seconds()
	// A sample misses a child that is reaped just then, and the next would be charged that child's whole life.
	used = min(used, span*float64(runtime.NumCPU()))
	t.credit = min(t.credit+t.cores*span-used, t.cores*samplePeriod.Seconds())
	if t.credit >= 0 {
		if t.holding {
			period = samplePeriod
		}
		t.release()
		return period
	}
	t.pauses.hold() // Holding anew stops the commands that have started meanwhile.
	t.release()
	t.holding = true
	return max(clockTick, time.Duration(min(-t.credit/t.cores, period.Seconds())*float64(time.Second)))
}

func (t *throttle) release() {
	if t.holding {
		t.holding = false
		t.pauses.release()
	}
}
