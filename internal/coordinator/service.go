package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	queueGroup       = "coordinators"
	unknownOperation = ""
	briefDrain       = time.Second
	// protocolVersion is what discovery reports: that of the subjects and events, not of the build.
	protocolVersion = "1.0.0"
	// pagedSubject is where nats.conf sends a tenant's turn.follow, so that only it crosses accounts as a request with several replies.
	pagedSubject = "mesh.*.paged." + events.TurnFollow
)

// serveCommands answers the cmd subjects and discovery until ctx ends.
func (c *Coordinator) serveCommands(ctx context.Context, ready func()) error {
	conn := c.store.JetStream.Conn()
	// Each tenant and operation has its own bound, so that a crowd of readers cannot shut out a cancel, or another tenant.
	pools := wait.NewPools[[2]string](maxCommands)
	ctx, stop := context.WithCancelCause(ctx)
	// Once it stops, commands get a moment to finish, and a caller that is still waiting then asks another coordinator. An exec cannot.
	brief, endBrief := wait.Outlive(ctx, min(c.config.DrainTimeout, briefDrain))
	defer endBrief()
	long, endLong := wait.Outlive(ctx, c.config.DrainTimeout)
	defer endLong()
	defer func() { _ = conn.FlushTimeout(briefDrain) }() // For the last replies.
	defer pools.Close()
	overload := newOverload(c)
	defer overload.close()
	defer stop(nil)

	accept := func(msg *nats.Msg) {
		received, work := time.Now(), brief
		tenant, op := events.SplitSubject(msg.Subject)
		if c.handlers[op] == nil {
			op = unknownOperation
		} else if op == events.EnvExec {
			work = long
		}
		if !pools.Of([2]string{tenant, op}).TryGo(func() { c.answer(work, msg, received) }) {
			overload.refuse(brief, msg, tenant, op)
		}
	}

	errStopped := errors.New("the NATS service stopped: its connection closed, or it fell too far behind")
	service, err := micro.AddService(conn, micro.Config{
		Name: "agentmesh", Version: protocolVersion, QueueGroup: queueGroup,
		Description: "Keyed sandboxes and resumable turns. Put your tenant in place of the wildcard.",
		DoneHandler: func(micro.Service) { stop(errStopped) },
	})
	if err != nil {
		return err
	}
	defer service.Stop() //nolint:errcheck // It fails only on a closed connection.
	for _, op := range events.Operations() {
		// Replies bypass the request's own methods, which must be called before the handler returns.
		err := service.AddEndpoint(strings.ReplaceAll(op.Name, ".", "-"),
			micro.HandlerFunc(func(r micro.Request) {
				accept(&nats.Msg{Subject: r.Subject(), Reply: r.Reply(), Header: nats.Header(r.Headers()), Data: r.Data()})
			}),
			micro.WithEndpointSubject(events.CommandSubject("*", op.Name)),
			micro.WithEndpointMetadata(map[string]string{"type": events.CommandType(op.Name), "summary": op.Summary}))
		if err != nil {
			return fmt.Errorf("add endpoint %s: %w", op.Name, err)
		}
	}
	// A misspelt operation gets a typed error too. A queue group receives each
	// message once, however many of its subscriptions match.
	for _, subject := range []string{events.CommandSubject("*", ">"), pagedSubject} {
		others, err := conn.QueueSubscribe(subject, queueGroup, accept)
		if err != nil {
			return err
		}
		defer others.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	}
	if err := jsio.AwaitSubscriptions(ctx, conn); err != nil {
		return err
	}

	ready()
	<-ctx.Done()
	if err := context.Cause(ctx); errors.Is(err, errStopped) {
		return err
	}
	return nil
}

// newCall describes a command from a cmd subject. One that has no reply subject needs an id for its reply event.
func newCall(command events.Command, msg *nats.Msg, received time.Time) call {
	cmd := call{Command: command, received: received, unattended: msg.Reply == ""}
	if cmd.unattended {
		cmd.ID = cmp.Or(cmd.ID, rand.Text())
	}
	return cmd
}

// answer carries out one message from a cmd subject.
func (c *Coordinator) answer(ctx context.Context, msg *nats.Msg, received time.Time) {
	command, malformed := events.DecodeCommand(msg.Subject, msg.Header, msg.Data)
	cmd := newCall(command, msg, received)
	switch op, unknown := events.Lookup(command.Op); {
	case unknown != nil:
		c.report(ctx, msg, cmd, nil, unknown)
	case cmd.unattended && op.Streamed: // It has no effect, and nowhere to send its pages.
	case malformed != nil:
		c.report(ctx, msg, cmd, nil, malformed)
	default:
		cmd.send = func(data json.RawMessage) error { return c.respond(msg, cmd.Reply(data, nil)) }
		data, err := c.execute(ctx, cmd)
		c.report(ctx, msg, cmd, data, err)
	}
}

// report sends a command's outcome to its caller or, if nobody waits for it, publishes it as an event.
func (c *Coordinator) report(ctx context.Context, msg *nats.Msg, cmd call, data json.RawMessage, err error) {
	op, _ := events.Lookup(cmd.Op)
	switch reply := cmd.Reply(data, err); {
	case !cmd.unattended:
		err = c.respond(msg, reply)
	case op.Durable && events.CheckTenant(cmd.Tenant) == nil:
		err = c.store.Events.PublishReply(c.asTenant(ctx, cmd.Tenant), cmd.Tenant, cmd.received, reply)
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("tenant", cmd.Tenant).Str("op", op.Name).Msg("a command's outcome reached nobody")
	}
}

func (c *Coordinator) respond(request *nats.Msg, reply events.Envelope) error {
	msg := nats.NewMsg(request.Reply)
	msg.Header.Set("Content-Type", events.StructuredContentType)
	msg.Data = reply.Encode()
	return c.store.JetStream.Conn().PublishMsg(msg)
}
