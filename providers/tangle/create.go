package tangle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

type createRequest struct {
	Key          string                     `json:"idempotencyKey"`
	Name         string                     `json:"name,omitzero"`
	Environment  string                     `json:"environment"`
	Env          map[string]string          `json:"env"`
	Metadata     map[string]json.RawMessage `json:"metadata"`
	Resources    resources                  `json:"resources,omitzero"`
	Git          repository                 `json:"git,omitzero"`
	Egress       egressPolicy               `json:"egressPolicy,omitzero"`
	BillingOwner string                     `json:"billingOwnerId,omitzero"`
	MaxSeconds   int64                      `json:"maxLifetimeSeconds"`
	IdleSeconds  int64                      `json:"idleTimeoutSeconds"`
	KeptSeconds  int64                      `json:"deleteAfterStoppedSeconds,omitzero"`
	Backend      contract.BackendOptions    `json:"backend"`
}

type egressPolicy struct {
	Mode    contract.EgressMode `json:"mode"`
	Domains []string            `json:"allowDomains,omitzero"`
	// Implicit is sent as false with a strict policy. By default Tangle adds a list of its own, which has GitHub in it.
	Implicit *bool `json:"includeImplicitDomains,omitzero"`
}

// policyFor adds the host of Tangle's models to a strict policy.
func (p *Provider) policyFor(egress *contract.Egress) egressPolicy {
	if egress == nil {
		return egressPolicy{}
	}
	if egress.Mode != contract.EgressStrict {
		return egressPolicy{Mode: egress.Mode}
	}
	domains := slices.Clone(egress.AllowDomains)
	if !egress.Lists(p.config.ModelHost) {
		domains = append(domains, p.config.ModelHost)
	}
	return egressPolicy{Mode: egress.Mode, Domains: domains, Implicit: new(false)}
}

type resources struct {
	Cores       float64     `json:"cpuCores,omitzero"`
	MemoryMB    int64       `json:"memoryMB,omitzero"`
	DiskGB      int64       `json:"diskGB,omitzero"`
	Accelerator accelerator `json:"accelerator,omitzero"`
}

type accelerator struct {
	Kind  string `json:"kind"`
	Count int    `json:"count"`
}

type repository struct {
	URL string `json:"url"`
	Ref string `json:"ref,omitzero"`
}

// Create implements [providers.Provider].
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (string, error) {
	request, err := p.requestFor(spec)
	if err != nil {
		return "", err
	}
	var made sandbox
	header := http.Header{"Idempotency-Key": {spec.Token}}
	err = p.do(ctx, rest.Request{Method: http.MethodPost, Path: "/v1/sandboxes", Header: header, JSON: request}, &made)
	switch {
	case rest.StatusOf(err) == http.StatusConflict: // An earlier send has used the key.
		if id, lookupErr := p.Lookup(ctx, spec.Token); lookupErr == nil {
			return id, nil
		}
		return "", err
	case err == nil && made.ID == "":
		return "", errors.New("the reply to a create names no sandbox")
	}
	return made.ID, rest.OfCreate(err, p.config.Name, spec.Input.Secrets.Values)
}

func (p *Provider) requestFor(spec providers.Spec) (request createRequest, err error) {
	in := spec.Input
	if in.Workspace.Environment != "" && in.Workspace.Image != "" {
		return request, rest.Unsupported("input.workspace.image",
			"Tangle takes workspace.environment or workspace.image; leave one out")
	}
	if in.Resources.CPU != math.Trunc(in.Resources.CPU) {
		return request, rest.Unsupported("input.resources.cpu", "Tangle takes a whole number of cores")
	}
	request = createRequest{
		Key:          spec.Token,
		Name:         in.Name,
		Environment:  cmp.Or(in.Workspace.Environment, in.Workspace.Image, p.config.Environment, "universal"),
		Env:          in.Variables(),
		Metadata:     map[string]json.RawMessage{},
		Resources:    resources{Cores: in.Resources.CPU, MemoryMB: in.Resources.MemoryMB},
		Git:          repository{in.Workspace.RepoURL, in.Workspace.GitRef},
		Egress:       p.policyFor(in.Egress),
		BillingOwner: in.BillingOwner,
		MaxSeconds:   rest.Whole(spec.Lifetime, time.Second),
		IdleSeconds:  rest.Whole(cmp.Or(p.config.IdleTimeout.Duration(), spec.Lifetime), time.Second),
		Backend:      contract.BackendOptions{Type: in.Backend, Profile: in.Profile.Inline},
	}
	switch {
	case spec.Lasting && p.stops(): // Only the idle timeout ends it then, by a stop.
		request.MaxSeconds, request.KeptSeconds = rest.Whole(forGood, time.Second), rest.Whole(forGood, time.Second)
	case spec.Lasting: // The mesh would not resume it after a stop, and so would lose what it had not yet saved.
		request.IdleSeconds = request.MaxSeconds
	}
	if in.Resources.GPU != "" {
		request.Resources.Accelerator = accelerator{in.Resources.GPU, 1}
	}
	metadata, _ := jsonx.Parse(in.Metadata)
	for _, member := range metadata.Members {
		request.Metadata[member.Name] = member.Value.Canonical()
	}
	for name, value := range spec.Labels() {
		request.Metadata[name] = jsonx.MustMarshal(value)
	}
	request.Resources.DiskGB, err = rest.Gigabytes(in.Resources.DiskMB, "input.resources.diskMb")
	return request, err
}
