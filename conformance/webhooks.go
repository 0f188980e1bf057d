package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"slices"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// webhookChecks are the checks of webhooks.
type webhookChecks struct{ *suite }

// webhookClient is the part of a client that those checks need.
type webhookClient interface {
	PutWebhook(context.Context, contract.PutWebhookRequest) (contract.PutWebhookReply, error)
	Webhooks(context.Context) ([]contract.Webhook, error)
	DeleteWebhook(ctx context.Context, name string) error
	Deliveries(context.Context, contract.ListDeliveriesRequest) iter.Seq2[contract.Delivery, error]
	Redeliver(ctx context.Context, name, id string) (contract.Delivery, error)
}

// webhook needs a mesh that may send to this machine's loopback.
func (s webhookChecks) webhook(ctx context.Context) error {
	mesh, err := extended[webhookClient](s.Mesh)
	if err != nil {
		return err
	}
	r, err := listen(ctx)
	if err != nil {
		return err
	}
	defer r.close()

	s.removeAfterCheck("the webhook "+s.run, func(ctx context.Context) error { return mesh.DeleteWebhook(ctx, s.run) })
	request := contract.PutWebhookRequest{Name: s.run, URL: "ftp://" + r.address, Types: []string{events.TypeTurnStatus}}
	_, err = mesh.PutWebhook(ctx, request)
	if err := refused("a URL that is not HTTP", err, contract.InvalidArgument); err != nil {
		return err
	}
	request.URL = "http://" + r.address
	put, err := mesh.PutWebhook(ctx, request)
	if contract.CodeOf(err) == contract.InvalidArgument {
		return skip("the mesh refuses a receiver on 127.0.0.1, as it should unless --webhook-allow-private lists that")
	}
	if err != nil {
		return err
	}
	repeat, err := mesh.PutWebhook(ctx, request)
	if err != nil {
		return err
	}
	list, err := mesh.Webhooks(ctx)
	listed := slices.ContainsFunc(list, func(hook contract.Webhook) bool { return hook.Name == s.run && hook.URL == request.URL })
	err = errors.Join(err, expect(repeat == put, "a repeat of the put changed the secret"), expect(listed, "the webhook is not listed"))
	if err != nil {
		return err
	}
	return s.delivery(ctx, mesh, r, put.Secret)
}

// delivery requires the end of a turn to be sent, and to be sent again under the same id when that is asked for.
func (s webhookChecks) delivery(ctx context.Context, mesh webhookClient, r *receiver, secret string) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	ref, _, err := s.say(ctx, env.ID, s.script("", "echo ok"), "ok")
	if err != nil {
		return err
	}
	id, err := r.awaitEnd(ctx, ref, secret)
	if err != nil {
		return err
	}
	// A redelivery that is asked for while the first attempt is still in flight would be satisfied by that attempt.
	delivered := contract.ListDeliveriesRequest{Name: s.run, Status: contract.DeliveryDelivered}
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for found := false; !found; {
		_, found, err = find(mesh.Deliveries(ctx, delivered), func(delivery contract.Delivery) bool { return delivery.ID == id })
		if err == nil && !found {
			err = backoff.Wait(ctx)
		}
		if err != nil {
			return fmt.Errorf("wait until the delivery is listed as delivered: %w", err)
		}
	}
	if _, err := mesh.Redeliver(ctx, s.run, id); err != nil {
		return err
	}
	again, err := r.awaitEnd(ctx, ref, secret)
	if err != nil {
		return err
	}
	return expect(again == id, "the event came as %q, and then as %q", id, again)
}

// receiver is a server on loopback that passes on the requests that it gets.
type receiver struct {
	address  string
	requests chan signedRequest
	close    func()
}

type signedRequest struct {
	header http.Header
	body   []byte
}

func listen(ctx context.Context) (*receiver, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	// The tenant's other turns send events too. One that finds no room is refused, and comes again.
	const room = 256
	r := &receiver{address: listener.Addr().String(), requests: make(chan signedRequest, room)}
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(io.LimitReader(request.Body, contract.MaxMessageBytes))
		select {
		case r.requests <- signedRequest{request.Header, body}:
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}
	stop := wait.Go(ctx, func(context.Context) { _ = server.Serve(listener) })
	r.close = func() {
		server.Close()
		stop()
	}
	return r, nil
}

// awaitEnd returns the webhook-id of the next request which says that a turn has completed.
func (r *receiver) awaitEnd(ctx context.Context, ref contract.ControlRef, secret string) (id string, _ error) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return "", err
	}
	for {
		var request signedRequest
		select {
		case request = <-r.requests:
		case <-ctx.Done():
			return "", fmt.Errorf("wait for the turn's last event: %w", ctx.Err())
		}
		var event struct {
			Data contract.TurnStatusChange `json:"data"`
		}
		if err := errors.Join(verifier.Verify(request.body, request.header), jsonx.Unmarshal(request.body, &event)); err != nil {
			return "", fmt.Errorf("a request is not a signed event: %w", err)
		}
		if change := event.Data; change.ControlRef == ref && change.Status == contract.TurnCompleted {
			return request.header.Get(standardwebhooks.HeaderWebhookID), expect(change.Result != nil, "the turn's last event has no result")
		}
	}
}
