package conformance

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// evaluator is the part of a client that the check of training provenance needs.
type evaluator interface {
	PutHeldOut(ctx context.Context, name string, scenarios []json.RawMessage) (contract.HeldOutSet, error)
	DeleteHeldOut(ctx context.Context, name string) error
}

// trainedOn returns a profile whose model was trained on one scenario.
func trainedOn(scenario json.RawMessage) *contract.Profile {
	digest, _ := contract.Digest(scenario) // The suite's scenarios are well-formed.
	receipt := contract.Receipt{
		Version: 1, ParentProfileDigest: digest, ExecutionRef: digest, Dataset: contract.ReceiptDataset{Digest: digest},
		Trainer: contract.Trainer{Mode: "managed", ID: "trainer", Revision: digest, Parameters: json.RawMessage(`{}`)},
		Checkpoint: contract.TrainedModel{
			ArtifactDigest: digest, ArtifactBytes: 1, ServingDigest: digest,
			RouterModelID: contract.TrainedModelPrefix + strings.TrimPrefix(digest, "sha256:"),
		},
	}
	tasks := []contract.TrainingTask{{Benchmark: "conformance", Task: "task", ContentDigest: digest}}
	receipt.Dataset.Tasks, receipt.Dataset.TaskSetDigest = contract.TaskSet(tasks)
	return &contract.Profile{
		Model:    contract.ProfileModel{Default: receipt.Checkpoint.RouterModelID},
		Metadata: jsonx.MustMarshal(map[string]contract.Training{"training": {Receipt: receipt}}),
	}
}

func (s createChecks) heldOut(ctx context.Context) error {
	mesh, err := extended[evaluator](s.Mesh)
	if err != nil {
		return err
	}
	held := json.RawMessage(`{"id":"task","kind":"qa","prompt":"held out"}`)
	other := json.RawMessage(`{"id":"task","kind":"qa","prompt":"another"}`)
	s.removeAfterCheck("the held-out set "+s.run, func(ctx context.Context) error { return mesh.DeleteHeldOut(ctx, s.run) })
	if _, err := mesh.PutHeldOut(ctx, s.run, []json.RawMessage{held}); err != nil {
		return err
	}
	request := s.ownRequest("evaluated")
	against := func(scenario json.RawMessage) error {
		baseline := contract.ProfileRef{Inline: trainedOn(scenario)}
		request.Evaluation = &contract.EvaluationRequest{HeldOutSet: s.run, BaselineProfile: baseline}
		_, err := s.Mesh.Create(ctx, request)
		return err
	}
	// Both creates have one key, so the second also shows that the refused one did not claim it.
	if err := refused("a baseline that was trained on the held-out set", against(held), contract.FailedPrecondition); err != nil {
		return err
	}
	return against(other)
}
