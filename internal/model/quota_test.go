package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestLateReleaseKeepsTheNextInstancesHold(t *testing.T) {
	var holds Holds
	id, sameKey, other := NewEnvironmentID("dev", "a"), NewEnvironmentID("dev", "a"), NewEnvironmentID("dev", "b")
	holds.Take(id, 1, t0)
	testkit.Equal(t, "full for the same key, and for another", []bool{holds.Full(sameKey, 1), holds.Full(other, 1)}, []bool{false, true})

	holds.Take(sameKey, 2, t0)
	unchanged(t, "the first instance's release", holds.Release(id, 1))
	testkit.Must(t, holds.Release(sameKey, 2))
	testkit.Equal(t, "full afterwards", holds.Full(other, 1), false)

	// A hold was leaked, and much later the key is used anew.
	holds.Take(id, 2, t0)
	holds.Take(sameKey, 1, t0.Add(time.Hour))
	testkit.Must(t, holds.Release(sameKey, 1))
}

func TestChargesAreFreedByRetention(t *testing.T) {
	const kept = 100 * time.Second
	charges := Charges{}.With(30, kept, t0).With(50, kept, t0.Add(10*time.Second))
	for _, c := range []struct {
		after   time.Duration
		needed  int64
		left    int64
		freedIn time.Duration
	}{
		{10 * time.Second, 19, 20, 0},
		{10 * time.Second, 20, 0, 91 * time.Second},
		{10 * time.Second, 60, 0, 101 * time.Second},
		{101 * time.Second, 20, 50, 0},
		{111 * time.Second, 99, 100, 0},
	} {
		left, freedIn := charges.Deduct(100, c.needed, t0.Add(c.after))
		testkit.Equal(t, fmt.Sprint(c.needed, " bytes after ", c.after), fmt.Sprint(left, freedIn), fmt.Sprint(c.left, c.freedIn))
	}
	testkit.Equal(t, "charges kept after both are freed", len(charges.With(1, kept, t0.Add(time.Hour))), 1)
}
