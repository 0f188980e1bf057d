package contract

import (
	"encoding/json"
	"slices"
	"testing"
)

type digestCase struct {
	Name, Digest string
	Input        json.RawMessage
}

func TestTrainingVectors(t *testing.T) {
	vectors := loadVectors[struct {
		Scenarios, Profiles, Receipts []digestCase
		TaskSets                      []struct {
			Input, Sorted []TrainingTask
			TaskSetDigest string
		}
		HeldOut []struct {
			Name           string
			Profile        json.RawMessage
			HeldOutDigests []string
			Expect         Verdict
		}
	}](t, "training.json")
	for _, c := range requireCases(t, vectors.Scenarios) {
		if digest, err := ScenarioDigest(c.Input); digest != c.Digest {
			t.Errorf("scenario %s: got %s, %v", c.Name, digest, err)
		}
	}
	for _, c := range requireCases(t, vectors.Profiles) {
		if stored, err := ParsePutProfile([]byte(`{"name":"p","profile":` + string(c.Input) + `}`)); stored.Digest != c.Digest {
			t.Errorf("profile %s: got %s, %v", c.Name, stored.Digest, err)
		}
	}
	for _, c := range requireCases(t, vectors.Receipts) {
		var receipt Receipt
		if err := Decode(c.Input, &receipt); err != nil || digestOfStruct(receipt) != c.Digest {
			t.Errorf("receipt %s: got %s, %v", c.Name, digestOfStruct(receipt), err)
		}
	}
	for _, c := range requireCases(t, vectors.TaskSets) {
		if sorted, digest := TaskSet(c.Input); !slices.Equal(sorted, c.Sorted) || digest != c.TaskSetDigest {
			t.Errorf("task set: got %v, %s", sorted, digest)
		}
	}
	for _, c := range requireCases(t, vectors.HeldOut) {
		var profile Profile
		verdict, err := VerdictClean, Decode(c.Profile, &profile)
		if training, _ := profile.Training(); err != nil {
			verdict = VerdictInvalid
		} else if training.Exposed(slices.Sorted(slices.Values(c.HeldOutDigests))) {
			verdict = VerdictExposed
		}
		if verdict != c.Expect {
			t.Errorf("%s: got %s (%v), want %s", c.Name, verdict, err, c.Expect)
		}
	}
}

func TestTrainedModelNeedsItsReceiptWhereverItIsNamed(t *testing.T) {
	for field, profile := range map[string]string{
		"model.small":       `{"model":{"small":"tangle-trained/ab"}}`,
		"model.default":     `{"model":{"provider":"tangle-trained","default":"ab"}}`,
		"subagents.a.model": `{"subagents":{"a":{"model":"openrouter/tangle-trained/ab"}}}`,
		"modes.a.model":     `{"modes":{"a":{"model":"Tangle-Trained/ab"}}}`,
		"metadata.training": `{"metadata":{"training":null}}`,
		"metadata.n":        `{"metadata":{"n":9007199254740993}}`,
	} {
		if err := Decode([]byte(profile), new(Profile)); CodeOf(err) != InvalidArgument || Public(err).Field != field {
			t.Errorf("%s: got %v", profile, err)
		}
	}
}
