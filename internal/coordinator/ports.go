package coordinator

import (
	"cmp"
	"context"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// portHandlers answer the operations on ports. None wakes an environment. The bridges serve the previews.
type portHandlers struct {
	environments store.Records[model.Environment]
	ports        store.Ports
	providers    providerDirectory
	workers      workercall.Caller
	domain       preview.Domain
	names        preview.Names
}

func (h portHandlers) addRoutes(r routes) {
	r[events.PortList] = decoded(h.list)
	r[events.PortExpose] = decoded(h.expose)
	r[events.PortClose] = decoded(h.close)
}

// find returns an environment that can have ports, and its provider.
func (h portHandlers) find(ctx context.Context, cmd command, id string) (model.Environment, providers.Descriptor, error) {
	row, err := h.environments.Get(ctx, cmd.Tenant, id)
	if err == nil {
		err = row.Value.RequireLive()
	}
	if err == nil {
		err = row.Value.RequireOrdinary(cmd.Op)
	}
	if err != nil {
		return model.Environment{}, providers.Descriptor{}, err
	}
	provider, err := h.providers.describe(ctx, row.Value.Provider)
	return row.Value, provider, err
}

func (h portHandlers) expose(ctx context.Context, cmd command, request contract.ExposeRequest) (contract.ExposeReply, error) {
	request.Access = cmp.Or(request.Access, contract.PortPrivate)
	env, provider, err := h.find(ctx, cmd, request.EnvironmentID)
	if err == nil {
		err = provider.CheckPreview(request.Port, request.Access)
	}
	if err != nil {
		return contract.ExposeReply{}, err
	}
	if !h.domain.Enabled() {
		return contract.ExposeReply{}, contract.Errorf(contract.Unsupported,
			"this mesh has no previews; its operator must give its coordinators and bridges a --preview-domain")
	}
	now := store.Now()
	ports, err := h.ports.Change(ctx, env, func(ports *model.Ports) error { return ports.Expose(request, now) })
	if err != nil {
		return contract.ExposeReply{}, err
	}
	exposure, _ := ports.Find(request.Port, now)
	if request.Access == contract.PortPublic {
		return contract.ExposeReply{URL: h.names.URL(env.ID, request.Port), ExpiresAt: exposure.ExpiresAt}, nil
	}
	return h.names.PrivateURL(ports, exposure, request.TTL.Duration(), now), nil
}

// close needs nothing of the provider, since an environment may have moved to one that has no previews.
func (h portHandlers) close(ctx context.Context, cmd command, request contract.PortRequest) (contract.Empty, error) {
	row, err := h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err == nil {
		_, err = h.ports.Change(ctx, row.Value, func(ports *model.Ports) error { return ports.Close(request.Port) })
	}
	return contract.Empty{}, err
}

func (h portHandlers) list(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.ListPortsReply, error) {
	env, provider, err := h.find(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return contract.ListPortsReply{}, err
	}
	if provider.Capabilities.Ports == nil {
		return contract.ListPortsReply{}, contract.Errorf(contract.Unsupported,
			"provider %s does not offer %s; see provider.list", provider.Name, cmd.Op)
	}
	stored, err := h.ports.At(ctx, h.ports.Site(env.ID))
	if err != nil {
		return contract.ListPortsReply{}, err
	}
	exposed := stored.Open(store.Now())
	ports, err := h.inSandbox(ctx, env, exposed)
	if err != nil {
		return contract.ListPortsReply{}, err
	}
	for _, exposure := range exposed {
		at := slices.IndexFunc(ports, func(port contract.Port) bool { return port.Port == exposure.Port })
		if at < 0 {
			at, ports = len(ports), append(ports, contract.Port{Port: exposure.Port})
		}
		port := &ports[at]
		port.Exposed, port.Access, port.ExpiresAt, port.URL = true, exposure.Access, exposure.ExpiresAt, h.names.URL(env.ID, port.Port)
	}
	slices.SortFunc(ports, func(a, b contract.Port) int { return a.Port - b.Port })
	return contract.ListPortsReply{Ports: ports}, nil
}

// inSandbox returns the ports that the sandbox shows. One that does not run has none.
func (h portHandlers) inSandbox(ctx context.Context, env model.Environment, exposed []model.Exposure) ([]contract.Port, error) {
	if !env.Ready() {
		return nil, nil
	}
	query := workercall.PortQuery{EnvironmentID: env.ID}
	for _, exposure := range exposed {
		query.Also = append(query.Also, exposure.Port)
	}
	data, err := h.workers.Call(ctx, env, events.PortList, 0, jsonx.MustMarshal(query))
	if workercall.IsAsleep(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var reply contract.ListPortsReply
	err = jsonx.Unmarshal(data, &reply)
	return reply.Ports, err
}
