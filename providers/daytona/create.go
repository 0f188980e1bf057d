package daytona

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/spool"
)

const maxDomains = 10

type createRequest struct {
	Name       string            `json:"name"`
	Target     string            `json:"target,omitzero"`
	Snapshot   string            `json:"snapshot,omitzero"`
	Build      buildInfo         `json:"buildInfo,omitzero"`
	Env        map[string]string `json:"env"`
	Labels     map[string]string `json:"labels"`
	CPU        int64             `json:"cpu,omitzero"`
	MemoryGB   int64             `json:"memory,omitzero"`
	DiskGB     int64             `json:"disk,omitzero"`
	GPUs       int               `json:"gpu,omitzero"`
	GPUTypes   []string          `json:"gpuType,omitzero"`
	BlockAll   bool              `json:"networkBlockAll,omitzero"`
	Domains    string            `json:"domainAllowList,omitzero"`
	TTLMinutes int64             `json:"ttlMinutes"`
	// AutoStop is sent as 0, or a quiet sandbox would stop after 15 minutes.
	AutoStop int `json:"autoStopInterval"`
}

type buildInfo struct {
	Dockerfile string `json:"dockerfileContent"`
}

func nameFor(token string) string { return "agentmesh-" + token }

// Create implements [providers.Provider].
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (string, error) {
	request, err := p.requestFor(spec)
	if err != nil {
		return "", err
	}
	var made sandbox
	_, err = p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/sandbox", JSON: request}, &made)
	if unreached := rest.Unreached(err, p.Describe().Name); unreached != nil {
		return "", unreached
	}
	classed := rest.OrRefused(err, p.Describe().Name, spec.Input.Secrets.Values)
	switch status := rest.StatusOf(err); {
	case err == nil && made.ID != "":
		return made.ID, nil
	case status == http.StatusUnauthorized || status == http.StatusTooManyRequests:
		return "", classed
	}
	// Even a refusal may be due to an earlier send, whose sandbox has used up a quota.
	id, unsure := p.Lookup(ctx, spec.Token)
	switch {
	case unsure == nil:
		return id, nil
	case err == nil:
		return "", errors.New("the reply to a create names no sandbox")
	case errors.Is(unsure, providers.ErrNotFound) && rest.StatusOf(err) != http.StatusConflict:
		return "", classed
	}
	return "", err
}

// imageReference keeps a reference from adding to the Dockerfile that it goes into.
var imageReference = regexp.MustCompile(`^\w[\w./:@-]*$`)

func (p *Provider) requestFor(spec providers.Spec) (request createRequest, err error) {
	request = createRequest{Name: nameFor(spec.Token), Target: p.config.Target, Labels: rest.Labels(spec), TTLMinutes: rest.Whole(spec.Lifetime, time.Minute)}
	request.Env, err = spool.Variables(spec.Input)
	if spec.Snapshot != "" {
		spec.Input.Workspace, spec.Input.Resources = contract.Workspace{Environment: spec.Snapshot}, contract.Resources{}
	}
	err = cmp.Or(err, request.setSource(spec.Input.Workspace, p.config.Snapshot))
	err = cmp.Or(err, request.setResources(spec.Input.Resources), request.setEgress(spec.Input.Egress))
	return request, err
}

func (r *createRequest) setSource(workspace contract.Workspace, defaultSnapshot string) error {
	switch {
	case workspace.Image == "":
		r.Snapshot = cmp.Or(workspace.Environment, defaultSnapshot)
	case workspace.Environment != "":
		return rest.Unsupported("input.workspace.image", "Daytona takes workspace.environment or workspace.image; leave one out")
	case !imageReference.MatchString(workspace.Image):
		return rest.Unsupported("input.workspace.image", "workspace.image must be an image reference, such as debian:13")
	default:
		r.Build.Dockerfile = "FROM " + workspace.Image
	}
	return nil
}

func (r *createRequest) setResources(resources contract.Resources) error {
	if r.Build.Dockerfile == "" && (resources.CPU > 0 || resources.MemoryMB > 0 || resources.DiskMB > 0 || resources.GPU != "") {
		return rest.Unsupported("input.resources", "a Daytona snapshot fixes its resources; leave them out, or give workspace.image")
	}
	if resources.CPU != math.Trunc(resources.CPU) || resources.CPU > math.MaxInt32 {
		return rest.Unsupported("input.resources.cpu", "Daytona takes a whole number of cores")
	}
	if resources.GPU != "" {
		r.GPUs, r.GPUTypes = 1, []string{resources.GPU}
	}
	memory, memoryErr := rest.Gigabytes(resources.MemoryMB, "input.resources.memoryMb")
	disk, diskErr := rest.Gigabytes(resources.DiskMB, "input.resources.diskMb")
	r.CPU, r.MemoryGB, r.DiskGB = int64(resources.CPU), memory, disk
	return cmp.Or(memoryErr, diskErr)
}

func (r *createRequest) setEgress(egress *contract.Egress) error {
	if egress == nil || egress.Mode == contract.EgressOpen {
		return nil
	}
	if len(egress.AllowDomains) > maxDomains {
		return rest.Unsupported("input.egress.allowDomains", "Daytona allows at most 10 domains")
	}
	r.BlockAll, r.Domains = len(egress.AllowDomains) == 0, strings.Join(egress.AllowDomains, ",")
	return nil
}
