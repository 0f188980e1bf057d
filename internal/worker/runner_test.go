package worker

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

func TestNoteFailure(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	outage := contract.Errorf(contract.Unavailable, "JetStream is away")
	for _, c := range []struct {
		name, holder string
		cause        error
		// want is the holder and the length of the streak afterwards. The streak had 2 failures.
		want string
	}{
		{"a failure", "me", errUnclear, "/3"},
		{"a failure after progress", "me", attemptError{error: errUnclear, progressed: true}, "/1"},
		{"an outage of the mesh", "me", outage, "/2"},
		{"a job that only waits", "me", jsio.ErrLater, "/2"},
		{"a failure before the lease was taken", "", errUnclear, "/3"},
		{"a failure after the lease has moved on", "another", errUnclear, "another/2"},
	} {
		state := model.JobState{Lease: kv.Lease{Holder: c.holder}, Failures: model.FailureStreak{Count: 2, Since: now, Last: now}}
		err := noteFailure(&state, "me", c.cause, now)
		testkit.Equal(t, c.name, fmt.Sprint(state.Lease.Holder, "/", state.Failures.Count), c.want)
		testkit.Equal(t, c.name+" is written", err == nil, c.holder != "another")
	}
}

func TestCleanUpOutlastsAnOutageButNotOtherFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovers := time.Now().Add(time.Hour)
		persist(t.Context(), func() error {
			if time.Now().Before(recovers) {
				return contract.Errorf(contract.Unavailable, "JetStream is away")
			}
			return nil
		})
		testkit.Equal(t, "it gave up during the outage", time.Now().Before(recovers), false)

		tries := 0
		persist(t.Context(), func() error {
			tries++
			return errUnclear
		})
		testkit.Equal(t, "tries", tries, 5)
	})
}

func TestThrottleWaitsAsAskedAndOtherwiseDoubles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle throttle
		for i, c := range []struct{ asked, want time.Duration }{
			{0, shortestPause}, {0, 2 * shortestPause}, {0, 4 * shortestPause}, {time.Minute, time.Minute},
		} {
			began := time.Now()
			for range 3 { // These were in flight together.
				throttle.note(&providers.Throttled{After: c.asked})
			}
			testkit.Must(t, throttle.wait(t.Context()))
			if waited := time.Since(began); waited < c.want || waited > c.want*5/4 {
				t.Errorf("pause %d took %v, want %v and at most a quarter more", i, waited, c.want)
			}
			time.Sleep(time.Nanosecond) // In the bubble this takes no real time. It moves the clock past the pause.
		}
	})
}

func TestReserveIsForTenantsThatAFullLaneLeavesOut(t *testing.T) {
	load := newLaneLoad(8)
	open := func() []bool { return []bool{load.reserveOpenTo("busy"), load.reserveOpenTo("quiet")} }
	load.add("busy", false, 7)
	testkit.Equal(t, "with a free slot", open(), []bool{false, false})
	load.add("busy", false, 1)
	testkit.Equal(t, "when the lane is full", open(), []bool{false, true})
	load.add("quiet", true, 2)
	testkit.Equal(t, "when the reserve is full", open(), []bool{false, false})
}
