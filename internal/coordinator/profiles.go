package coordinator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// maxProfileIssues bounds the errors, and the warnings, in a reply to profile.validate.
const maxProfileIssues = 100

// profileHandlers store and validate agent profiles, and look them up for a create.
type profileHandlers struct {
	stored    store.Named[contract.StoredProfile]
	secrets   secretHandlers
	providers providerDirectory
}

func (h profileHandlers) addRoutes(r routes) {
	r[events.ProfilePut] = parsed(contract.ParsePutProfile, h.put)
	r[events.ProfileGet] = decoded(h.get)
	r[events.ProfileList] = decoded(h.list)
	r[events.ProfileDelete] = decoded(h.delete)
	r[events.ProfileValidate] = parsed(contract.ParseValidateProfile, h.validate)
}

func withoutContent(profile contract.StoredProfile) contract.StoredProfile {
	profile.Profile = nil
	return profile
}

func (h profileHandlers) put(ctx context.Context, cmd command, profile contract.StoredProfile) (contract.StoredProfile, error) {
	profile.UpdatedAt = store.Now()
	return withoutContent(profile), h.stored.Put(ctx, cmd.Tenant, profile)
}

func (h profileHandlers) get(ctx context.Context, cmd command, request contract.ProfileNameRequest) (contract.StoredProfile, error) {
	return h.find(ctx, cmd.Tenant, request.Name, "")
}

func (h profileHandlers) list(ctx context.Context, cmd command, _ contract.Empty) (contract.ListProfilesReply, error) {
	profiles, err := store.Summaries(ctx, h.stored, cmd.Tenant, withoutContent)
	return contract.ListProfilesReply{Profiles: profiles}, err
}

func (h profileHandlers) delete(ctx context.Context, cmd command, request contract.ProfileNameRequest) (contract.Empty, error) {
	return contract.Empty{}, h.stored.Delete(ctx, cmd.Tenant, request.Name)
}

// find returns the profile that the given field of a request names.
func (h profileHandlers) find(ctx context.Context, tenant, name, field string) (contract.StoredProfile, error) {
	profile, stored, err := h.stored.Get(ctx, tenant, name)
	if err == nil && !stored {
		return profile, contract.Errorf(contract.NotFound,
			"there is no profile named %.64q; store it with profile.put, or see profile.list", name).WithField(field)
	}
	return profile, err
}

// resolve replaces a name with the profile that it stands for at present.
func (h profileHandlers) resolve(ctx context.Context, tenant string, ref contract.ProfileRef, field string) (contract.ProfileRef, error) {
	if ref.Name == "" {
		return ref, nil
	}
	stored, err := h.find(ctx, tenant, ref.Name, field)
	if err != nil {
		return ref, err
	}
	resolved := contract.ProfileRef{Inline: new(contract.Profile)}
	return resolved, jsonx.Unmarshal(stored.Profile, resolved.Inline)
}

// validate reports what a create with the profile would be refused for.
func (h profileHandlers) validate(
	ctx context.Context, cmd command, request contract.ValidateProfileRequest,
) (reply contract.ValidateProfileReply, _ error) {
	provider, err := h.providers.describe(ctx, h.providers.orDefault(request.Provider))
	if err != nil {
		return reply, err
	}
	ref, normalized, err := request.DecodeProfile()
	if err == nil && ref.Inline != nil && len(normalized) < contract.MaxPayloadBytes/2 {
		reply.NormalizedProfile = normalized
	}
	if err == nil {
		ref, err = h.resolve(ctx, cmd.Tenant, ref, "profile")
	}
	if err != nil {
		reply.Issues, err = asProfileIssues(err)
		return reply, err
	}
	if reply.Issues, err = unmetInProfile(provider, request.Backend, ref); err != nil {
		return reply, err
	}
	reply.OK = len(reply.Issues) == 0
	warnings, err := h.missingSecrets(ctx, cmd.Tenant, *ref.Inline)
	reply.Issues = append(reply.Issues, warnings...)
	return reply, err
}

// unmetInProfile returns what a provider's backend cannot honour in a profile.
func unmetInProfile(provider providers.Descriptor, backendName string, ref contract.ProfileRef) ([]contract.ProfileIssue, error) {
	backend, err := provider.Backend(cmp.Or(backendName, catalog.DefaultBackend(provider, ref.Inline)), "backend")
	if err != nil {
		return nil, err
	}
	unmet := backend.UnmetInProfile(ref.Inline)
	if len(unmet) == 0 {
		return asProfileIssues(catalog.CheckCreate(provider, contract.CreateInput{Backend: backend.Name, Profile: ref}))
	}
	var all []contract.ProfileIssue
	for _, member := range unmet[:min(len(unmet), maxProfileIssues)] {
		issues, _ := asProfileIssues(backend.Refuse("", member)) // The refusal is always about the profile.
		all = append(all, issues...)
	}
	return all, nil
}

// asProfileIssues turns a refusal of a profile into an issue. It returns any other error as it is.
func asProfileIssues(err error) ([]contract.ProfileIssue, error) {
	refusal, ok := errors.AsType[*contract.Error](err)
	if !ok {
		return nil, err
	}
	field := strings.TrimPrefix(refusal.Field, "input.")
	if !strings.HasPrefix(field, "profile") {
		return nil, err
	}
	_, path, _ := strings.Cut(field, ".")
	message := strings.ReplaceAll(refusal.Message, "input.profile", "profile")
	return []contract.ProfileIssue{{Level: "error", Code: refusal.Code, Message: message, Path: path}}, nil
}

// missingSecrets returns a warning for each secret that a profile names and the tenant has not stored.
func (h profileHandlers) missingSecrets(ctx context.Context, tenant string, profile contract.Profile) ([]contract.ProfileIssue, error) {
	paths := acp.SecretRefs(profile)
	var warnings []contract.ProfileIssue
	for _, name := range slices.Sorted(maps.Keys(paths))[:min(len(paths), maxProfileIssues)] {
		_, err := h.secrets.value(ctx, tenant, name, "")
		if err == nil {
			continue
		}
		if contract.CodeOf(err) != contract.FailedPrecondition {
			return nil, err
		}
		warnings = append(warnings, contract.ProfileIssue{
			Level: "warning", Code: contract.FailedPrecondition, Message: contract.Public(err).Message, Path: paths[name],
		})
	}
	return warnings, nil
}
