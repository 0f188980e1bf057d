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
	Name     string            `json:"name"`
	Target   string            `json:"target,omitzero"`
	Snapshot string            `json:"snapshot,omitzero"`
	Build    buildInfo         `json:"buildInfo,omitzero"`
	Env      map[string]string `json:"env"`
	Labels   map[string]string `json:"labels"`
	CPU      int64             `json:"cpu,omitzero"`
	MemoryGB int64             `json:"memory,omitzero"`
	DiskGB   int64             `json:"disk,omitzero"`
	GPUs     int               `json:"gpu,omitzero"`
	GPUTypes []string          `json:"gpuType,omitzero"`
	BlockAll bool              `json:"networkBlockAll,omitzero"`
	Domains  string            `json:"domainAllowList,omitzero"`
	// TTLMinutes deletes the sandbox in whatever state it is.
	TTLMinutes int64 `json:"ttlMinutes,omitzero"`
	// AutoStop is the minutes without a call after which the sandbox stops. 0 is never, and must be sent: the default is 15.
	AutoStop int64 `json:"autoStopInterval"`
	// AutoDelete is 0 to delete the sandbox when it stops, and -1 to keep it.
	AutoDelete int `json:"autoDeleteInterval"`
	// Public is sent as false, so that a port can be reached only with the sandbox's token.
	Public bool `json:"public"`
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
	made, err := p.sendCreate(ctx, request, spec.Lasting)
	if unreached := rest.Unreached(err, p.Describe().Name); unreached != nil {
		return "", unreached
	}
	classed := rest.OrRefused(err, p.Describe().Name, spec.Input.Secrets.Values)
	status := rest.StatusOf(err)
	switch {
	case err == nil && made.ID != "":
		return made.ID, nil
	case status == http.StatusUnauthorized || status == http.StatusTooManyRequests:
		return "", classed
	}
	// Even a refusal may be due to an earlier send, whose sandbox has used up a quota.
	id, lookupErr := p.Lookup(ctx, spec.Token)
	switch {
	case lookupErr == nil:
		return id, nil
	case err == nil:
		return "", errors.New("the reply to a create names no sandbox")
	case errors.Is(lookupErr, providers.ErrNotFound) && status != http.StatusConflict:
		return "", p.orThrottled(ctx, err, classed, request.Snapshot)
	}
	return "", err
}

var onlyEphemeral = regexp.MustCompile(`(?i)only ephemeral|must be ephemeral`)

// sendCreate asks for a sandbox that is deleted at the end of its lifetime, or for a lasting one that stops instead.
// GPUs and some regions allow only the first kind. Stop refuses such a sandbox, so the mesh saves its files before it ends it.
func (p *Provider) sendCreate(ctx context.Context, request createRequest, lasting bool) (made sandbox, err error) {
	if lasting && p.stops() && request.GPUs == 0 {
		kept := request
		kept.TTLMinutes, kept.AutoStop, kept.AutoDelete = 0, request.TTLMinutes, -1
		_, err = p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/sandbox", JSON: kept}, &made)
		if failed, ok := errors.AsType[*rest.StatusError](err); !ok || failed.Status/100 != 4 || !onlyEphemeral.Match(failed.Body) {
			return made, err
		}
	}
	_, err = p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/sandbox", JSON: request}, &made)
	return made, err
}

// Daytona answers 400 both to a wrong create and to one that must wait. Only the message tells them apart.
var (
	noRoom           = regexp.MustCompile(`^(Total \w+ limit exceeded\. Maximum allowed: [1-9]|No available runners)`)
	snapshotNotReady = regexp.MustCompile(`^Snapshot .* is (inactive|pending|pulling|building|snapshotting)$`)
)

// orThrottled returns a *providers.Throttled if a create that failed can succeed later, and otherwise the classed error.
func (p *Provider) orThrottled(ctx context.Context, err, classed error, snapshot string) error {
	failed, ok := errors.AsType[*rest.StatusError](err)
	if !ok || failed.Status != http.StatusBadRequest {
		return classed
	}
	message := rest.Explain(failed.Body, nil)
	switch {
	case noRoom.MatchString(message):
		return &providers.Throttled{Reason: message}
	case snapshotNotReady.MatchString(message):
		if refusal := p.activateSnapshot(ctx, snapshot); contract.CodeOf(refusal) != "" {
			return refusal
		}
		// The pause is short, since it holds back this provider's other creates too.
		return &providers.Throttled{After: time.Second, Reason: message}
	}
	return classed
}

// imageReference matches an image's name. It is put into a Dockerfile, and must not be able to add instructions to that.
var imageReference = regexp.MustCompile(`^\w[\w./:@-]*$`)

func (p *Provider) requestFor(spec providers.Spec) (request createRequest, err error) {
	request = createRequest{
		Name:       nameFor(spec.Token),
		Target:     p.config.Target,
		Labels:     rest.Labels(spec),
		TTLMinutes: rest.Whole(spec.Lifetime, time.Minute),
	}
	request.Env, err = spool.Variables(spec)
	if err != nil {
		return request, err
	}
	if spec.Snapshot != "" {
		spec.Input.Workspace, spec.Input.Resources = contract.Workspace{Environment: spec.Snapshot}, contract.Resources{}
	}
	if err := request.setSource(spec.Input.Workspace, p.config.Snapshot); err != nil {
		return request, err
	}
	if err := request.setResources(spec.Input.Resources); err != nil {
		return request, err
	}
	err = request.setEgress(spec.Input.Egress)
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
		return rest.Unsupported("input.resources",
			"a Daytona snapshot fixes its resources; leave them out, or give workspace.image")
	}
	if resources.CPU != math.Trunc(resources.CPU) || resources.CPU > math.MaxInt32 {
		return rest.Unsupported("input.resources.cpu", "Daytona takes a whole number of cores")
	}
	if resources.GPU != "" {
		r.GPUs, r.GPUTypes = 1, []string{resources.GPU}
	}
	memory, err := rest.Gigabytes(resources.MemoryMB, "input.resources.memoryMb")
	if err != nil {
		return err
	}
	disk, err := rest.Gigabytes(resources.DiskMB, "input.resources.diskMb")
	r.CPU, r.MemoryGB, r.DiskGB = int64(resources.CPU), memory, disk
	return err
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
