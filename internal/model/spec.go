package model

import (
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Spec says what an environment is made from. Every instance of the environment is made from the same one.
type Spec struct {
	// Input has its backend and profile resolved. Its secret values are erased once the environment is ready.
	Input contract.CreateInput `json:"input"`
	// ProfileName is set if the profile was a stored one.
	ProfileName string `json:"profileName,omitzero"`
	// SecretsByName says that the secret values are read from the tenant's store again for each instance.
	SecretsByName bool `json:"secretsByName,omitzero"`
	// Secrets keeps those values for the wakes of an environment that outlives its sandbox, until it is destroyed.
	Secrets map[string]string `json:"secrets,omitzero"`
	// GitPassword is the secret value that the clone needs. It is erased with the others.
	GitPassword string               `json:"gitPassword,omitzero"`
	Evaluation  *contract.Evaluation `json:"evaluation,omitzero"`
	// Masked keeps the other secret values that the sandbox may hold until it has ended, so that its output can be masked.
	Masked []string `json:"masked,omitzero"`
	// Fork is set for an environment from fork.create, and Exact for one from exact.create.
	Fork  *Fork  `json:"fork,omitzero"`
	Exact *Exact `json:"exact,omitzero"`
	// Template is set if the input names a checkpoint to start from.
	Template *Template `json:"template,omitzero"`
	// Image is the tarball of an imported image. It is looked up again for each instance.
	Image Object `json:"image,omitzero"`
}

// Fork is what an environment that was made from a checkpoint has besides its input.
type Fork struct {
	Ref          contract.Fork                 `json:"ref"`
	Confidential *contract.ConfidentialRequest `json:"confidential,omitzero"`
	Content      Content                       `json:"content"`
}

// Template is the checkpoint from whose files an environment starts.
type Template struct {
	CheckpointID string  `json:"checkpointId"`
	Content      Content `json:"content"`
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

// SetupTime is how much longer a start may take if it has a setup command.
const SetupTime = 15 * time.Minute

// LoadTime returns how much longer a start may take because it has to read an image or a checkpoint.
func (s Spec) LoadTime() time.Duration {
	const bytesPerSecond = 2 << 20
	size := s.Image.Bytes
	if s.Fork != nil {
		size += s.Fork.Content.Size()
	}
	if s.Template != nil {
		size += s.Template.Content.Size()
	}
	return time.Duration(size/bytesPerSecond) * time.Second
}

// KnownSecrets returns the secret values that the sandbox was given or has inherited.
func (s Spec) KnownSecrets() []string {
	secrets := slices.Collect(maps.Values(s.Input.Secrets.Values))
	secrets = append(slices.AppendSeq(secrets, maps.Values(s.Secrets)), s.GitPassword)
	// Inherited values come last. If a fork cannot inherit them all, it then drops those of its oldest ancestors.
	return distinct(append(secrets, s.Masked...))
}

// InputForWake returns the input of an instance whose files are there already, with the secret values that it is to get.
func (s Spec) InputForWake() contract.CreateInput {
	input := s.Input
	input.Secrets = contract.Secrets{Values: s.Secrets}
	input.Workspace = contract.Workspace{Environment: input.Workspace.Environment, Image: input.Workspace.Image, Cwd: input.Workspace.Cwd}
	return input
}

// RenewSecrets gives the next instance other values of its secrets. The files may hold the old ones, which stay masked.
func (s *Spec) RenewSecrets(values map[string]string) {
	known := s.KnownSecrets()
	s.Secrets = values
	s.Masked = fitting(without(known, values))
}

// settleSecrets takes the secret values out of the input, which many parts of the mesh get to see.
func (s *Spec) settleSecrets(keepForWakes bool) {
	known := s.KnownSecrets()
	if keepForWakes {
		s.Secrets = s.Input.Secrets.Values
	}
	s.Masked = without(known, s.Secrets)
	s.eraseSecrets()
}

func without(secrets []string, values map[string]string) []string {
	unwanted := slices.Collect(maps.Values(values))
	return slices.DeleteFunc(secrets, func(secret string) bool { return slices.Contains(unwanted, secret) })
}

// fitting returns as many secrets as fit in a record beside the largest input. It prefers the first.
func fitting(secrets []string) (kept []string) {
	room := 48 << 10
	for _, secret := range secrets {
		if len(secret) <= room {
			kept = append(kept, secret)
			room -= len(secret)
		}
	}
	return kept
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
