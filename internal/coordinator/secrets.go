package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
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
		err = contract.Errorf(contract.FailedPrecondition, "there is no secret named %s; store it with secret.put", contract.QuoteSecretName(name)).
			WithField(field)
	}
	return secret.Value, err
}
