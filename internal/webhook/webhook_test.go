package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

func TestANewWebhookGetsItsTenantsLaterEventsSignedOnceAndInOrder(t *testing.T) {
	f, all, some := newFixture(t), newReceiver(t, http.StatusNoContent), newReceiver(t, http.StatusOK)
	f.start()
	f.start()
	f.publishOne()
	hook := f.put("all", all.URL)
	f.put("some", some.URL, events.TypeInteractionRequested)
	f.publish("other", events.TypeInteractionRequested, 1)
	statuses := f.publish(tenant, events.TypeTurnStatus, 20)
	testkit.Equal(t, "the statuses", all.await(t, 20), statuses)
	asked := f.publish(tenant, events.TypeInteractionRequested, 1)
	testkit.Equal(t, "all", all.await(t, 21), append(statuses, asked...))
	testkit.Equal(t, "those of one type", some.await(t, 1), asked)

	last := all.requests()[20]
	logged, err := f.db.Events.After(f.ctx, tenant, hook.After, 100)
	testkit.Must(t, err)
	testkit.Equal(t, "the body", string(last.body), string(logged[20].Event))
	testkit.Equal(t, "the id", last.header.Get("webhook-id"), f.await(hook, asked[0], contract.DeliveryDelivered).ID)
	testkit.Equal(t, "signed by its own secret", last.signedBy(hook.Secret), true)
	testkit.Equal(t, "signed by another webhook's", some.requests()[0].signedBy(hook.Secret), false)
}

func TestADeliveryOutlivesItsCourierAndItsEvent(t *testing.T) {
	f, r := newFixture(t), newReceiver(t, http.StatusServiceUnavailable)
	hook := f.put("hook", r.URL)
	eventID := f.publishOne()
	stop := f.start()
	failed := f.await(hook, eventID, contract.DeliveryPending)
	testkit.Equal(t, "the response", failed.ResponseStatus, http.StatusServiceUnavailable)
	stop()
	testkit.Must(t, jsio.Bind(f.db.JetStream, "AGENTMESH_EVENTS").Purge(f.ctx, "agentmesh.event.>"))
	meanwhile := f.publishOne()

	r.status.Store(http.StatusOK)
	f.start()
	f.await(hook, meanwhile, contract.DeliveryDelivered)
	delivered := f.await(hook, eventID, contract.DeliveryDelivered)
	testkit.Equal(t, "the error", delivered.Error, "")
	var attempts int
	for _, request := range r.requests() {
		if bytes.Equal(request.body, r.requests()[0].body) {
			testkit.Equal(t, "the id of each attempt", request.header.Get("webhook-id"), failed.ID)
			attempts++
		}
	}
	testkit.Equal(t, "it came again", attempts > 1, true)

	_, err := f.Redeliver(f.ctx, tenant, "hook", failed.ID)
	testkit.Must(t, err)
	testkit.Equal(t, "attempts after a redelivery", f.await(hook, eventID, contract.DeliveryDelivered).Attempts, delivered.Attempts+1)
	_, err = f.Redeliver(f.ctx, tenant, "hook", "*")
	testkit.Equal(t, "the field", testkit.Refused(t, err, contract.NotFound).Field, "id")
	_, err = f.Redeliver(f.ctx, "other", "hook", failed.ID)
	testkit.Equal(t, "the field for another tenant", testkit.Refused(t, err, contract.NotFound).Field, "name")
}

func TestAWebhookIsTakenOverFromACoordinatorThatFallsSilent(t *testing.T) {
	f, r := newFixture(t), newReceiver(t, http.StatusOK)
	hook := f.put("hook", r.URL)
	assignments, err := f.db.Webhooks.Assignments(f.ctx, 500*time.Millisecond)
	testkit.Must(t, err)
	// This takes the assignment and runs its courier, but never says that it is alive.
	consumer, err := f.db.JetStream.Consumer(f.ctx, "KV_agentmesh_records", "webhooks")
	testkit.Must(t, err)
	_, err = consumer.Next()
	testkit.Must(t, err)
	row, err := f.db.Webhooks.Latest(f.ctx, hook)
	testkit.Must(t, err)
	silent := make(chan error, 1)
	go func() { silent <- f.runCourier(f.ctx, row) }()

	defer wait.Go(f.ctx, func(ctx context.Context) { f.Run(ctx, assignments) })()
	testkit.Eventually(t, "the webhook is assigned anew", func() bool {
		latest, _ := f.db.Webhooks.Latest(f.ctx, hook)
		return latest.Revision > row.Revision
	})
	eventID := f.publishOne()
	testkit.Must(t, <-silent)
	f.await(hook, eventID, contract.DeliveryDelivered)
}

func TestAReceiverThatHangsDelaysNoOther(t *testing.T) {
	f, hanging, healthy := newFixture(t), newReceiver(t, 0), newReceiver(t, http.StatusOK)
	f.limits.attemptTime = time.Hour
	f.start()
	f.put("hanging", hanging.URL)
	f.put("healthy", healthy.URL)
	for range 3 * maxInFlight {
		f.publishOne()
	}
	healthy.await(t, 3*maxInFlight)
	testkit.Equal(t, "requests that hang", len(hanging.await(t, maxInFlight)), maxInFlight)
}

func TestReplacingAWebhookKeepsItsSecretAndHurriesItsDeliveries(t *testing.T) {
	f, right := newFixture(t), newReceiver(t, http.StatusOK)
	f.start()
	hook := f.put("hook", serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	testkit.Equal(t, "a repeat", f.put("hook", hook.About.URL).Secret, hook.Secret)
	eventID := f.publishOne()
	pending := f.await(hook, eventID, contract.DeliveryPending)
	testkit.Equal(t, "it waits as asked", time.Until(pending.NextAttemptAt) > 50*time.Minute, true)

	testkit.Eventually(t, "the clock has moved on", func() bool { return store.Now().After(pending.LastAttemptAt) })
	testkit.Equal(t, "the secret with a new URL", f.put("hook", right.URL).Secret, hook.Secret)
	f.await(hook, eventID, contract.DeliveryDelivered)

	rotated, err := f.Put(f.ctx, tenant, contract.PutWebhookRequest{Name: "hook", URL: right.URL, Secret: newSecret()})
	testkit.Must(t, err)
	f.await(hook, f.publishOne(), contract.DeliveryDelivered)
	last := right.requests()[1]
	testkit.Equal(t, "both sign", rotated.Secret != hook.Secret && last.signedBy(hook.Secret) && last.signedBy(rotated.Secret), true)
}

func TestDeletingAWebhookLeavesNothingForTheNextOfItsName(t *testing.T) {
	f, r := newFixture(t), newReceiver(t, http.StatusInternalServerError)
	f.start()
	old := f.put("hook", r.URL)
	f.await(old, f.publishOne(), contract.DeliveryPending)
	for range 2 {
		testkit.Must(t, f.Delete(f.ctx, tenant, "hook"))
	}
	testkit.Eventually(t, "its deliveries are gone", func() bool { return len(f.stored(old)) == 0 })
	f.publishOne()

	next := newReceiver(t, http.StatusOK)
	hook := f.put("hook", next.URL)
	eventID := f.publishOne()
	f.await(hook, eventID, contract.DeliveryDelivered)
	testkit.Equal(t, "the events", slices.Collect(maps.Keys(f.stored(hook))), []string{eventID})
	testkit.Equal(t, "the secret is new", hook.Secret != old.Secret, true)
}

func TestAFullBacklogMakesEventsWaitAndHistoryIsBounded(t *testing.T) {
	f, r := newFixture(t), newReceiver(t, 0)
	f.limits.kept[contract.DeliveryPending], f.limits.kept[contract.DeliveryDelivered] = capacity{4, 1 << 20}, capacity{3, 1 << 20}
	hook := f.put("hook", r.URL)
	eventIDs := f.publish(tenant, events.TypeTurnStatus, 40)
	stop := f.start()
	r.await(t, 1)
	stop()
	if stored := len(f.stored(hook)); stored > 4+2*maxInFlight {
		t.Errorf("%d deliveries are stored", stored)
	}
	r.status.Store(http.StatusOK)
	f.start()
	testkit.Equal(t, "the events after the one that hung", r.await(t, 41)[1:], eventIDs)
	testkit.Eventually(t, "only the latest are kept", func() bool {
		stored := f.stored(hook)
		return len(stored) == 3 && stored[eventIDs[39]].Status == contract.DeliveryDelivered
	})
}

func TestAFullBacklogGivesUpItsOldestBeforeAnEventIsLost(t *testing.T) {
	f, r := newFixture(t), newReceiver(t, http.StatusInternalServerError)
	f.config.EventRetention, f.limits.kept[contract.DeliveryPending] = 0, capacity{100, 1}
	hook := f.put("hook", r.URL)
	f.start()
	oldest := f.publishOne()
	f.await(hook, oldest, contract.DeliveryPending)
	// A delivery that is in flight takes no room, so it may take several events to displace it.
	testkit.Eventually(t, "the oldest is given up", func() bool {
		newest := f.publishOne()
		testkit.Eventually(t, "the newest has its delivery", func() bool { return f.stored(hook)[newest].ID != "" })
		return f.stored(hook)[oldest].Status == contract.DeliveryFailed
	})
	r.status.Store(http.StatusOK)
	_, err := f.Redeliver(f.ctx, tenant, "hook", f.stored(hook)[oldest].ID)
	testkit.Must(t, err)
	f.await(hook, oldest, contract.DeliveryDelivered)
}

func TestATenantsWebhooksAreLimitedAndSealed(t *testing.T) {
	f := newFixture(t)
	var hook model.Webhook
	for i := range store.MaxWebhooks {
		hook = f.put(fmt.Sprint("hook-", i), "http://127.0.0.1:1/a-private-path")
	}
	_, err := f.Put(f.ctx, tenant, contract.PutWebhookRequest{Name: "one more", URL: hook.About.URL})
	testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.FailedPrecondition).Message, "16 webhooks")
	f.put("hook-0", "http://127.0.0.1:1/another")

	stored, err := jsio.Bind(f.db.JetStream, "KV_agentmesh_records").Last(f.ctx, "$KV.agentmesh_records.webhook.>")
	testkit.Must(t, err)
	testkit.Equal(t, "readable", bytes.Contains(stored.Data, []byte(secretPrefix)) || bytes.Contains(stored.Data, []byte("another")), false)
	_, err = f.db.JetStream.Stream(f.ctx, "KV_agentmesh_deliveries")
	testkit.Equal(t, "the bucket waits for its first use", errors.Is(err, jetstream.ErrStreamNotFound), true)
}
