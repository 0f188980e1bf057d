package state

import (
	"maps"
	"slices"
)

// KnownSecrets returns the secret values that the environment's sandbox was given or has inherited.
func (e Environment) KnownSecrets() []string {
	secrets := slices.Collect(maps.Values(e.Input.Secrets.Values))
	secrets = append(secrets, e.GitPassword)
	// A fork's own come first, so that those of its oldest ancestors are the ones that InheritedSecrets leaves out.
	return distinct(append(secrets, e.Masked...))
}

// KnownSecrets returns the secret values that the turn brings to its sandbox, until it ends.
func (t Turn) KnownSecrets() []string {
	model := t.Input.Options().Model
	secrets := append(slices.Collect(maps.Values(t.Secrets)), model.APIKey)
	for _, file := range model.AuthFiles {
		secrets = append(secrets, file.Content)
	}
	return distinct(secrets)
}

// InheritedSecrets returns the source's secret values, which a fork's files may hold even if they have been replaced since.
func (c Checkpoint) InheritedSecrets() (secrets []string) {
	room := 48 << 10 // This much fits in a record beside the largest input.
	for _, secret := range c.Masked {
		if len(secret) <= room {
			secrets, room = append(secrets, secret), room-len(secret)
		}
	}
	return secrets
}

// distinct drops empty values and repeats, and keeps the order.
func distinct(values []string) []string {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(values, func(value string) bool {
		repeated := seen[value]
		seen[value] = true
		return repeated
	})
}
