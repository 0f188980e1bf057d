package workercall

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// pulsePeriod is how often a worker asks whether the caller of a transfer is still there. That also shows that the worker is.
const pulsePeriod = grace / 5

// Transfer is a file on its way between a bridge and a sandbox. Its bytes pass through the store.
type Transfer struct {
	EnvironmentID string          `json:"environmentId"`
	Upload        contract.Upload `json:"upload"`
	// Object holds the bytes. The request for a download gives only its owner, and the reply gives the rest.
	Object model.Object `json:"object"`
	// MaxBytes is the size above which a download is refused.
	MaxBytes int64 `json:"maxBytes,omitzero"`
	// Info is set in the reply to a download.
	Info contract.FileInfo `json:"info,omitzero"`
}

// Transfer sends an [Upload] or a [Download], and waits for as long as the worker shows that it is still there.
func (c Caller) Transfer(ctx context.Context, env model.Environment, op string, transfer Transfer) (Transfer, error) {
	inbox, err := c.Conn.SubscribeSync(c.Conn.NewInbox())
	if err != nil {
		return Transfer{}, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	call := newMessage(env, op, jsonx.MustMarshal(transfer))
	call.Reply = inbox.Subject
	if err := c.Conn.PublishMsg(call); err != nil {
		return Transfer{}, unanswered(env, err)
	}
	reply, err := awaitReply(ctx, inbox)
	if err != nil {
		return Transfer{}, unanswered(env, err)
	}
	data, err := events.DecodeReply(reply.Data)
	if err != nil {
		return Transfer{}, err
	}
	var done Transfer
	err = jsonx.Unmarshal(data, &done)
	return done, err
}

// awaitReply answers the worker's pulses until its reply comes. A pulse is a message that expects an answer.
func awaitReply(ctx context.Context, inbox *nats.Subscription) (*nats.Msg, error) {
	for {
		waiting, cancel := context.WithTimeout(ctx, grace)
		msg, err := inbox.NextMsgWithContext(waiting)
		cancel()
		if err != nil || msg.Reply == "" {
			return msg, err
		}
		if err := msg.Respond(nil); err != nil {
			return nil, err
		}
	}
}

// WhileAwaited is for the worker that has received a transfer. It returns a context that ends when the caller is gone.
func WhileAwaited(ctx context.Context, conn *nats.Conn, call *nats.Msg) (_ context.Context, stop func()) {
	ctx, cancel := context.WithTimeout(ctx, contract.MaxTransferTime)
	stopPulse := wait.Every(ctx, pulsePeriod, func(ctx context.Context) {
		ctx, done := context.WithTimeout(ctx, grace)
		defer done()
		if _, err := conn.RequestWithContext(ctx, call.Reply, nil); err != nil {
			cancel()
		}
	})
	return ctx, func() {
		cancel()
		stopPulse()
	}
}
