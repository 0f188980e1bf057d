//go:build integration || e2e

package remote

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSnapshotWhoseReplyIsLostIsTakenOnce(t *testing.T) {
	t.Parallel()
	for name, service := range map[string]func(*testing.T) standin.Service{
		"e2b":     func(t *testing.T) standin.Service { return e2b.Start(t) },
		"daytona": func(t *testing.T) standin.Service { return daytona.Start(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := start(t, service(t))
			source := w.NewEnvironment(t)
			w.Set(func(traps *standin.Traps) { traps.LoseSnapshotReplies, traps.LoseCreateReplies = 1, 1 })
			checkpoint := w.CheckpointAfter(t, source, "echo kept > f")
			w.Shell(t, source, "echo later > f")
			fork := w.NewFork(t, checkpoint, "")
			testkit.Equal(t, "the fork's file", w.Shell(t, fork, "cat f"), "kept\n")
			testkit.Equal(t, "snapshots taken and kept", w.Snapshots.Counts(), [2]int{1, 1})
			testkit.Equal(t, "sandboxes made and live", w.counts(), [2]int{2, 2})

			_, err := w.Destroy(testkit.Context(t), fork)
			testkit.Must(t, err)
			testkit.Equal(t, "the deletion", w.Discard(t, checkpoint).Status, contract.CleanupDeleted)
			testkit.Equal(t, "snapshots taken and kept", w.Snapshots.Counts(), [2]int{1, 0})
		})
	}
}
