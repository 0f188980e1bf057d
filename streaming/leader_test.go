//go:build integration

package streaming_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/streaming"
)

func TestLogSurvivesTheLossOfItsLeader(t *testing.T) {
	t.Parallel()
	const total = 2000
	cluster := natstest.Start(t, 3)
	f, ctx, run := open(t, cluster), testkit.Context(t), newRun()
	ctx, fail := context.WithCancelCause(ctx)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer fail(nil)
	// As a worker does, start again under a new epoch whenever JetStream stays away too long.
	writing.Go(func() {
		for epoch := uint64(1); ctx.Err() == nil; epoch++ {
			w, err := f.NewWriter(ctx, run, streaming.WriterConfig{Epoch: epoch})
			if err == nil {
				if err = count(ctx, w, total, 4000); err == nil {
					err = w.Finish(ctx, completed)
				}
				w.Close()
			}
			if err == nil || errors.Is(err, streaming.ErrEnded) {
				return
			}
			if contract.CodeOf(err) != contract.Unavailable {
				fail(fmt.Errorf("the writer of epoch %d: %w", epoch, err))
			}
		}
	})
	all, _, err := f.read(ctx, run, "", 10)
	testkit.Must(t, err)
	cluster.StopLeader(t, "AGENTMESH_LOG_0")
	testkit.Eventually(t, "the rest is read", func() bool {
		rest, done, err := f.read(ctx, run, all[9].ID, total)
		if contract.CodeOf(err) != contract.Unavailable || ctx.Err() != nil {
			testkit.Must(t, errors.Join(context.Cause(ctx), err))
		}
		all = append(all, rest...)
		return done
	})
	checkCount(t, all, total)
}
