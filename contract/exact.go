package contract

import (
	"encoding/json"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ExactInput describes an environment that has no agent, secrets or defaults, and runs only what is spawned in it.
type ExactInput struct {
	// Image is "sha256:<hex>" or "<name>@sha256:<hex>".
	Image            string          `json:"image" is:"required,id"`
	Egress           Egress          `json:"egress" is:"required"`
	MaxLifetime      Millis          `json:"maxLifetimeMs" is:"required,min=1"`
	ProvisionTimeout Millis          `json:"provisionTimeoutMs,omitzero" is:"min=1"`
	Resources        ExactResources  `json:"resources" is:"required"`
	Metadata         json.RawMessage `json:"metadata" is:"required"`
	IdempotencyKey   string          `json:"idempotencyKey" is:"required,id"`
	// ProviderOptions must be empty.
	ProviderOptions json.RawMessage `json:"providerOptions,omitzero"`
}

// Check requires an image that is pinned by its digest, egress that is not open, and no provider options.
func (in ExactInput) Check() error {
	options, _ := jsonx.Parse(in.ProviderOptions)
	switch {
	case ImageDigest(in.Image) == "":
		return violate("image", `must be "sha256:<hex>" or "<name>@sha256:<hex>", as agentmesh image import prints it`)
	case in.Egress.Mode == EgressOpen:
		return violate("egress.mode", `must be "blocked" or "strict"`)
	case in.Egress.Mode == EgressStrict && len(in.Egress.AllowDomains) == 0:
		return violate("egress.allowDomains", "must name at least one domain")
	case len(options.Members) > 0:
		return violate("providerOptions", "must be empty")
	}
	return checkEchoed(in.Metadata)
}

// material returns the document that the input's digest and identity are computed from.
func (in ExactInput) material(provider string) jsonx.Value {
	in.ProviderOptions = nil
	v, _ := jsonx.Parse(jsonx.MustMarshal(in))
	return v.With("provider", jsonx.NewString(provider))
}

// Digest returns the digest of the input, including its key, with the provider and, if it is not empty, the team.
func (in ExactInput) Digest(provider, teamID string) string {
	if teamID != "" {
		return digestOf(in.material(provider).With("teamId", jsonx.NewString(teamID)))
	}
	return digestOf(in.material(provider))
}

// Identity decides whether a retry is the same create.
func (in ExactInput) Identity(provider string) Identity { return identityOf(in.material(provider)) }

// ExactResources are the limits of an exact environment.
type ExactResources struct {
	// CPU is in cores, and may be a fraction.
	CPU      float64 `json:"cpu" is:"required"`
	MemoryMB int64   `json:"memoryMb" is:"required,min=1,max=16777216"`
	DiskMB   int64   `json:"diskMb" is:"required,min=1,max=16777216"`
}

// Check requires some CPU.
func (r ExactResources) Check() error {
	if r.CPU <= 0 {
		return violate("cpu", "must be more than 0")
	}
	return nil
}

// CreateExactRequest is the data of exact.create.
type CreateExactRequest struct {
	Input    ExactInput `json:"input" is:"required"`
	Provider string     `json:"provider,omitzero" is:"id"`
	// Wait set to false replies at admission instead of when the environment is ready.
	Wait *bool `json:"wait,omitzero"`
}

// ExactReply answers exact.get.
type ExactReply struct {
	// Environment is absent unless the id is that of a live exact environment.
	Environment *Environment `json:"environment,omitzero"`
}

// ListExactRequest is the data of exact.list, which lists the exact environments that are running.
type ListExactRequest struct {
	// Metadata is an object, each of whose members must equal the environment's.
	Metadata json.RawMessage `json:"metadata,omitzero"`
	Limit    int             `json:"limit,omitzero" is:"min=1"`
	Cursor   string          `json:"cursor,omitzero"`
}

func checkAbsolute(field, path string) error {
	if !strings.HasPrefix(path, "/") || strings.Contains(path, "\x00") {
		return violate(field, "must be an absolute path, without NUL")
	}
	return nil
}

// ExactReadRequest is the data of exact.read, whose reply has the content in base64.
type ExactReadRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Path          string `json:"path" is:"required,max=4096"`
	// MaxBytes is the size above which the file is refused. A file over 512 KiB must be downloaded over HTTP.
	MaxBytes int64 `json:"maxBytes" is:"required,min=0"`
}

// Check requires an absolute path.
func (r ExactReadRequest) Check() error { return checkAbsolute("path", r.Path) }

// ExactWriteRequest is the data of exact.write, which creates missing directories.
type ExactWriteRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Path          string `json:"path" is:"required,max=4096"`
	// Content is in base64.
	Content string `json:"content" is:"required,sized"`
	Mode    int    `json:"mode" is:"required,min=0,max=4095"`
}

// Check requires an absolute path, and content that is well-formed.
func (r ExactWriteRequest) Check() error {
	if err := checkAbsolute("path", r.Path); err != nil {
		return err
	}
	_, err := r.Bytes()
	return err
}

// Bytes decodes the content.
func (r ExactWriteRequest) Bytes() ([]byte, error) {
	return WriteRequest{Content: r.Content, Encoding: Base64}.Bytes()
}
