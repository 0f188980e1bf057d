package snapshot

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestRoomIsBoundedAndSharedAmongTenants(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRoom()
		enter := func(tenant string, entries int) (*seat, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			s, err := r.enter(ctx, tenant)
			testkit.Must(t, err)
			if err = s.needEntries(ctx, entries); err != nil {
				s.leave()
			}
			return s, err
		}
		first, err := enter("a", MaxEntries)
		testkit.Must(t, err)
		for _, step := range []struct {
			tenant  string
			entries int
			want    error
		}{
			{"a", MaxEntries, context.DeadlineExceeded}, {"a", hugeEntries, nil}, {"b", MaxEntries, nil},
			{"c", MaxEntries, context.DeadlineExceeded}, {"c", hugeEntries, nil},
		} {
			_, err := enter(step.tenant, step.entries)
			mustBe(t, err, step.want)
		}
		first.leave()
		_, err = enter("c", MaxEntries)
		testkit.Must(t, err)
	})
}
