package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestLockDelaysOnlyItsOwnKeyAndOnlyUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks[int]
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var unlocks []func()
		for key := range 1000 {
			unlock, err := locks.Lock(ctx, key)
			if err != nil {
				t.Fatalf("key %d waited for another: %v", key, err)
			}
			unlocks = append(unlocks, unlock)
		}
		if _, err := locks.Lock(ctx, 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("locking a held key gave %v", err)
		}
		for _, unlock := range unlocks {
			unlock()
		}
		if len(locks.locks) != 0 {
			t.Errorf("%d free keys are still remembered", len(locks.locks))
		}
	})
}
