package contract

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func loadVectors[T any](t *testing.T, name string) (vectors T) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "testdata", "vectors", name))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &vectors); err != nil {
		t.Fatal(err)
	}
	return vectors
}

func requireCases[T any](t *testing.T, cases []T) []T {
	t.Helper()
	if len(cases) == 0 {
		t.Fatal("the vector file has no cases")
	}
	return cases
}

func TestCreateDigestVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Cases []struct {
			Name, InputJSON, Canonical, Digest string
			Error                              bool
		}
	}](t, "create-digest.json")
	for _, c := range requireCases(t, vectors.Cases) {
		t.Run(c.Name, func(t *testing.T) {
			digest, err := CreateDigest([]byte(c.InputJSON))
			if c.Error {
				if CodeOf(err) != InvalidArgument {
					t.Fatalf("got %q, %v; want invalid_argument", digest, err)
				}
				return
			}
			if err != nil || digest != c.Digest {
				t.Fatalf("got %q, %v; want %q", digest, err, c.Digest)
			}
			input, _ := jsonx.Parse([]byte(c.InputJSON))
			if got := string(createMaterial(input).Canonical()); got != c.Canonical {
				t.Errorf("canonical form:\n got %s\nwant %s", got, c.Canonical)
			}

			// Sent as a command, the input has the same digest. An inexact integer is refused, since two inputs would share a digest.
			parsed, err := ParseCreate([]byte(`{"input":` + c.InputJSON + `}`))
			if c.Name == "numbers-large" || c.Name == "numbers-beyond-2-pow-53" {
				if CodeOf(err) != InvalidArgument {
					t.Errorf("a command with an inexact integer gave %v", err)
				}
			} else if err != nil || parsed.RequestDigest != c.Digest {
				t.Errorf("as a command: got %q, %v", parsed.RequestDigest, err)
			}
		})
	}
}

func TestTurnVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Cases []struct {
			Name, Provider, EnvironmentID, SessionID string
			Input                                    json.RawMessage
			BaseDigest, ExecutionID, RequestDigest   string
		}
		DerivedSessionID []struct{ Name, Provider, EnvironmentID, TurnID, SessionID string }
		BackendOptions   []struct {
			Name  string
			Input json.RawMessage
			Valid bool
		}
	}](t, "turn-digest.json")
	for _, c := range requireCases(t, vectors.Cases) {
		t.Run("digest/"+c.Name, func(t *testing.T) {
			got, err := DigestTurn(TurnScope{Provider: c.Provider, EnvironmentID: c.EnvironmentID, SessionID: c.SessionID}, c.Input)
			if want := (TurnDigests{c.BaseDigest, c.ExecutionID, c.RequestDigest}); err != nil || got != want {
				t.Fatalf("got %+v, %v; want %+v", got, err, want)
			}
			if err := Decode(c.Input, new(TurnInput)); err != nil {
				t.Errorf("the turn does not validate: %v", err)
			}
		})
	}
	for _, c := range requireCases(t, vectors.DerivedSessionID) {
		if got := DeriveSessionID(c.Provider, c.EnvironmentID, c.TurnID); got != c.SessionID {
			t.Errorf("session of %s: got %s, want %s", c.Name, got, c.SessionID)
		}
	}
	for _, c := range requireCases(t, vectors.BackendOptions) {
		if err := Decode(c.Input, new(TurnInput)); (err == nil) != c.Valid {
			t.Errorf("backend options %s: got %v, want valid=%t", c.Name, err, c.Valid)
		}
	}
}

func TestCancelDigestVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Cases []struct {
			Name, Digest string
			Input        CancelRequest
		}
	}](t, "cancel-digest.json")
	for _, c := range requireCases(t, vectors.Cases) {
		request := NewCancelRequest(c.Input.OperationID, *c.Input.Run, c.Input.Reason)
		if request.RequestDigest != c.Digest {
			t.Errorf("%s: got %s, want %s", c.Name, request.RequestDigest, c.Digest)
		}
		if err := Decode(jsonx.MustMarshal(request), new(CancelRequest)); err != nil {
			t.Errorf("%s does not validate: %v", c.Name, err)
		}
	}
}

func TestCapabilityVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Base  json.RawMessage
		Cases []struct {
			Name    string
			Replace json.RawMessage
			Valid   bool
		}
	}](t, "capabilities.json")
	for _, c := range requireCases(t, vectors.Cases) {
		document, _ := jsonx.Parse(vectors.Base)
		replacements, _ := jsonx.Parse(c.Replace)
		for _, m := range replacements.Members {
			document = document.With(m.Name, m.Value)
			if m.Value.Kind == jsonx.Null {
				document = document.Without(m.Name)
			}
		}
		if err := Decode(document.JSON(), new(Capabilities)); (err == nil) != c.Valid {
			t.Errorf("%s: got %v, want valid=%t", c.Name, err, c.Valid)
		}
	}
}

func TestInteractionVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Requests []struct {
			Name, Digest string
			Input        InteractionRequest
		}
		Responses []struct {
			Name, Request, CommandDigest string
			Response                     InteractionResponse
			Valid                        bool
		}
	}](t, "interaction.json")
	requests := map[string]InteractionRequest{}
	for _, c := range requireCases(t, vectors.Requests) {
		requests[c.Name] = c.Input.WithDigest()
		if requests[c.Name].RequestDigest != c.Digest {
			t.Errorf("%s has the digest %s, want %s", c.Name, requests[c.Name].RequestDigest, c.Digest)
		}
	}
	for _, c := range requireCases(t, vectors.Responses) {
		command := NewRespondRequest("op", requests[c.Request], c.Response)
		if err := Decode(jsonx.MustMarshal(command), new(RespondRequest)); err != nil || command.CommandDigest != c.CommandDigest {
			t.Errorf("%s has the digest %s, want %s: %v", c.Name, command.CommandDigest, c.CommandDigest, err)
		}
		if err := requests[c.Request].CheckResponse(c.Response); (err == nil) != c.Valid {
			t.Errorf("%s: got %v, want valid: %v", c.Name, err, c.Valid)
		}
	}
}
