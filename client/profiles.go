package client

import (
	"context"
	"encoding/json"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// PutProfile stores or replaces a profile, which a create can then name. Environments that exist keep the old one.
func (c *Client) PutProfile(ctx context.Context, name string, profile contract.Profile) (contract.StoredProfile, error) {
	return call[contract.StoredProfile](ctx, c, events.ProfilePut, contract.PutProfileRequest{Name: name, Profile: profile})
}

// PutProfileJSON is PutProfile for a document, whose empty members count in its digest.
func (c *Client) PutProfileJSON(ctx context.Context, name string, profile json.RawMessage) (contract.StoredProfile, error) {
	return call[contract.StoredProfile](ctx, c, events.ProfilePut, struct {
		Name    string          `json:"name"`
		Profile json.RawMessage `json:"profile"`
	}{name, profile})
}

// Profile returns a stored profile.
func (c *Client) Profile(ctx context.Context, name string) (contract.StoredProfile, error) {
	return call[contract.StoredProfile](ctx, c, events.ProfileGet, contract.ProfileNameRequest{Name: name})
}

// Profiles lists the tenant's profiles, without their content.
func (c *Client) Profiles(ctx context.Context) ([]contract.StoredProfile, error) {
	reply, err := call[contract.ListProfilesReply](ctx, c, events.ProfileList, contract.Empty{})
	return reply.Profiles, err
}

// DeleteProfile removes a profile, if it is stored.
func (c *Client) DeleteProfile(ctx context.Context, name string) error {
	return c.do(ctx, events.ProfileDelete, contract.ProfileNameRequest{Name: name})
}

// ValidateProfile says what a create with the profile would be refused for.
func (c *Client) ValidateProfile(ctx context.Context, request contract.ValidateProfileRequest) (contract.ValidateProfileReply, error) {
	return call[contract.ValidateProfileReply](ctx, c, events.ProfileValidate, request)
}
