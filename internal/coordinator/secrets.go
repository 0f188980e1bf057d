package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/state"
)

func (c *Coordinator) putSecret(ctx context.Context, cmd call, request contract.PutSecretRequest) (contract.SecretReply, error) {
	secret, err := c.store.PutSecret(ctx, cmd.Tenant, request.Name, request.Value)
	return contract.SecretReply{Secret: secret}, err
}

func (c *Coordinator) listSecrets(ctx context.Context, cmd call, _ contract.Empty) (contract.ListSecretsReply, error) {
	secrets, err := c.store.Secrets(ctx, cmd.Tenant)
	return contract.ListSecretsReply{Secrets: secrets}, err
}

func (c *Coordinator) deleteSecret(ctx context.Context, cmd call, request contract.DeleteSecretRequest) (contract.Empty, error) {
	return contract.Empty{}, c.store.DeleteSecret(ctx, cmd.Tenant, request.Name)
}

// beginAttempt queues an environment with the present values of the secrets
// that it names. They are copied to its record, so that every resend of this
// attempt has the same ones.
func (c *Coordinator) beginAttempt(ctx context.Context, env *state.Environment, lifetime state.Lifetime) error {
	if env.SecretsByName {
		values := map[string]string{}
		for _, name := range env.Input.Secrets.WithoutValues().Names {
			value, stored, err := c.store.SecretValue(ctx, env.Tenant, name)
			if err != nil {
				return err
			}
			if !stored {
				return contract.Errorf(contract.FailedPrecondition, "there is no secret named %.64q; store it with secret.put", name).WithField("input.secrets")
			}
			values[name] = value
		}
		env.Input.Secrets = contract.Secrets{Values: values}
		if len(jsonx.MustMarshal(env.Input)) > contract.MaxMessageBytes {
			return contract.Errorf(contract.TooLarge, "with its secrets' values the input is larger than the limit of %d KiB; name fewer", contract.MaxMessageBytes>>10).
				WithField("input.secrets")
		}
	}
	return env.BeginAttempt(lifetime)
}
