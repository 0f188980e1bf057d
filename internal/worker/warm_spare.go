package worker

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// wantSpare asks for a new environment's agent to be started before its first turn. In a burst of creates, some go without.
func (a *warmAgents) wantSpare(env model.Environment) {
	_, keeps := a.keeper()
	if _, isAgent := a.backends[env.Input.Backend].(acp.Backend); !keeps || !isAgent || !env.Ready() {
		return
	}
	select {
	case a.created <- env:
	default:
	}
}

// serveSpares lists one spare at a time, so that they stay within the limit, and starts them side by side.
func (a *warmAgents) serveSpares(ctx context.Context, starting *wait.Pool) {
	for {
		select {
		case <-ctx.Done():
			return
		case env := <-a.created:
			ctx := zerolog.Ctx(ctx).With().Str("environment", env.ID).Logger().WithContext(redact.With(ctx, env.KnownSecrets()...))
			spare, listed, err := a.listSpare(ctx, env)
			reportSpare(ctx, err)
			if listed {
				starting.TryGo(func() { reportSpare(ctx, spare.Start(ctx)) })
			}
		}
	}
}

func spareName(env model.Environment) string { return "spare-" + env.ID }

func reportSpare(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Info().Err(redact.Error(ctx, err)).Msg("the agent was not started ahead of its first turn")
	}
}

// listSpare puts a spare on the record, if there is room for it. No agent that has served a turn gives way to one.
func (a *warmAgents) listSpare(ctx context.Context, env model.Environment) (_ acp.Spare, listed bool, _ error) {
	backend := a.backends[env.Input.Backend].(acp.Backend)
	turn := agents.Turn{
		Ref:       contract.ControlRef{RunID: spareName(env), EnvironmentID: env.ID},
		SandboxID: env.Instance.SandboxID, Generation: env.Instance.Generation,
		Environment: env.Input, Secrets: map[string]string{}, KnownSecrets: redact.Known(ctx),
	}
	turn.Gateway = routeOf(a.worker, env, turn.Ref.RunID, nil)
	for _, name := range acp.SecretNames(backend.Agent, env.Input, contract.TurnInput{}) {
		secret, _, err := a.db.Secrets.Get(ctx, env.Tenant, name)
		if err != nil {
			return acp.Spare{}, false, err
		}
		turn.Secrets[name] = secret.Value
	}
	// Some agents must be started differently if they may ask questions. A tenant's next turn is most likely to be like its last.
	latest, _ := a.asks.Load(env.Tenant)
	asks, _ := latest.(contract.BackendInteractions)
	spare, possible := backend.PlanSpare(turn, asks)
	if !possible {
		return spare, false, nil
	}
	idle, _, err := a.survey(ctx)
	if err != nil || len(idle) >= a.config.MaxWarm {
		return spare, false, err
	}
	keeper, _ := a.keeper()
	entry := spare.Entry(keeper)
	record, err := a.records.Change(ctx, turn.SandboxID, func(record *model.Agents) error {
		record.Tenant, record.EnvironmentID, record.SandboxID = env.Tenant, env.ID, turn.SandboxID
		return record.AddSpare(entry)
	})
	_, listed = record.SpareFor(entry)
	return spare, listed && err == nil, err
}
