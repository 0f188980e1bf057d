package webhook

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = storetest.Tenant

var loopback = publicnet.Rules{{Prefix: netip.MustParsePrefix("127.0.0.1/32")}}

// fixture is a service over a store of its own. It sends nothing until it is started.
type fixture struct {
	*Service
	t   *testing.T
	ctx context.Context
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	service := New(storetest.Open(t), Config{AllowPrivate: loopback, EventRetention: 24 * time.Hour})
	service.limits.kept = maps.Clone(service.limits.kept)
	return fixture{service, t, testkit.Context(t)}
}

// start runs the service as one more coordinator would.
func (f fixture) start() (stop func()) {
	assignments, err := f.Assignments(f.ctx)
	testkit.Must(f.t, err)
	stop = wait.Go(f.ctx, func(ctx context.Context) { f.Run(ctx, assignments) })
	f.t.Cleanup(stop)
	return stop
}

func (f fixture) put(name, url string, types ...string) model.Webhook {
	f.t.Helper()
	hook, err := f.Put(f.ctx, tenant, contract.PutWebhookRequest{Name: name, URL: url, Types: types})
	testkit.Must(f.t, err)
	return hook
}

// publish stores some events of a new turn, and returns their ids.
func (f fixture) publish(tenant, eventType string, count int) (ids []string) {
	f.t.Helper()
	runID := model.NewRunID(tenant, "", "")
	topic, err := f.db.Events.Topic(f.ctx, tenant, runID)
	testkit.Must(f.t, err)
	for i := range count {
		testkit.Must(f.t, topic.Publish(f.ctx, uint64(i+1), events.New(eventType, []byte(`{"text":"<é>"}`))))
		ids = append(ids, fmt.Sprint(runID, ".", i+1))
	}
	return ids
}

func (f fixture) publishOne() string { return f.publish(tenant, events.TypeTurnStatus, 1)[0] }

// stored returns a webhook's deliveries by their events' ids.
func (f fixture) stored(hook model.Webhook) map[string]contract.Delivery {
	outbox, err := f.db.Webhooks.Deliveries.Of(f.ctx, hook)
	testkit.Must(f.t, err)
	deliveries := map[string]contract.Delivery{}
	for row, err := range outbox.ChangedAfter(f.ctx, 0) {
		testkit.Must(f.t, err)
		deliveries[row.Value.About.EventID] = row.Value.About
	}
	return deliveries
}

// await returns an event's delivery once it has a status and has been tried.
func (f fixture) await(hook model.Webhook, eventID string, status contract.DeliveryStatus) (delivery contract.Delivery) {
	f.t.Helper()
	testkit.Eventually(f.t, eventID+" is "+string(status), func() bool {
		delivery = f.stored(hook)[eventID]
		return delivery.Status == status && delivery.Attempts > 0
	})
	return delivery
}

// receiver is a server on loopback that remembers its requests.
type receiver struct {
	URL string
	// status is what it answers. With 0 it holds each request until the sender gives up.
	status atomic.Int64
	mu     sync.Mutex
	got    []received
}

type received struct {
	header http.Header
	body   []byte
}

func newReceiver(t *testing.T, status int64) *receiver {
	r := &receiver{}
	r.status.Store(status)
	r.URL = serve(t, func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		status := int(r.status.Load())
		r.mu.Lock()
		r.got = append(r.got, received{request.Header, body})
		r.mu.Unlock()
		if status == 0 {
			<-request.Context().Done()
			return
		}
		w.WriteHeader(status)
	})
	return r
}

func serve(t *testing.T, handle http.HandlerFunc) (url string) {
	server := httptest.NewServer(handle)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

func (r *receiver) requests() []received {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.got)
}

// await returns the ids of the events that have come, once there are at least count.
func (r *receiver) await(t *testing.T, count int) (eventIDs []string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(count, " requests have come"), func() bool { return len(r.requests()) >= count })
	for _, request := range r.requests() {
		var event events.Envelope
		testkit.Must(t, jsonx.Unmarshal(request.body, &event))
		eventIDs = append(eventIDs, event.ID)
	}
	return eventIDs
}

func (r received) signedBy(secret string) bool {
	verifier, err := standardwebhooks.NewWebhook(secret)
	return err == nil && verifier.Verify(r.body, r.header) == nil
}
