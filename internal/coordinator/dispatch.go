package coordinator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// call is a command and how it arrived.
type call struct {
	events.Command
	// received is when the command reached the mesh: for a submitted one, when it was stored.
	received  time.Time
	submitted bool
	// unattended says that the reply becomes a lifecycle event.
	unattended bool
	// send delivers an early reply of a streamed operation.
	send func(data json.RawMessage) error
}

// key returns the caller's idempotency key: the one in the data, or the one in
// the envelope, or for a submitted command its identity, since it may be redelivered.
func (c call) key(field, inData string) (string, error) {
	switch {
	case c.IdempotencyKey != "" && inData != "" && c.IdempotencyKey != inData:
		return "", contract.Errorf(contract.InvalidArgument, "%s and the Idempotency-Key differ; send one, or the same value in both", field).WithField(field)
	case inData != "":
		return inData, nil
	case c.IdempotencyKey != "":
		return c.IdempotencyKey, contract.CheckID("Idempotency-Key", c.IdempotencyKey)
	case c.submitted:
		return "submit-" + kv.Hash(c.Source, c.ID), nil
	default:
		return "", nil
	}
}

// retries reports whether the command makes a new attempt at what failed at some time. Only one that came
// after the failure does. Those that raced with it, and so read the record again, or were stored before it, share its outcome.
func (c call) retries(failedAt time.Time, reads int) bool {
	return reads == 1 && (!c.submitted || c.received.After(failedAt))
}

// refuseInlineSecret refuses secret values in a command that was stored unsealed.
func (c call) refuseInlineSecret(field string, present bool) error {
	if c.submitted && present {
		return contract.Errorf(contract.InvalidArgument, "%s holds a secret value, and submit stores commands unsealed; name a stored secret, or send this one on cmd or over HTTP", field).WithField(field)
	}
	return nil
}

// handler carries out one operation and returns its reply's data.
type handler func(context.Context, call) (json.RawMessage, error)

// parsed makes a handler of a function that takes what parse returns.
func parsed[Request, Reply any](parse func([]byte) (Request, error), handle func(context.Context, call, Request) (Reply, error)) handler {
	return func(ctx context.Context, c call) (json.RawMessage, error) {
		request, err := parse(c.Data)
		if err != nil {
			return nil, err
		}
		reply, err := handle(ctx, c, request)
		if err != nil {
			return nil, err
		}
		return jsonx.Marshal(reply)
	}
}

// decoded makes a handler of a function that takes a request struct.
func decoded[Request, Reply any](handle func(context.Context, call, Request) (Reply, error)) handler {
	return parsed(func(data []byte) (request Request, err error) {
		err = contract.Decode(data, &request)
		return request, err
	}, handle)
}

func (c *Coordinator) routes() map[string]handler {
	return map[string]handler{
		events.ProviderList: decoded(c.listProviders),
		events.EventList:    decoded(c.listEvents),
		events.EnvCreate:    parsed(contract.ParseCreate, c.create),
		events.EnvGet:       decoded(c.getEnvironment),
		events.EnvList:      decoded(c.listEnvironments),
		events.EnvExtend:    decoded(c.extend),
		events.EnvDestroy:   decoded(c.destroy),
		events.EnvExec:      decoded(c.exec),
		events.EnvRead:      passedOn[contract.ReadRequest](c),
		events.EnvWrite:     passedOn[contract.WriteRequest](c),
		events.EnvObserve:   decoded(c.observe),
		events.EnvPlacement: decoded(c.placement),
		events.TurnStart:    parsed(contract.ParseStartTurn, c.startTurn),
		events.TurnGet:      decoded(c.getTurn),
		events.TurnList:     decoded(c.listTurns),
		events.TurnEvents:   decoded(c.turnEvents),
		events.TurnFollow:   decoded(c.follow),
		events.TurnCancel:   decoded(c.cancel),
		events.SecretPut:    decoded(c.putSecret),
		events.SecretList:   decoded(c.listSecrets),
		events.SecretDelete: decoded(c.deleteSecret),

		events.InteractionRespond: decoded(c.respondToInteraction),
		events.TokenCreate:        decoded(c.createToken),
		events.QueueList:          decoded(c.listQueues),
		events.UsageList:          decoded(c.listUsage),
		events.ProfilePut:         parsed(contract.ParsePutProfile, c.putProfile),
		events.ProfileGet:         decoded(c.getProfile),
		events.ProfileList:        decoded(c.listProfiles),
		events.ProfileDelete:      decoded(c.deleteProfile),
		events.ProfileValidate:    parsed(contract.ParseValidateProfile, c.validateProfile),

		events.ProfileCheck:  parsed(contract.ParseCheckProfile, c.checkProfile),
		events.HeldOutPut:    decoded(c.putHeldOut),
		events.HeldOutGet:    decoded(c.getHeldOut),
		events.HeldOutList:   decoded(c.listHeldOut),
		events.HeldOutDelete: decoded(c.deleteHeldOut),

		events.CheckpointCreate:  decoded(c.createCheckpoint),
		events.CheckpointLookup:  decoded(c.lookupCheckpoint),
		events.CheckpointGet:     decoded(c.getCheckpoint),
		events.CheckpointList:    decoded(c.listCheckpoints),
		events.CheckpointDelete:  decoded(c.cleanUp(contract.CleanupCheckpoint, c.deleteCheckpoint)),
		events.ForkCreate:        decoded(c.createFork),
		events.ForkLookup:        decoded(c.lookupFork),
		events.ForkDestroy:       decoded(c.cleanUp(contract.CleanupFork, c.destroyFork)),
		events.AttestationVerify: decoded(c.verifyAttestation),

		events.ImageList:     decoded(c.listImages),
		events.ImageDelete:   decoded(c.deleteImage),
		events.ExactCreate:   decoded(c.createExact),
		events.ExactGet:      decoded(c.getExact),
		events.ExactList:     decoded(c.listExact),
		events.ExactRead:     passedOn[contract.ExactReadRequest](c),
		events.ExactWrite:    passedOn[contract.ExactWriteRequest](c),
		events.ProcessSpawn:  decoded(c.spawn),
		events.ProcessList:   passedOn[contract.EnvironmentRequest](c),
		events.ProcessGet:    passedOn[contract.GetProcessRequest](c),
		events.ProcessOutput: passedOn[contract.OutputRequest](c),
		events.ProcessKill:   passedOn[contract.KillRequest](c),

		events.TerminalAttach: changeTerminal[contract.AttachRequest](c),
		events.TerminalDetach: changeTerminal[contract.TerminalRequest](c),
		events.TerminalClose:  changeTerminal[contract.TerminalRequest](c),
		events.TerminalList:   passedOn[contract.EnvironmentRequest](c),
		events.TerminalEvents: passedOn[contract.TerminalEventsRequest](c),
		events.TerminalInput:  passedOn[contract.TerminalInputRequest](c),
		events.TerminalResize: passedOn[contract.ResizeRequest](c),
	}
}

// execute carries out a command within its operation's deadline.
func (c *Coordinator) execute(ctx context.Context, cmd call) (json.RawMessage, error) {
	if err := events.CheckTenant(cmd.Tenant); err != nil {
		return nil, contract.Errorf(contract.InvalidArgument, "%v", err)
	}
	op, err := events.Lookup(cmd.Op)
	if err != nil {
		return nil, err
	}
	if cmd.submitted && !op.Durable {
		return nil, contract.Errorf(contract.Unsupported, "%s cannot be submitted; request it on %s", op.Name, events.CommandSubject(cmd.Tenant, op.Name))
	}
	ctx, cancel := context.WithTimeout(c.asTenant(ctx, cmd.Tenant), op.Deadline())
	defer cancel()
	ctx, span := telemetry.Start(telemetry.Continue(ctx, cmd.TraceParent), op.Name, "tenant", cmd.Tenant)
	cmd.TraceParent = cmp.Or(telemetry.Parent(ctx), cmd.TraceParent)
	began, failure := time.Now(), ""
	var data json.RawMessage
	if err = c.rates.take(cmd.Tenant, op.Name, c.store.Tenants.Get(cmd.Tenant).Limits.Rate); err == nil {
		data, err = c.handlers[op.Name](ctx, cmd)
	}
	if stopsWork(op.Name) && errors.Is(err, jsio.ErrFull) {
		// Without a retry hint, a client sends it again by itself.
		err = contract.Errorf(contract.Unavailable, "the disk of the mesh's store is full, and this could not be recorded yet; send the request again")
	}
	if err != nil {
		failure = string(contract.Public(err).Code)
	}
	span.End(failure)
	telemetry.Commands.WithLabelValues(cmd.Tenant, op.Name, cmp.Or(failure, "ok")).Inc()
	telemetry.CommandTime.WithLabelValues(op.Name).Observe(telemetry.Since(began))
	if code := contract.CodeOf(err); err != nil && (code == "" || code == contract.Unavailable) && !errors.Is(err, context.Canceled) {
		zerolog.Ctx(ctx).Warn().Err(err).Str("tenant", cmd.Tenant).Str("op", op.Name).Msg("command failed")
	}
	return data, err
}
