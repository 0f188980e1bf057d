package coordinator

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// settingsHandler answers env.settings. It copies single members of the input, and none that is free-form and so could hold a credential.
type settingsHandler struct {
	environments store.Records[model.Environment]
	providers    providerDirectory
}

func (h settingsHandler) addRoutes(r routes) { r[events.EnvSettings] = decoded(h.settings) }

func (h settingsHandler) settings(
	ctx context.Context, cmd command, request contract.EnvironmentRequest,
) (contract.EnvironmentSettings, error) {
	row, err := h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err != nil {
		return contract.EnvironmentSettings{}, err
	}
	env, input := row.Value, row.Value.Input
	provider, err := h.providers.describe(ctx, env.Provider)
	if err != nil {
		return contract.EnvironmentSettings{}, err
	}
	settings := contract.EnvironmentSettings{
		Variables: slices.Sorted(maps.Keys(input.Env)), Secrets: input.Secrets.WithoutValues().Names,
		Egress: input.Egress, Resources: input.Resources,
		Profile: cmp.Or(env.ProfileName, cmp.Or(input.Profile.Inline, &contract.Profile{}).Name),
		Model:   catalog.DefaultModel(provider, input),
		RepoURL: withoutCredentials(input.Workspace.RepoURL), GitRef: input.Workspace.GitRef,
		Snapshots: env.Keeping != nil && env.Keeping.Snapshots && provider.Capabilities.HasSnapshots(),
	}
	settings.Resources.ProviderOptions = nil
	if env.Exact != nil {
		exact := env.Exact.Resources
		settings.Resources = contract.Resources{CPU: exact.CPU, MemoryMB: exact.MemoryMB, DiskMB: exact.DiskMB}
	}
	return settings, nil
}

// withoutCredentials returns a repository's URL without the parts that can hold a credential, or "" if those are not certain.
func withoutCredentials(repoURL string) string {
	parsed, err := url.Parse(repoURL)
	// An "@" anywhere else may end a login that has an unescaped "/", "?" or "#", so that its beginning passes for the host.
	if err != nil || strings.Contains(parsed.Opaque+parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return ""
	}
	parsed.User, parsed.RawQuery, parsed.Fragment = nil, "", ""
	return parsed.String()
}
