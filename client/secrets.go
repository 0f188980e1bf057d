package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// secrets holds Client's methods for stored secrets.
type secrets struct{ caller *caller }

// PutSecret stores or replaces a secret, which a create can then name. Sandboxes that exist keep the old value.
func (c *secrets) PutSecret(ctx context.Context, name, value string) (contract.Secret, error) {
	reply, err := call[contract.SecretReply](ctx, c.caller, events.SecretPut, contract.PutSecretRequest{Name: name, Value: value})
	return reply.Secret, err
}

// Secrets lists the tenant's secrets, without their values.
func (c *secrets) Secrets(ctx context.Context) ([]contract.Secret, error) {
	reply, err := call[contract.ListSecretsReply](ctx, c.caller, events.SecretList, contract.Empty{})
	return reply.Secrets, err
}

// DeleteSecret removes a secret, if it is stored.
func (c *secrets) DeleteSecret(ctx context.Context, name string) error {
	return c.caller.do(ctx, events.SecretDelete, contract.DeleteSecretRequest{Name: name})
}
