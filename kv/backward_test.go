package kv_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestKeysAreBrowsedBackwardAcrossGaps(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		f, ctx := open(t, cluster), testkit.Context(t)
		backward := func(filter string, before uint64) (keys []string) {
			for entry, err := range f.bucket.BrowseBackward(ctx, filter, before) {
				testkit.Must(t, err)
				keys = append(keys, entry.Key)
			}
			return keys
		}
		testkit.Equal(t, "before any key", backward("wanted.*", 0), nil)

		// Runs of wanted keys alternate with gaps. Both come shorter and longer than one step of the read.
		var wanted []string
		for run, length := range []int{1, 3, 600, 900, 128, 127, 2, 200} {
			for i := range length {
				key := fmt.Sprintf("other.%d-%d", run, i)
				if run%2 == 0 {
					key = fmt.Sprintf("wanted.%d-%d", run, i)
					wanted = append(wanted, key)
				}
				_, err := f.js.PublishAsync("$KV.test."+key, []byte("1"))
				testkit.Must(t, err)
			}
		}
		<-f.js.PublishAsyncComplete()
		testkit.Must(t, f.bucket.Delete(ctx, wanted[5]))
		wanted = slices.Delete(wanted, 5, 6)
		slices.Reverse(wanted)

		testkit.Equal(t, "from the end", backward("wanted.*", 0), wanted)
		for _, i := range []int{0, 1, 129, 130, 400, len(wanted) - 1} {
			entry, err := f.bucket.Get(ctx, wanted[i])
			testkit.Must(t, err)
			if got := backward("wanted.*", entry.Revision); !slices.Equal(got, wanted[i+1:]) {
				t.Errorf("before %s come %d keys, and not the %d earlier ones in order", wanted[i], len(got), len(wanted)-i-1)
			}
		}
	})
}
