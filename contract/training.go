package contract

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// TrainedModelPrefix begins the id of every model that needs a receipt.
const TrainedModelPrefix = "tangle-trained/"

const (
	maxTrainingTasks     = 10_000
	maxAncestors         = 8
	maxTrainerParameters = 100
	maxParameterLength   = 2048
)

// Training says what a profile's model was trained on.
type Training struct {
	Receipt Receipt `json:"receipt" is:"required"`
	// Ancestors is the whole chain to the root, nearest first.
	Ancestors []Receipt `json:"ancestors" is:"required"`
}

// Receipt records one round of training.
type Receipt struct {
	Version             int            `json:"version" is:"required,min=1,max=1"`
	Dataset             ReceiptDataset `json:"dataset" is:"required"`
	ParentProfileDigest string         `json:"parentProfileDigest" is:"required,digest"`
	// ParentReceiptDigest is null at the root, and never absent.
	ParentReceiptDigest *string `json:"parentReceiptDigest" is:"digest"`
	// ExecutionRef identifies the trainer and the serving implementation. It is required, and has no default.
	ExecutionRef string       `json:"executionRef" is:"required,digest"`
	Trainer      Trainer      `json:"trainer" is:"required"`
	Checkpoint   TrainedModel `json:"checkpoint" is:"required"`
}

// ReceiptDataset lists all that a round was exposed to, validation rows included.
type ReceiptDataset struct {
	Digest        string         `json:"digest" is:"required,digest"`
	TaskSetDigest string         `json:"taskSetDigest" is:"required,digest"`
	Tasks         []TrainingTask `json:"tasks" is:"required,sized"`
}

// Check requires the tasks to be in order, and to be those that were hashed.
func (d ReceiptDataset) Check() error {
	if len(d.Tasks) == 0 || len(d.Tasks) > maxTrainingTasks {
		return violate("tasks", "must have from 1 to %d items", maxTrainingTasks)
	}
	sorted, digest := TaskSet(d.Tasks)
	if !slices.Equal(sorted, d.Tasks) {
		return violate("tasks", "must be strictly ascending by the JSON text of [benchmark, task, contentDigest]")
	}
	if digest != d.TaskSetDigest {
		return violate("taskSetDigest", "must be the digest of tasks")
	}
	return nil
}

// TrainingTask names one task of a dataset. Its ContentDigest is a [ScenarioDigest].
type TrainingTask struct {
	Benchmark     string `json:"benchmark" is:"required,id,max=500"`
	Task          string `json:"task" is:"required,id,max=500"`
	ContentDigest string `json:"contentDigest" is:"required,digest"`
}

// Check keeps credentials out of the names.
func (t TrainingTask) Check() error {
	if err := checkPublicText("benchmark", t.Benchmark); err != nil {
		return err
	}
	return checkPublicText("task", t.Task)
}

// TaskSet returns tasks as a receipt lists them, in order and without repeats, and their taskSetDigest.
func TaskSet(tasks []TrainingTask) (sorted []TrainingTask, digest string) {
	keys := make(map[TrainingTask][]uint16, len(tasks))
	for _, t := range tasks {
		keys[t] = utf16.Encode([]rune(string(jsonx.MustMarshal([]string{t.Benchmark, t.Task, t.ContentDigest}))))
	}
	sorted = slices.SortedFunc(maps.Keys(keys), func(a, b TrainingTask) int { return slices.Compare(keys[a], keys[b]) })
	return sorted, digestOfStruct(sorted)
}

// Trainer is what carried out a round.
type Trainer struct {
	Mode       string          `json:"mode" is:"required,oneof=command|managed"`
	ID         string          `json:"id" is:"required,id,max=500"`
	Revision   string          `json:"revision" is:"required,digest"`
	Parameters json.RawMessage `json:"parameters" is:"required"`
}

// Check keeps the parameters flat and free of credentials.
func (t Trainer) Check() error {
	parameters, _ := jsonx.Parse(t.Parameters)
	if len(parameters.Members) > maxTrainerParameters {
		return violate("parameters", "has more than the limit of %d members", maxTrainerParameters)
	}
	for _, m := range parameters.Members {
		switch {
		case credentialName.MatchString(m.Name):
			return violate("parameters", "has a member that is named like a credential")
		case m.Value.Kind == jsonx.Object || m.Value.Kind == jsonx.Array || jsonx.Length(m.Value.Text) > maxParameterLength:
			return violate("parameters",
				"must hold only numbers, booleans, null, and text of up to %d characters", maxParameterLength)
		}
		if err := checkPublicText("parameters", m.Value.Text); err != nil {
			return err
		}
	}
	return checkPublicText("id", t.ID)
}

// TrainedModel is what a round made.
type TrainedModel struct {
	ArtifactDigest string `json:"artifactDigest" is:"required,digest"`
	ArtifactBytes  int64  `json:"artifactBytes" is:"required,min=1"`
	RouterModelID  string `json:"routerModelId" is:"required"`
	ServingDigest  string `json:"servingDigest" is:"required,digest"`
}

// Check ties the model's id to its artifact.
func (m TrainedModel) Check() error {
	if m.RouterModelID != TrainedModelPrefix+strings.TrimPrefix(m.ArtifactDigest, digestPrefix) {
		return violate("routerModelId", "must be %q and the hex digits of artifactDigest", TrainedModelPrefix)
	}
	return nil
}

// Training returns a profile's provenance, or nil if it declares none. The error is for a profile that [Decode] would refuse.
func (p Profile) Training() (*Training, error) {
	metadata, _ := jsonx.Parse(p.Metadata)
	sent := metadata.Get("training")
	if !sent.Present() {
		return nil, nil
	}
	var profile struct {
		Metadata struct {
			Training Training `json:"training" is:"required"`
		} `json:"metadata"`
	}
	if _, err := jsonx.Decode(jsonx.NewObject().With("metadata", jsonx.NewObject().With("training", sent)), &profile); err != nil {
		return nil, err
	}
	return &profile.Metadata.Training, checkChain(append([]jsonx.Value{sent.Get("receipt")}, sent.Get("ancestors").Items...))
}

// checkChain requires each receipt to name the digest of the next, and the last to name none. It takes the receipts as
// they were sent, because their digests cover that form.
func checkChain(receipts []jsonx.Value) error {
	const field = "metadata.training.ancestors"
	if len(receipts) > 1+maxAncestors {
		return violate(field, "has more than the limit of %d items", maxAncestors)
	}
	for i, receipt := range receipts {
		parent, root := receipt.Get("parentReceiptDigest"), i == len(receipts)-1
		if (root && parent.Kind != jsonx.Null) || (!root && parent.Text != digestOf(receipts[i+1])) {
			return violate(field, "must be the whole chain, nearest first: "+
				"each parentReceiptDigest is the digest of the next receipt, and the last is null")
		}
	}
	return nil
}

// Check requires valid provenance for every trained model that the profile names.
func (p Profile) Check() error {
	if metadata, err := jsonx.Parse(p.Metadata); err == nil {
		if err := jsonx.CheckFreeForm("metadata", metadata.Without("training")); err != nil {
			return err
		}
	}
	training, err := p.Training()
	if err != nil {
		return err
	}
	if training != nil && p.Model.Default != training.Receipt.Checkpoint.RouterModelID {
		return violate("model.default", "must be the routerModelId of the receipt in metadata.training")
	}
	models := map[string]string{
		"model.default": p.Model.Provider + "/" + p.Model.Default,
		"model.small":   p.Model.Provider + "/" + p.Model.Small,
	}
	for name, subagent := range p.Subagents {
		models[fmt.Sprintf("subagents.%.64s.model", name)] = subagent.Model
	}
	for name, mode := range p.Modes {
		models[fmt.Sprintf("modes.%.64s.model", name)] = mode.Model
	}
	for _, field := range slices.Sorted(maps.Keys(models)) {
		if !training.Accounts(models[field]) {
			return violate(field, "is a trained model, and so needs its receipt in metadata.training")
		}
	}
	return nil
}

// Accounts reports whether the training accounts for a model: the model is not a trained one, or is the one in the
// receipt. A provider's name may come before the model's id. t may be nil.
func (t *Training) Accounts(model string) bool {
	model = strings.ToLower(model)
	at := strings.LastIndex(model, TrainedModelPrefix)
	return at < 0 || at+len(TrainedModelPrefix) == len(model) || (t != nil && model[at:] == t.Receipt.Checkpoint.RouterModelID)
}

// Exposed reports whether the receipt, or any ancestor, lists one of the sorted digests. t may be nil.
func (t *Training) Exposed(heldOut []string) bool {
	if t == nil {
		return false
	}
	return slices.ContainsFunc(append([]Receipt{t.Receipt}, t.Ancestors...), func(receipt Receipt) bool {
		return slices.ContainsFunc(receipt.Dataset.Tasks, func(task TrainingTask) bool {
			_, found := slices.BinarySearch(heldOut, task.ContentDigest)
			return found
		})
	})
}
