package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/state"
)

func (c *Coordinator) putSecret(ctx context.Context, cmd call, request contract.PutSecretRequest) (contract.SecretReply, error) {
	about := contract.Secret{Name: request.Name, UpdatedAt: state.Now()}
	return contract.SecretReply{Secret: about}, c.store.Secrets.Put(ctx, cmd.Tenant, state.Secret{About: about, Value: request.Value})
}

func (c *Coordinator) listSecrets(ctx context.Context, cmd call, _ contract.Empty) (contract.ListSecretsReply, error) {
	secrets, err := state.Summaries(ctx, c.store.Secrets, cmd.Tenant, func(secret state.Secret) contract.Secret { return secret.About })
	return contract.ListSecretsReply{Secrets: secrets}, err
}

func (c *Coordinator) deleteSecret(ctx context.Context, cmd call, request contract.DeleteSecretRequest) (contract.Empty, error) {
	return contract.Empty{}, c.store.Secrets.Delete(ctx, cmd.Tenant, request.Name)
}

func (c *Coordinator) requireSecret(ctx context.Context, tenant, name, field string) (string, error) {
	secret, stored, err := c.store.Secrets.Get(ctx, tenant, name)
	if err == nil && !stored {
		err = contract.Errorf(contract.FailedPrecondition, "there is no secret named %.64q; store it with secret.put", name).WithField(field)
	}
	return secret.Value, err
}

// beginAttempt queues an environment with the present values of the secrets
// that it names. They are copied to its record, so that every resend of this
// attempt has the same ones.
func (c *Coordinator) beginAttempt(ctx context.Context, env *state.Environment, lifetime state.Lifetime) (err error) {
	if env.SecretsByName {
		values := map[string]string{}
		for _, name := range env.Input.Secrets.WithoutValues().Names {
			if values[name], err = c.requireSecret(ctx, env.Tenant, name, "input.secrets"); err != nil {
				return err
			}
		}
		env.Input.Secrets = contract.Secrets{Values: values}
	}
	if git, _ := workspace.Check(env.Input.Workspace); git.Secret != "" {
		if env.GitPassword = env.Input.Secrets.Values[git.Secret]; env.GitPassword == "" {
			if env.GitPassword, err = c.requireSecret(ctx, env.Tenant, git.Secret, "input.workspace.providerOptions.gitSecret"); err != nil {
				return err
			}
		}
	}
	if len(jsonx.MustMarshal(env.Input)) > contract.MaxMessageBytes {
		return contract.Errorf(contract.TooLarge, "with its named secrets and profile the input is larger than the limit of %d KiB; name fewer or smaller ones", contract.MaxMessageBytes>>10).
			WithField("input")
	}
	return env.BeginAttempt(lifetime)
}
