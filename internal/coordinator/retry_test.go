package coordinator

import (
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestRacingRetriesMakeOneAttemptOnTheSameTerms(t *testing.T) {
	f := newFixture(t)
	const create = `{"wait":false,"ttlMs":90000,"input":{"idempotencyKey":"key","secrets":{"TOKEN":"its value"}}}`
	const named = `{"environmentId":%q}`
	id := must[contract.CreateReply](f, events.EnvCreate, create).Environment.ID
	f.failCreate(id)

	var senders sync.WaitGroup
	for range 10 {
		senders.Go(func() {
			reply, err := send[contract.EnvironmentReply](f, events.EnvRetry, named, id)
			if env := reply.Environment; err != nil || env.ID != id || env.Status != contract.EnvironmentPending || env.Error != nil {
				t.Errorf("a retry gave %+v, %v", env, err)
			}
		})
	}
	senders.Wait()
	env := storetest.Environment(t, f.db, id).Value
	testkit.Equal(t, "the generation", env.Instance.Generation, 2)
	testkit.Equal(t, "the lifetime", env.TTL, 90000)
	testkit.Equal(t, "the secrets", env.Input.Secrets.Values, map[string]string{"TOKEN": "its value"})
	testkit.Equal(t, "the create", must[contract.CreateReply](f, events.EnvCreate, create).Creation, contract.Replayed)

	running := storetest.Change(t, f.db, id, storetest.RunningOn("", "sandbox"))
	must[contract.EnvironmentReply](f, events.EnvRetry, named, id)
	testkit.Equal(t, "the revision after a late repeat", storetest.Environment(t, f.db, id).Revision, running.Revision)
}

func TestRetryKeepsADefaultLifetimeThatACreateCouldNotAskFor(t *testing.T) {
	t.Parallel()
	f := openFixture(t, func(config *Config) {
		config.DefaultTTL, config.Providers[0].MaxLifetime = 2*time.Hour, contract.ToMillis(time.Hour)
	})
	id := must[contract.CreateReply](f, events.EnvCreate, createNamed, "first").Environment.ID
	f.failCreate(id)
	retried := must[contract.EnvironmentReply](f, events.EnvRetry, `{"environmentId":%q}`, id).Environment
	testkit.Equal(t, "the status", retried.Status, contract.EnvironmentPending)
}

func TestRetryIsRefusedWithoutItsInput(t *testing.T) {
	f := newFixture(t)
	retry := func(id string) error {
		_, err := send[contract.EnvironmentReply](f, events.EnvRetry, `{"environmentId":%q}`, id)
		return err
	}
	must[contract.SecretReply](f, events.SecretPut, `{"name":"TOKEN","value":"its value"}`)
	id := must[contract.CreateReply](f, events.EnvCreate, `{"wait":false,"input":{"secrets":["TOKEN"]}}`).Environment.ID
	f.failCreate(id)
	must[contract.Empty](f, events.SecretDelete, `{"name":"TOKEN"}`)
	testkit.Contains(t, "the refusal", testkit.Refused(t, retry(id), contract.FailedPrecondition).Message, "TOKEN", "secret.put")
	testkit.Equal(t, "the status", storetest.Environment(t, f.db, id).Value.Status(), contract.EnvironmentFailed)

	must[contract.EnvironmentReply](f, events.EnvDestroy, `{"environmentId":%q}`, id)
	testkit.Refused(t, retry(id), contract.Gone)

	replaced := must[contract.CreateReply](f, events.EnvCreate, createNamed, "first").Environment.ID
	f.failCreate(replaced)
	must[contract.CreateReply](f, events.EnvCreate, createNamed, "second")
	testkit.Refused(t, retry(replaced), contract.NotFound)
}
