package contract

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ConfidentialRequest asks for a fork in a trusted execution environment (TEE).
type ConfidentialRequest struct {
	Requested bool `json:"requested" is:"required"`
	// TEE is a name such as "tdx", "sev-snp" or "nitro", or "any".
	TEE string `json:"tee,omitzero" is:"id"`
	// Sealed demands that nothing persists after the environment ends.
	Sealed        *bool  `json:"sealed,omitzero"`
	Nonce         string `json:"nonce,omitzero" is:"id"`
	Policy        string `json:"policy,omitzero" is:"id"`
	ProfileDigest string `json:"profileDigest,omitzero" is:"digest"`
}

// Check requires nonce, policy and profileDigest if confidentiality is requested, and allows no other member if not.
func (r ConfidentialRequest) Check() error {
	switch {
	case !r.Requested && r != ConfidentialRequest{}:
		return violate("requested", "is false, so no other member is allowed")
	case r.Requested && (r.Nonce == "" || r.Policy == "" || r.ProfileDigest == ""):
		return violate("", "needs nonce, policy and profileDigest")
	}
	return nil
}

// Digest returns the digest of the request as it was sent. An alias of a TEE is not normalized first.
func (r ConfidentialRequest) Digest() string { return digestOfStruct(r) }

// Attestation is a provider's signed claim about one fork.
type Attestation struct {
	Provider      string     `json:"provider" is:"required,id"`
	Requested     bool       `json:"requested" is:"required"`
	TEE           string     `json:"tee,omitzero" is:"id"`
	Sealed        *bool      `json:"sealed,omitzero"`
	Nonce         string     `json:"nonce" is:"required,id"`
	Measurement   string     `json:"measurement" is:"required,digest"`
	EnvironmentID string     `json:"environmentId" is:"required,id"`
	Source        ControlRef `json:"source" is:"required"`
	// RequestDigest is the digest of the fork's request.
	RequestDigest     string `json:"requestDigest" is:"required,digest"`
	ProfileDigest     string `json:"profileDigest" is:"required,digest"`
	Policy            string `json:"policy" is:"required,id"`
	Quote             string `json:"quote" is:"required,min=1,max=32768"`
	ProviderKeyID     string `json:"providerKeyId" is:"required,id"`
	ProviderSignature string `json:"providerSignature" is:"required,min=1"`
	VerifiedAt        string `json:"verifiedAt" is:"required"`
}

// Check refuses an attestation whose members only repeat each other.
func (a Attestation) Check() error {
	switch {
	case !a.Requested:
		return violate("requested", "must be true")
	case a.Nonce == a.Policy:
		return violate("nonce", "must differ from policy")
	case a.ProviderSignature == a.Quote:
		return violate("providerSignature", "must differ from quote")
	}
	if err := requireExact(a.Source); err != nil {
		return err
	}
	return checkTime("verifiedAt", a.VerifiedAt)
}

var teeAliases = map[string]string{
	"aws-nitro": "nitro", "aws-nitro-enclave": "nitro", "aws-nitro-enclaves": "nitro",
	"intel-tdx": "tdx",
	"amd-sev":   "sev-snp", "amd-sev-snp": "sev-snp", "sev": "sev-snp",
	"dstack": "phala-dstack", "phala": "phala-dstack",
}

// NormalizeTEE returns the one name that a TEE's spellings and aliases stand for.
func NormalizeTEE(name string) string {
	name = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-")
	return cmp.Or(teeAliases[name], name)
}

// TEEMatches reports whether an attested TEE meets a requested one. An empty name means that none was given.
func TEEMatches(requested, attested string) bool {
	requested, attested = NormalizeTEE(requested), NormalizeTEE(attested)
	switch attested {
	case "":
		return requested == ""
	case "none":
		return false
	default:
		return requested == "" || requested == "any" || requested == attested
	}
}

// CheckBindings returns why a fork's attestation does not match a request, or nil. It does not check the signature, so
// nil alone does not mean that the fork is verified.
func (f Fork) CheckBindings(request ConfidentialRequest) error {
	a := f.ConfidentialAttestation
	if !request.Requested || !f.ConfidentialRequested || a == nil {
		return errors.New("confidential execution was not requested, or not attested")
	}
	if err := Decode(jsonx.MustMarshal(request), &request); err != nil {
		return errors.New("the request is invalid: " + Public(err).Message)
	}
	if err := Decode(jsonx.MustMarshal(a), new(Attestation)); err != nil {
		return errors.New("the attestation is invalid: " + Public(err).Message)
	}
	for _, binding := range []struct {
		member string
		holds  bool
	}{
		{"provider", a.Provider == f.Provider},
		{"environmentId", a.EnvironmentID == f.EnvironmentID},
		{"source", a.Source == f.Source},
		{"requestDigest", a.RequestDigest == f.RequestDigest},
		{"nonce", a.Nonce == request.Nonce},
		{"policy", a.Policy == request.Policy},
		{"profileDigest", a.ProfileDigest == request.ProfileDigest},
		{"tee", TEEMatches(request.TEE, a.TEE)},
		{"sealed", !isTrue(request.Sealed) || isTrue(a.Sealed)},
	} {
		if !binding.holds {
			return fmt.Errorf("the attestation's %s is not what was asked for", binding.member)
		}
	}
	return nil
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

// VerifyRequest is the data of attestation.verify. It takes a fork's id, or else a request and a ref.
type VerifyRequest struct {
	EnvironmentID string          `json:"environmentId,omitzero" is:"id"`
	Request       json.RawMessage `json:"request,omitzero" is:"sized"`
	Environment   json.RawMessage `json:"environment,omitzero" is:"sized"`
}

// Check requires one form or the other.
func (r VerifyRequest) Check() error {
	if byID := r.EnvironmentID != ""; byID != (r.Request == nil) || byID != (r.Environment == nil) {
		return violate("environmentId", "or else request and environment are required, but not both")
	}
	return nil
}

// Decode returns the request and the fork's ref. An error is the reason to give in a reply that says "not verified"; it
// does not refuse the command.
func (r VerifyRequest) Decode() (request ConfidentialRequest, fork Fork, _ error) {
	if err := Decode(r.Request, &request); err != nil {
		return request, fork, errors.New("the request is invalid: " + Public(err).Message)
	}
	ref, _ := jsonx.Parse(r.Environment)
	if attestation := ref.Get("confidentialAttestation"); attestation.Kind == jsonx.Object {
		if err := Decode(attestation.JSON(), new(Attestation)); err != nil {
			return request, fork, errors.New("the attestation is invalid: " + Public(err).Message)
		}
	}
	if jsonx.Unmarshal(r.Environment, &fork) != nil {
		return request, fork, errors.New("the environment is not a fork's ref")
	}
	return request, fork, nil
}

// VerifyReply answers attestation.verify.
type VerifyReply struct {
	Verified bool `json:"verified"`
	// Reason says why the fork is not verified.
	Reason string `json:"reason,omitzero"`
}
