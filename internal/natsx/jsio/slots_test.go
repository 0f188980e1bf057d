package jsio

import (
	"context"
	"testing"
)

func TestSlotsThatAreOverdrawnMustBePaidBackFirst(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel() // With this, reserve returns 0 where it would wait.
	slots := newSlotCount()
	for i, step := range []struct{ add, reserved int }{{0, 2}, {0, 1}, {0, 0}, {-1, 1}, {1, 0}, {-1, 0}, {-2, 2}} {
		slots.add(step.add)
		if got := slots.reserve(ended, 3, 2); got != step.reserved {
			t.Fatalf("step %d reserved %d slots, not %d", i, got, step.reserved)
		}
	}
}
