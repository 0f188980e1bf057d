package contract

import (
	"encoding/json"
	"testing"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func decoded[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := Decode(data, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func checkDigests[T interface{ Digest() string }](t *testing.T, cases []digestCase) {
	t.Helper()
	for _, c := range requireCases(t, cases) {
		if got := decoded[T](t, c.Input).Digest(); got != c.Digest {
			t.Errorf("%s: got %s, want %s", c.Name, got, c.Digest)
		}
		for digest, want := range map[string]Code{c.Digest: "", digestOfStruct("other"): InvalidArgument} {
			input, _ := jsonx.Parse(c.Input)
			if err := Decode(input.With("requestDigest", jsonx.NewString(digest)).JSON(), new(T)); CodeOf(err) != want {
				t.Errorf("%s with the digest %s: %v", c.Name, digest, err)
			}
		}
	}
}

func TestBranchingVectors(t *testing.T) {
	vectors := loadVectors[struct{ Checkpoint, Fork, Cleanup []digestCase }](t, "branching-digest.json")
	checkDigests[CheckpointRequest](t, vectors.Checkpoint)
	checkDigests[ForkRequest](t, vectors.Fork)
	checkDigests[CleanupRequest](t, vectors.Cleanup)
}

func TestExactProcessVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Cases []struct {
			digestCase
			Provider, TeamID string
			Error            bool
		}
	}](t, "exact-process-digest.json")
	for _, c := range requireCases(t, vectors.Cases) {
		var input ExactInput
		err := Decode(c.Input, &input)
		if got := input.Digest(c.Provider, c.TeamID); (err != nil) != c.Error || (err == nil && got != c.Digest) {
			t.Errorf("%s: got %s and %v, want %s", c.Name, got, err, c.Digest)
		}
	}
}

func TestConfidentialVectors(t *testing.T) {
	vectors := loadVectors[struct {
		TEEMatch []struct {
			Requested, Attested string
			Match               bool
		}
		Requests []struct {
			digestCase
			Valid bool
		}
		Base         struct{ Request, Environment, Attestation json.RawMessage }
		Verification []struct {
			Name                 string
			Request, Attestation json.RawMessage
			Verifier, Verified   bool
		}
	}](t, "confidential.json")
	for _, c := range requireCases(t, vectors.TEEMatch) {
		if TEEMatches(c.Requested, c.Attested) != c.Match {
			t.Errorf("%+v does not hold", c)
		}
	}
	for _, c := range requireCases(t, vectors.Requests) {
		var request ConfidentialRequest
		if err := Decode(c.Input, &request); (err == nil) != c.Valid || (c.Valid && request.Digest() != c.Digest) {
			t.Errorf("%s: got %s and %v, want %s", c.Name, request.Digest(), err, c.Digest)
		}
	}
	patched := func(base, patch []byte) jsonx.Value {
		v, _ := jsonx.Parse(base)
		changes, _ := jsonx.Parse(patch)
		for _, m := range changes.Members {
			v = v.With(m.Name, m.Value)
		}
		return v
	}
	for _, c := range requireCases(t, vectors.Verification) {
		ref := patched(vectors.Base.Environment, nil).With("confidentialAttestation", patched(vectors.Base.Attestation, c.Attestation))
		request, fork, err := VerifyRequest{Request: patched(vectors.Base.Request, c.Request).JSON(), Environment: ref.JSON()}.Decode()
		if err == nil {
			err = fork.CheckBindings(request)
		}
		if (err == nil && c.Verifier) != c.Verified {
			t.Errorf("%s: got %v, want verified to be %v", c.Name, err, c.Verified)
		}
	}
}
