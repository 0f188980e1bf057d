package contract

import (
	"strings"
	"time"
)

// PutSecretRequest is the data of secret.put, which stores or replaces a value.
// No operation returns that value.
type PutSecretRequest struct {
	// Name is also that of the environment variable which holds the value in a sandbox.
	Name  string `json:"name" is:"required,id"`
	Value string `json:"value" is:"required,min=1"`
}

// Check refuses what no environment variable can hold.
func (r PutSecretRequest) Check() error {
	if strings.ContainsAny(r.Name, "=\x00") {
		return violate("name", `must not hold "=" or NUL`)
	}
	if strings.Contains(r.Value, "\x00") {
		return violate("value", "must not hold NUL")
	}
	return nil
}

// Secret is all that can be read of a stored secret.
type Secret struct {
	Name      string    `json:"name"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// SecretReply answers secret.put.
type SecretReply struct {
	Secret Secret `json:"secret"`
}

// ListSecretsReply answers secret.list, with all of a tenant's secrets by name.
type ListSecretsReply struct {
	Secrets []Secret `json:"secrets"`
}

// DeleteSecretRequest is the data of secret.delete. A name that is not stored is no error.
type DeleteSecretRequest struct {
	Name string `json:"name" is:"required,id"`
}
