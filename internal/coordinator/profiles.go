package coordinator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func withoutContent(stored contract.StoredProfile) contract.StoredProfile {
	stored.Profile = nil
	return stored
}

func (c *Coordinator) putProfile(ctx context.Context, cmd call, stored contract.StoredProfile) (contract.StoredProfile, error) {
	stored.UpdatedAt = state.Now()
	return withoutContent(stored), c.store.Profiles.Put(ctx, cmd.Tenant, stored)
}

func (c *Coordinator) getProfile(ctx context.Context, cmd call, request contract.ProfileNameRequest) (contract.StoredProfile, error) {
	profile, stored, err := c.store.Profiles.Get(ctx, cmd.Tenant, request.Name)
	if err == nil && !stored {
		err = contract.Errorf(contract.NotFound, "there is no profile named %.64q; store it with profile.put, or see profile.list", request.Name)
	}
	return profile, err
}

func (c *Coordinator) listProfiles(ctx context.Context, cmd call, _ contract.Empty) (contract.ListProfilesReply, error) {
	profiles, err := state.Summaries(ctx, c.store.Profiles, cmd.Tenant, withoutContent)
	return contract.ListProfilesReply{Profiles: profiles}, err
}

func (c *Coordinator) deleteProfile(ctx context.Context, cmd call, request contract.ProfileNameRequest) (contract.Empty, error) {
	return contract.Empty{}, c.store.Profiles.Delete(ctx, cmd.Tenant, request.Name)
}

// resolveProfile replaces a name with the profile that it stands for now.
func (c *Coordinator) resolveProfile(ctx context.Context, cmd call, ref contract.ProfileRef, field string) (contract.ProfileRef, error) {
	if ref.Name == "" {
		return ref, nil
	}
	stored, err := c.getProfile(ctx, cmd, contract.ProfileNameRequest{Name: ref.Name})
	if contract.CodeOf(err) == contract.NotFound {
		return ref, contract.Public(err).WithField(field)
	}
	if err != nil {
		return ref, err
	}
	resolved := contract.ProfileRef{Inline: new(contract.Profile)}
	return resolved, jsonx.Unmarshal(stored.Profile, resolved.Inline)
}

// validateProfile reports what a create with the profile would be refused for.
func (c *Coordinator) validateProfile(ctx context.Context, cmd call, request contract.ValidateProfileRequest) (reply contract.ValidateProfileReply, _ error) {
	provider, err := c.describe(ctx, cmp.Or(request.Provider, c.config.DefaultProvider))
	if err != nil {
		return reply, err
	}
	// report turns a refusal of the profile into an issue, and returns any other error.
	report := func(err error) error {
		refusal, ok := errors.AsType[*contract.Error](err)
		if !ok || !strings.HasPrefix(strings.TrimPrefix(refusal.Field, "input."), "profile") {
			return err
		}
		_, path, _ := strings.Cut(strings.TrimPrefix(refusal.Field, "input."), ".")
		reply.Issues = append(reply.Issues, contract.ProfileIssue{Level: "error", Code: refusal.Code, Message: strings.ReplaceAll(refusal.Message, "input.profile", "profile"), Path: path})
		return nil
	}
	ref, normalized, err := request.DecodeProfile()
	if ref.Inline != nil && err == nil && len(normalized) < contract.MaxPayloadBytes/2 {
		reply.NormalizedProfile = normalized
	}
	if err == nil {
		ref, err = c.resolveProfile(ctx, cmd, ref, "profile")
	}
	if err != nil {
		err = report(err)
		return reply, err
	}

	backend, err := provider.Backend(cmp.Or(request.Backend, catalog.DefaultBackend(provider, ref.Inline)), "backend")
	if err != nil {
		return reply, err
	}
	const maxIssues = 100
	unmet := backend.UnmetInProfile(ref.Inline)
	for _, member := range unmet[:min(len(unmet), maxIssues)] {
		_ = report(backend.Refuse("", member))
	}
	if len(unmet) == 0 {
		if err := report(catalog.CheckCreate(provider, contract.CreateInput{Backend: backend.Name, Profile: ref})); err != nil {
			return reply, err
		}
	}
	reply.OK = len(reply.Issues) == 0

	refs := acp.SecretRefs(*ref.Inline)
	for _, name := range slices.Sorted(maps.Keys(refs))[:min(len(refs), maxIssues)] {
		_, err := c.requireSecret(ctx, cmd.Tenant, name, "")
		if contract.CodeOf(err) == contract.FailedPrecondition {
			reply.Issues = append(reply.Issues, contract.ProfileIssue{Level: "warning", Code: contract.FailedPrecondition, Message: contract.Public(err).Message, Path: refs[name]})
		} else if err != nil {
			return reply, err
		}
	}
	return reply, nil
}
