package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	queueGroup = "coordinators"
	// protocolVersion is what discovery reports. It is the version of the subjects and events, and not of the build.
	protocolVersion = "1.0.0"
	// pagedSubject is where nats.conf maps a tenant's turn.follow. It is the only request that crosses accounts with several replies.
	pagedSubject = "mesh.*.paged." + events.TurnFollow
	// briefDrain is how long a command of events.PoolBrief may go on once the coordinator is stopping.
	briefDrain = time.Second
	// maxCommands bounds the commands in progress for each tenant and operation. Most of them only wait.
	maxCommands = 4096
	// maxRefusals bounds the refusals in progress for each tenant.
	maxRefusals = 4096
)

var errServiceStopped = errors.New("the NATS service stopped: its connection closed, or it fell too far behind")

// service answers the cmd subjects and discovery.
type service struct {
	conn     *nats.Conn
	events   *lifecycle.Log
	commands *dispatcher

	// running has a bound for each tenant and operation, so that a crowd of readers shuts out neither a cancel nor another tenant.
	running  *wait.Pools[tenantOperation]
	refusals *wait.Pools[string]
	warnings rate.Sometimes
}

// tenantOperation has an empty op for all operations that do not exist.
type tenantOperation struct{ tenant, op string }

func newService(db *store.Store, commands *dispatcher) *service {
	return &service{
		conn: db.JetStream.Conn(), events: db.Events, commands: commands,
		running: wait.NewPools[tenantOperation](maxCommands), refusals: wait.NewPools[string](maxRefusals),
		warnings: rate.Sometimes{Interval: 10 * time.Second},
	}
}

// serve answers until ctx ends, and then lets the commands in progress drain.
func (s *service) serve(ctx context.Context, drainTimeout time.Duration, ready func()) error {
	ctx, stop := context.WithCancelCause(ctx)
	brief, endBrief := wait.Outlive(ctx, min(drainTimeout, briefDrain))
	defer endBrief()
	lasting, endLasting := wait.Outlive(ctx, drainTimeout)
	defer endLasting()
	defer func() {
		stop(nil)
		s.refusals.Close()
		s.running.Close()
		_ = s.conn.FlushTimeout(briefDrain) // This sends the last replies. A caller that misses one asks again.
	}()

	pools := map[events.Pool]context.Context{events.PoolBrief: brief, events.PoolLasting: lasting}
	unsubscribe, err := s.subscribe(func(msg *nats.Msg) { s.accept(pools, msg) }, func() { stop(errServiceStopped) })
	defer unsubscribe()
	if err != nil {
		return err
	}
	if err := jsio.AwaitSubscriptions(ctx, s.conn); err != nil {
		return err
	}
	ready()
	<-ctx.Done()
	if err := context.Cause(ctx); errors.Is(err, errServiceStopped) {
		return err
	}
	return nil
}

// subscribe passes every command to accept. It calls stopped if NATS ends the service.
// The caller must call unsubscribe even if there is an error.
func (s *service) subscribe(accept nats.MsgHandler, stopped func()) (unsubscribe func(), _ error) {
	var undo []func() error
	unsubscribe = func() {
		for _, f := range slices.Backward(undo) {
			_ = f() // It fails only on a closed connection.
		}
	}
	discovery, err := micro.AddService(s.conn, micro.Config{
		Name: "agentmesh", Version: protocolVersion, QueueGroup: queueGroup,
		Description: "Keyed sandboxes and resumable turns. Put your tenant in place of the wildcard.",
		DoneHandler: func(micro.Service) { stopped() },
	})
	if err != nil {
		return unsubscribe, err
	}
	undo = append(undo, discovery.Stop)
	// A micro.Request can only be answered before its handler returns, so the message is taken out of it.
	endpoint := micro.HandlerFunc(func(r micro.Request) {
		accept(&nats.Msg{Subject: r.Subject(), Reply: r.Reply(), Header: nats.Header(r.Headers()), Data: r.Data()})
	})
	for _, op := range events.Operations() {
		err := discovery.AddEndpoint(strings.ReplaceAll(op.Name, ".", "-"), endpoint,
			micro.WithEndpointSubject(events.CommandSubject("*", op.Name)),
			micro.WithEndpointMetadata(map[string]string{"type": events.CommandType(op.Name), "summary": op.Summary}))
		if err != nil {
			return unsubscribe, fmt.Errorf("add endpoint %s: %w", op.Name, err)
		}
	}
	// The wildcard gives a misspelt operation a typed error too.
	// A queue group receives each message once, however many of its subscriptions match.
	for _, subject := range []string{events.CommandSubject("*", ">"), pagedSubject} {
		subscription, err := s.conn.QueueSubscribe(subject, queueGroup, accept)
		if err != nil {
			return unsubscribe, err
		}
		undo = append(undo, subscription.Unsubscribe)
	}
	return unsubscribe, nil
}

// accept hands a message to a goroutine. It never blocks, because it runs in a NATS callback that all tenants share.
func (s *service) accept(pools map[events.Pool]context.Context, msg *nats.Msg) {
	received := time.Now()
	tenant, name := events.SplitSubject(msg.Subject)
	op, _ := events.Lookup(name) // An unknown operation is refused by answer.
	if !s.running.Of(tenantOperation{tenant, op.Name}).TryGo(func() { s.answer(pools[op.Pool], msg, received) }) {
		s.refuse(pools[events.PoolBrief], msg, tenant, op.Name)
	}
}

// answer carries out one message from a cmd subject.
func (s *service) answer(ctx context.Context, msg *nats.Msg, received time.Time) {
	cmd, malformed := decodeCommand(msg, received)
	op, unknown := events.Lookup(cmd.Op)
	switch {
	case unknown != nil:
		s.report(ctx, msg, cmd, nil, unknown)
	case cmd.unattended && op.Streamed:
		// It has no effect, and nowhere to send its pages.
	case malformed != nil:
		s.report(ctx, msg, cmd, nil, malformed)
	default:
		cmd.send = func(data []byte) error { return s.respond(msg, cmd.Reply(data, nil)) }
		data, err := s.commands.execute(ctx, cmd)
		s.report(ctx, msg, cmd, data, err)
	}
}

// refuse answers a command for which its tenant has no free slot. Like accept, it never blocks.
// So even decoding the command, to name it in the reply, is left to another goroutine.
func (s *service) refuse(ctx context.Context, msg *nats.Msg, tenant, op string) {
	received := time.Now()
	refusal := contract.Errorf(contract.ResourceExhausted,
		"this coordinator has %d such commands in progress; send it again shortly", maxCommands)
	telemetry.Commands.WithLabelValues(tenant, op, string(refusal.Code)).Inc()
	reporting := s.refusals.Of(tenant).TryGo(func() {
		cmd, _ := decodeCommand(msg, received)
		s.report(ctx, msg, cmd, nil, refusal)
	})
	if reporting {
		return
	}
	if msg.Reply != "" {
		_ = s.respond(msg, events.Command{Op: op}.Reply(nil, refusal)) // A caller that gets no reply asks again.
		return
	}
	s.warnings.Do(func() {
		zerolog.Ctx(ctx).Warn().Str("tenant", tenant).Str("op", op).
			Msg("commands without a reply subject are refused faster than that can be reported; use submit for bursts")
	})
}

// decodeCommand reads a message from a cmd subject. Even with an error, the command has enough to address a reply.
func decodeCommand(msg *nats.Msg, received time.Time) (command, error) {
	decoded, err := events.DecodeCommand(msg.Subject, msg.Header, msg.Data)
	cmd := command{Command: decoded, received: received, unattended: msg.Reply == ""}
	if cmd.unattended && cmd.ID == "" {
		cmd.ID = rand.Text() // The event with its reply needs one.
	}
	return cmd, err
}

// report sends a command's outcome to its caller. If nobody waits for it, it publishes the outcome as a lifecycle event.
func (s *service) report(ctx context.Context, msg *nats.Msg, cmd command, data []byte, err error) {
	op, _ := events.Lookup(cmd.Op)
	reply := cmd.Reply(data, err)
	switch {
	case !cmd.unattended:
		err = s.respond(msg, reply)
	case op.Durable && events.CheckTenant(cmd.Tenant) == nil:
		err = s.events.PublishReply(s.commands.asTenant(ctx, cmd.Tenant), cmd.Tenant, cmd.received, reply)
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("tenant", cmd.Tenant).Str("op", op.Name).Msg("a command's outcome reached nobody")
	}
}

func (s *service) respond(request *nats.Msg, reply events.Envelope) error {
	msg := nats.NewMsg(request.Reply)
	msg.Header.Set("Content-Type", events.StructuredContentType)
	msg.Data = reply.Encode()
	return s.conn.PublishMsg(msg)
}
