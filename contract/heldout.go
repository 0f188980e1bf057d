package contract

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// MaxHeldOutScenarios bounds a held-out set.
const MaxHeldOutScenarios = 10_000

// ScenarioDigest returns the digest of a whole scenario: an object with an id and a kind, and any other members.
func ScenarioDigest(scenario []byte) (string, error) {
	digest, err := scenarioDigest("scenario", scenario)
	return digest, Refusal(err)
}

func scenarioDigest(field string, scenario []byte) (string, error) {
	v, err := jsonx.Parse(scenario)
	if err != nil {
		return "", err
	}
	for _, name := range []string{"id", "kind"} {
		if member := v.Get(name); member.Kind != jsonx.String || strings.TrimSpace(member.Text) == "" {
			return "", violate(field+"."+name, "must be a string that is not blank")
		}
	}
	return digestOf(v), nil
}

// PutHeldOutRequest is the data of heldout.put, which stores or replaces a set. Only the scenarios' digests are kept.
type PutHeldOutRequest struct {
	Name      string            `json:"name" is:"required,id"`
	Scenarios []json.RawMessage `json:"scenarios" is:"required,sized"`
	// More says that the set goes on in another request. It is then only a draft, which the reply names.
	More bool `json:"more,omitzero"`
	// Draft adds the scenarios to those of earlier requests.
	Draft string `json:"draft,omitzero" is:"id"`
}

// Digests returns the digest of each scenario.
func (r PutHeldOutRequest) Digests() (digests []string, _ error) {
	for i, scenario := range r.Scenarios {
		digest, err := scenarioDigest(fmt.Sprintf("scenarios[%d]", i), scenario)
		if err != nil {
			return nil, Refusal(err)
		}
		digests = append(digests, digest)
	}
	return digests, nil
}

// HeldOutSet is the scenarios that an evaluation keeps out of training, for its final test. It answers heldout.get and,
// without its ScenarioDigests, heldout.put.
type HeldOutSet struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
	// Digest is the digest of ScenarioDigests.
	Digest    string    `json:"digest"`
	UpdatedAt time.Time `json:"updatedAt"`
	// ScenarioDigests are sorted, without repeats.
	ScenarioDigests []string `json:"scenarioDigests,omitzero"`
	// Draft is set while the set is incomplete. Send it with the next part; the set is stored only with the last.
	Draft string `json:"draft,omitzero"`
}

// Add puts more scenarios in the set.
func (s *HeldOutSet) Add(digests []string) error {
	all := slices.Concat(s.ScenarioDigests, digests)
	slices.Sort(all)
	all = slices.Compact(all)
	if len(all) > MaxHeldOutScenarios {
		return Errorf(TooLarge, "a held-out set has at most %d scenarios; split it", MaxHeldOutScenarios).WithField("scenarios")
	}
	s.ScenarioDigests, s.Count, s.Digest = all, len(all), digestOfStruct(all)
	return nil
}

// HeldOutNameRequest is the data of heldout.get, and of heldout.delete, for which a name that is not stored is no error.
type HeldOutNameRequest struct {
	Name string `json:"name" is:"required,id"`
}

// ListHeldOutReply answers heldout.list, without the sets' ScenarioDigests.
type ListHeldOutReply struct {
	Sets []HeldOutSet `json:"sets"`
}

// EvaluationRequest admits to an environment only profiles that were not trained on a held-out set.
type EvaluationRequest struct {
	HeldOutSet string `json:"heldOutSet" is:"required,id"`
	// BaselineProfile is the other arm of the comparison. It is checked, and not run.
	BaselineProfile ProfileRef `json:"baselineProfile,omitzero"`
}

// Evaluation is the held-out set that an environment is bound to, as it was at the create.
type Evaluation struct {
	HeldOutSet    string `json:"heldOutSet"`
	HeldOutDigest string `json:"heldOutDigest"`
}

// CheckProfileRequest is the data of profile.check.
type CheckProfileRequest struct {
	Profile         json.RawMessage `json:"profile"`
	HeldOutSet      string          `json:"heldOutSet"`
	BaselineProfile json.RawMessage `json:"baselineProfile,omitzero"`
}

// ParseCheckProfile validates the data of profile.check, but not the profiles in it.
func ParseCheckProfile(data []byte) (request CheckProfileRequest, _ error) {
	sent, err := parseObject(data)
	if err != nil {
		return request, err
	}
	var rest struct {
		HeldOutSet string `json:"heldOutSet" is:"required,id"`
	}
	_, err = jsonx.Decode(sent.Without("profile", "baselineProfile"), &rest)
	if err == nil && !sent.Get("profile").Present() {
		err = violate("profile", "is required")
	}
	request = CheckProfileRequest{Profile: sent.Get("profile").JSON(), HeldOutSet: rest.HeldOutSet}
	if baseline := sent.Get("baselineProfile"); baseline.Kind != jsonx.Null {
		request.BaselineProfile = baseline.JSON()
	}
	return request, Refusal(err)
}

// Verdict says whether a profile may be evaluated on a held-out set.
type Verdict string

// The values of Verdict.
const (
	// VerdictClean means that no receipt declares a scenario of the set. It proves no more than that.
	VerdictClean   Verdict = "clean"
	VerdictExposed Verdict = "exposed"
	VerdictInvalid Verdict = "invalid"
)

// CheckProfileReply answers profile.check. It names no task.
type CheckProfileReply struct {
	Verdict Verdict `json:"verdict"`
	// Arm says which of the two profiles is at fault.
	Arm     string `json:"arm,omitzero" is:"oneof=baseline|candidate"`
	Message string `json:"message,omitzero"`
}
