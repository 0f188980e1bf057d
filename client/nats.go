package client

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// followBuffer is how many pages may wait for a slow loop. Later ones are dropped, and asked for again.
const followBuffer = 1024

type natsTransport struct {
	conn   *nats.Conn
	tenant string
}

func (t natsTransport) command(op string, data []byte) events.Command {
	return events.Command{Tenant: t.tenant, Op: op, Source: "/agentmesh/client", Data: data}
}

func (t natsTransport) call(ctx context.Context, op string, data []byte) (json.RawMessage, error) {
	return natsio.Request(ctx, t.conn, t.command(op, data))
}

func (t natsTransport) follow(ctx context.Context, request contract.FollowRequest, receive func(contract.EventPage) bool) error {
	ctx, cancel := natsio.WhileConnected(ctx, t.conn)
	defer cancel()
	replies := make(chan *nats.Msg, followBuffer)
	inbox, err := t.conn.ChanSubscribe(t.conn.NewInbox(), replies)
	if err != nil {
		return err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	msg := t.command(events.TurnFollow, jsonx.MustMarshal(request)).Message()
	msg.Reply = inbox.Subject
	if t.conn.PublishMsg(msg) != nil {
		return natsio.ErrNoReply
	}

	for {
		select {
		case <-ctx.Done():
			return natsio.ErrNoReply
		case <-time.After(2 * events.FollowHeartbeat):
			return natsio.ErrNoReply
		case msg = <-replies:
		}
		if len(msg.Data) == 0 {
			return natsio.ErrNoCoordinator // The server's own "no responders".
		}
		data, err := events.DecodeReply(msg.Data)
		if err != nil {
			return err
		}
		var page contract.EventPage
		if err := jsonx.Unmarshal(data, &page); err != nil {
			return err
		}
		if !receive(page) || page.Again {
			return nil
		}
	}
}
