package worker

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// checkpoint stores a pending checkpoint of an environment, and returns a function that does its job and reads it.
func (f fixture) checkpoint(env model.Environment) (id string, job func() model.Checkpoint) {
	ctx := testkit.Context(f.t)
	id = model.NewCheckpointID(tenant, "")
	_, err := f.db.Checkpoints.Claim(ctx, id, func(c *model.Checkpoint, _ bool) error {
		c.Tenant = tenant
		c.Ref = contract.Checkpoint{CheckpointID: id, Provider: memory.Name, Source: contract.ControlRef{EnvironmentID: env.ID}}
		c.BeginAttempt(env, time.Hour, store.Now())
		return nil
	})
	testkit.Must(f.t, err)
	return id, func() model.Checkpoint {
		if err := newCheckpointRunner(f.worker).handle(ctx, store.RecordID{Tenant: tenant, ID: id}); err != nil {
			comesBack(f.t, err)
		}
		row, err := f.db.Checkpoints.Get(ctx, tenant, id)
		testkit.Must(f.t, err)
		return row.Value
	}
}

func TestCheckpointIsTakenOnceAndDeleted(t *testing.T) {
	f := newFixture(t, exactlyOne())
	id, job := f.checkpoint(f.running())
	f.provider.Fail("Snapshot", lostReply)
	outcome := func() string { return fmt.Sprint(job().Status, " ", f.provider.Snapshots()) }
	testkit.Equal(t, "after a lost reply, and after the retry", []string{outcome(), outcome()}, []string{"pending 1", "ready 1"})

	_, _, err := f.steps.Checkpoints.BeginDeleting(testkit.Context(t), tenant, id)
	testkit.Must(t, err)
	testkit.Equal(t, "after the deletion", outcome(), "deleted 0")
}

func TestCheckpointThatKeepsFailingIsGivenUpAndLeavesNothing(t *testing.T) {
	f := newFixture(t, exactlyOne())
	id, job := f.checkpoint(f.running())
	setFailures := func(streak model.FailureStreak) {
		_, err := f.db.Checkpoints.Update(testkit.Context(t), tenant, id, func(c *model.Checkpoint) error {
			c.Failures = streak
			return nil
		})
		testkit.Must(t, err)
	}
	setFailures(longStreak())
	f.provider.Fail("Snapshot", lostReply)
	testkit.Equal(t, "the failure", job().Failure.Code, contract.ProviderFailed)

	setFailures(longStreak()) // This stands for the passing of the retry delay.
	testkit.Equal(t, "status and snapshots", fmt.Sprint(job().Status, " ", f.provider.Snapshots()), "failed 0")
}
