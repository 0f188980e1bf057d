package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// secretHandlers store the tenants' secrets, and look them up for a create. No reply ever holds a value.
type secretHandlers struct{ stored store.Named[model.Secret] }

func (h secretHandlers) addRoutes(r routes) {
	r[events.SecretPut] = decoded(h.put)
	r[events.SecretList] = decoded(h.list)
	r[events.SecretDelete] = decoded(h.delete)
}

func (h secretHandlers) put(ctx context.Context, cmd command, request contract.PutSecretRequest) (contract.SecretReply, error) {
	about := contract.Secret{Name: request.Name, UpdatedAt: store.Now()}
	return contract.SecretReply{Secret: about}, h.stored.Put(ctx, cmd.Tenant, model.Secret{About: about, Value: request.Value})
}

func (h secretHandlers) list(ctx context.Context, cmd command, _ contract.Empty) (contract.ListSecretsReply, error) {
	secrets, err := store.Summaries(ctx, h.stored, cmd.Tenant, func(secret model.Secret) contract.Secret { return secret.About })
	return contract.ListSecretsReply{Secrets: secrets}, err
}

func (h secretHandlers) delete(ctx context.Context, cmd command, request contract.DeleteSecretRequest) (contract.Empty, error) {
	return contract.Empty{}, h.stored.Delete(ctx, cmd.Tenant, request.Name)
}

// value returns the value of a secret that the given field of a request names.
func (h secretHandlers) value(ctx context.Context, tenant, name, field string) (string, error) {
	secret, stored, err := h.stored.Get(ctx, tenant, name)
	if err == nil && !stored {
		return "", contract.Errorf(contract.FailedPrecondition,
			"there is no secret named %s; store it with secret.put", contract.QuoteSecretName(name)).WithField(field)
	}
	return secret.Value, err
}

// resolve copies the present values of the secrets that an environment names into its record.
func (h secretHandlers) resolve(ctx context.Context, env *model.Environment) (err error) {
	if env.SecretsByName {
		values := map[string]string{}
		for _, name := range env.Input.Secrets.WithoutValues().Names {
			if values[name], err = h.value(ctx, env.Tenant, name, "input.secrets"); err != nil {
				return err
			}
		}
		env.Input.Secrets = contract.Secrets{Values: values}
	}
	git, _ := workspace.Check(env.Input.Workspace)
	if git.Secret == "" {
		return nil
	}
	env.GitPassword = env.Input.Secrets.Values[git.Secret]
	if env.GitPassword == "" {
		env.GitPassword, err = h.value(ctx, env.Tenant, git.Secret, "input.workspace.providerOptions.gitSecret")
	}
	return err
}
