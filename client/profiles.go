package client

import (
	"context"
	"encoding/json"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// profiles holds Client's methods for stored profiles.
type profiles struct{ caller *caller }

// PutProfile stores or replaces a profile, which a create can then name. Environments that exist keep the old one.
func (c *profiles) PutProfile(ctx context.Context, name string, profile contract.Profile) (contract.StoredProfile, error) {
	return call[contract.StoredProfile](ctx, c.caller, events.ProfilePut, contract.PutProfileRequest{Name: name, Profile: profile})
}

// PutProfileJSON is PutProfile for a document, whose empty members count in its digest.
func (c *profiles) PutProfileJSON(ctx context.Context, name string, profile json.RawMessage) (contract.StoredProfile, error) {
	return call[contract.StoredProfile](ctx, c.caller, events.ProfilePut, struct {
		Name    string          `json:"name"`
		Profile json.RawMessage `json:"profile"`
	}{name, profile})
}

// Profile returns a stored profile.
func (c *profiles) Profile(ctx context.Context, name string) (contract.StoredProfile, error) {
	return call[contract.StoredProfile](ctx, c.caller, events.ProfileGet, contract.ProfileNameRequest{Name: name})
}

// Profiles lists the tenant's profiles, without their content.
func (c *profiles) Profiles(ctx context.Context) ([]contract.StoredProfile, error) {
	reply, err := call[contract.ListProfilesReply](ctx, c.caller, events.ProfileList, contract.Empty{})
	return reply.Profiles, err
}

// DeleteProfile removes a profile, if it is stored.
func (c *profiles) DeleteProfile(ctx context.Context, name string) error {
	return c.caller.do(ctx, events.ProfileDelete, contract.ProfileNameRequest{Name: name})
}

// ValidateProfile says what a create with the profile would be refused for.
func (c *profiles) ValidateProfile(
	ctx context.Context, request contract.ValidateProfileRequest,
) (contract.ValidateProfileReply, error) {
	return call[contract.ValidateProfileReply](ctx, c.caller, events.ProfileValidate, request)
}
