package contract

import (
	"encoding/json"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// PutProfileRequest is the data of profile.put, which stores or replaces a profile that a create can name.
type PutProfileRequest struct {
	Name    string  `json:"name" is:"required,id"`
	Profile Profile `json:"profile" is:"required,bulk"`
}

// StoredProfile answers profile.get, and without its Profile, profile.put.
type StoredProfile struct {
	Name string `json:"name"`
	// Profile is the document as it was sent, without its null members. Digest is its [Digest].
	Profile   json.RawMessage `json:"profile,omitzero"`
	Digest    string          `json:"digest"`
	UpdatedAt time.Time       `json:"updatedAt"`
}

// ParsePutProfile validates the data of profile.put.
func ParsePutProfile(data []byte) (StoredProfile, error) {
	var request PutProfileRequest
	_, clean, err := decode(data, &request)
	if err != nil {
		return StoredProfile{}, err
	}
	profile := clean.Get("profile")
	stored := StoredProfile{Name: request.Name, Profile: profile.JSON(), Digest: digestOf(profile)}
	if len(stored.Profile) > maxEchoedBytes {
		return StoredProfile{}, Refusal(jsonx.Oversize("profile", maxEchoedBytes))
	}
	return stored, nil
}

// ProfileNameRequest is the data of profile.get, and of profile.delete, for which a name that is not stored is no error.
type ProfileNameRequest struct {
	Name string `json:"name" is:"required,id"`
}

// ListProfilesReply answers profile.list, with all of a tenant's profiles by name and without their content.
type ListProfilesReply struct {
	Profiles []StoredProfile `json:"profiles"`
}

// ValidateProfileRequest is the data of profile.validate. The profile is checked against what the provider and the
// backend can honour. Those default as they do in a create.
type ValidateProfileRequest struct {
	// Profile is a profile or a stored one's name. Any other JSON is reported as an issue, and is not refused.
	Profile  json.RawMessage `json:"profile"`
	Provider string          `json:"provider,omitzero"`
	Backend  string          `json:"backend,omitzero"`
}

// ParseValidateProfile validates the data of profile.validate, but not the profile in it.
func ParseValidateProfile(data []byte) (ValidateProfileRequest, error) {
	sent, err := parseObject(data)
	if err != nil {
		return ValidateProfileRequest{}, err
	}
	var rest struct {
		Provider string `json:"provider" is:"id"`
		Backend  string `json:"backend" is:"id"`
	}
	_, err = jsonx.Decode(sent.Without("profile"), &rest)
	if err == nil && !sent.Get("profile").Present() {
		err = violate("profile", "is required")
	}
	return ValidateProfileRequest{sent.Get("profile").JSON(), rest.Provider, rest.Backend}, Refusal(err)
}

// DecodeProfile validates the request's profile. It also returns the profile as JSON without its null members.
func (r ValidateProfileRequest) DecodeProfile() (ProfileRef, json.RawMessage, error) {
	var request struct {
		Profile ProfileRef `json:"profile" is:"required"`
	}
	_, clean, err := decode(jsonx.MustMarshal(ValidateProfileRequest{Profile: r.Profile}), &request)
	return request.Profile, clean.Get("profile").JSON(), err
}

// ValidateProfileReply answers profile.validate.
type ValidateProfileReply struct {
	// OK says that no issue is an error.
	OK     bool           `json:"ok"`
	Issues []ProfileIssue `json:"issues"`
	// NormalizedProfile is a valid profile as profile.put would store it.
	NormalizedProfile json.RawMessage `json:"normalizedProfile,omitzero"`
}

// ProfileIssue is one finding about a profile.
type ProfileIssue struct {
	// Level is "error", or "warning" for something that can be fixed without changing the profile.
	Level   string `json:"level"`
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Path is relative to the profile.
	Path string `json:"path,omitzero"`
}
