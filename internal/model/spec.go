package model

import (
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Spec says what an environment is made from. Every instance of the environment is made from the same one.
type Spec struct {
	// Input has its backend and profile resolved. Its secret values are erased once no instance can need them.
	Input contract.CreateInput `json:"input"`
	// SecretsByName says that the secret values are read from the tenant's store again for each instance.
	SecretsByName bool `json:"secretsByName,omitzero"`
	// GitPassword is the secret value that the clone needs. It is erased with the others.
	GitPassword string               `json:"gitPassword,omitzero"`
	Evaluation  *contract.Evaluation `json:"evaluation,omitzero"`
	// Masked keeps the secret values that the sandbox may hold until it has ended, so that its output can be masked.
	Masked []string `json:"masked,omitzero"`
	// Fork is set for an environment from fork.create, and Exact for one from exact.create.
	Fork  *Fork  `json:"fork,omitzero"`
	Exact *Exact `json:"exact,omitzero"`
	// Image is the tarball of an imported image. It is looked up again for each instance.
	Image Object `json:"image,omitzero"`
}

// Fork is what an environment that was made from a checkpoint has besides its input.
type Fork struct {
	Ref          contract.Fork                 `json:"ref"`
	Confidential *contract.ConfidentialRequest `json:"confidential,omitzero"`
	Content      Content                       `json:"content"`
}

// Exact is what an exact environment has besides its input.
type Exact struct {
	Resources contract.ExactResources `json:"resources"`
	// ProvisionTimeout, if set, takes the place of the worker's --ready-timeout.
	ProvisionTimeout contract.Millis `json:"provisionTimeoutMs,omitzero"`
}

// Object names a large stream of bytes in the store. Only a complete write returns one.
type Object struct {
	// Owner is what the object belongs to. If several writers have the same owner, each has its own Version.
	Owner   string `json:"owner"`
	Version string `json:"version"`
	Bytes   int64  `json:"bytes"`
}

// LoadTime returns how much longer a start may take because it has to read an image or a checkpoint.
func (s Spec) LoadTime() time.Duration {
	const bytesPerSecond = 2 << 20
	size := s.Image.Bytes
	if s.Fork != nil {
		size += s.Fork.Content.Object.Bytes
	}
	return time.Duration(size/bytesPerSecond) * time.Second
}

// KnownSecrets returns the secret values that the sandbox was given or has inherited.
func (s Spec) KnownSecrets() []string {
	secrets := slices.Collect(maps.Values(s.Input.Secrets.Values))
	secrets = append(secrets, s.GitPassword)
	// Inherited values come last. If a fork cannot inherit them all, it then drops those of its oldest ancestors.
	return distinct(append(secrets, s.Masked...))
}

func (s *Spec) eraseSecrets() {
	s.GitPassword = ""
	if s.Input.Secrets.Values != nil {
		s.Input.Secrets = s.Input.Secrets.WithoutValues()
	}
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
