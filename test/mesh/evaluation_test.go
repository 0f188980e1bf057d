//go:build integration

package mesh

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func scenario(id, prompt string) json.RawMessage {
	return jsonx.MustMarshal(map[string]string{"id": id, "kind": "qa", "prompt": prompt})
}

// trained returns a profile with one round of training for each list of scenarios, the root first.
func trained(t *testing.T, rounds ...[]json.RawMessage) *contract.Profile {
	digest := func(v any) string {
		digest, err := contract.Digest(jsonx.MustMarshal(v))
		testkit.Must(t, err)
		return digest
	}
	var chain []contract.Receipt
	for i, scenarios := range rounds {
		var tasks []contract.TrainingTask
		for _, s := range scenarios {
			id := decode[struct{ ID string }](t, s).ID
			tasks = append(tasks, contract.TrainingTask{Benchmark: "b", Task: id, ContentDigest: digest(s)})
		}
		some := digest(scenarios)
		receipt := contract.Receipt{
			Version: 1, ParentProfileDigest: some, ExecutionRef: some, Dataset: contract.ReceiptDataset{Digest: some},
			Trainer: contract.Trainer{Mode: "managed", ID: "t", Revision: some, Parameters: json.RawMessage(`{}`)},
			Checkpoint: contract.TrainedModel{
				ArtifactDigest: some, ArtifactBytes: 1, ServingDigest: some,
				RouterModelID: contract.TrainedModelPrefix + some[len("sha256:"):],
			},
		}
		receipt.Dataset.Tasks, receipt.Dataset.TaskSetDigest = contract.TaskSet(tasks)
		if i > 0 {
			receipt.ParentReceiptDigest = new(digest(chain[0]))
		}
		chain = slices.Insert(chain, 0, receipt)
	}
	return &contract.Profile{
		Model:    contract.ProfileModel{Default: chain[0].Checkpoint.RouterModelID},
		Metadata: jsonx.MustMarshal(map[string]contract.Training{"training": {Receipt: chain[0], Ancestors: chain[1:]}}),
	}
}

func TestEvaluationAdmitsOnlyWhatHasNotSeenItsHeldOutSet(t *testing.T) {
	t.Parallel()
	m, ctx := agentMesh(t), testkit.Context(t)
	m.WorkerConfig.MaxWarm = 0 // No agent starts with its environment, so every start is a turn's.
	m.StartWorker(t, m.Provider)
	type rows = []json.RawMessage
	held, dev := scenario("secret-task", "the final question"), scenario("dev", "a practice question")
	set, err := m.PutHeldOut(ctx, "final", rows{held})
	testkit.Must(t, err)
	create := func(key string, candidate, baseline *contract.Profile) (contract.CreateReply, error) {
		return m.Create(ctx, contract.CreateRequest{
			Input:      contract.CreateInput{IdempotencyKey: key, Backend: "resume", Profile: contract.ProfileRef{Inline: candidate}},
			Evaluation: &contract.EvaluationRequest{HeldOutSet: "final", BaselineProfile: contract.ProfileRef{Inline: baseline}},
		})
	}
	clean, dirty := trained(t, rows{dev}), trained(t, rows{held})
	for name, c := range map[string]struct {
		candidate, baseline *contract.Profile
		field               string
	}{
		"baseline":       {clean, dirty, "evaluation.baselineProfile"},
		"ancestor":       {trained(t, rows{held}, rows{dev}, rows{scenario("x", "y")}), nil, "input.profile"},
		"validation row": {trained(t, rows{dev, held}), clean, "input.profile"},
	} {
		_, err := create("k", c.candidate, c.baseline)
		refusal := testkit.Refused(t, err, contract.FailedPrecondition)
		namesTheTask := strings.Contains(refusal.Message, "secret-task")
		if refusal.Field != c.field || refusal.Details.Reason != contract.ReasonExposed || namesTheTask {
			t.Errorf("%s: %+v", name, refusal)
		}
	}
	testkit.Equal(t, "creates", m.Provider.Calls(meshtest.BeforeCreate), 0)

	// The refusals have claimed nothing. A receipt may be far larger than free-form JSON.
	many := rows{scenario("secret-task", "another question under the same name")}
	for i := range 2000 {
		many = append(many, scenario(strconv.Itoa(i), "p"))
	}
	candidate := trained(t, rows{dev}, many)
	created, err := create("k", candidate, clean)
	testkit.Must(t, err)
	testkit.Equal(t, "evaluation", *created.Environment.Evaluation, contract.Evaluation{HeldOutSet: "final", HeldOutDigest: set.Digest})
	_, err = create("k", candidate, nil)
	testkit.Equal(t, "differing", testkit.Refused(t, err, contract.IdempotencyConflict).Details.Differing, []string{"evaluation"})

	turn := func(model string, profile *contract.Profile) error {
		options := contract.TurnOptions{Backend: &contract.BackendOptions{Profile: profile}}
		_, err := m.StartTurn(ctx, created.Environment.ID, contract.TurnInput{Prompt: "hi", Model: model, ProviderOptions: options})
		return err
	}
	testkit.Refused(t, turn("", dirty), contract.FailedPrecondition)
	testkit.Refused(t, turn(dirty.Model.Default, nil), contract.InvalidArgument)
	testkit.Refused(t, turn(dirty.Model.Default, clean), contract.InvalidArgument)
	testkit.Equal(t, "starts", m.Provider.Calls(meshtest.BeforeStart), 0)
	testkit.Must(t, turn("", clean))
	testkit.Must(t, turn(candidate.Model.Default, nil))
	testkit.Must(t, turn("stock", nil))

	// Emptying or deleting the set lets nothing in.
	_, err = m.PutHeldOut(ctx, "final", nil)
	testkit.Must(t, err)
	testkit.Refused(t, turn("", dirty), contract.FailedPrecondition)
	testkit.Must(t, m.DeleteHeldOut(ctx, "final"))
	testkit.Refused(t, turn("", dirty), contract.FailedPrecondition)
	_, err = create("other", clean, nil)
	testkit.Refused(t, err, contract.NotFound)
}

func TestProfileCheckGivesTheVectorsVerdicts(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	text, err := os.ReadFile("../../testdata/vectors/training.json")
	testkit.Must(t, err)
	type verdictCase struct {
		Name, Baseline, Candidate string
		Profile                   json.RawMessage
		HeldOutDigests            []string
		Expect                    contract.Verdict
	}
	vectors, store := decode[struct{ HeldOut, Comparisons []verdictCase }](t, text), m.Store(t)
	profiles := map[string]json.RawMessage{}
	for _, c := range vectors.HeldOut {
		profiles[c.Name] = c.Profile
	}
	for _, c := range append(vectors.HeldOut, vectors.Comparisons...) {
		set := contract.HeldOutSet{Name: "set"}
		testkit.Must(t, set.Add(c.HeldOutDigests))
		testkit.Must(t, store.HeldOut.Put(ctx, m.Tenant, set))
		reply, err := m.CheckProfile(ctx, contract.CheckProfileRequest{
			HeldOutSet: "set", Profile: profiles[cmp.Or(c.Name, c.Candidate)], BaselineProfile: profiles[c.Baseline],
		})
		testkit.Must(t, err)
		testkit.Equal(t, c.Name+c.Baseline+c.Candidate, reply.Verdict, c.Expect)
	}
}

func TestHeldOutSetLargerThanACommandIsStoredWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	var scenarios []json.RawMessage
	for i := range 60 {
		scenarios = append(scenarios, scenario(strconv.Itoa(i), strings.Repeat("x", 20_000)))
	}
	stored, err := m.OverHTTP(t).PutHeldOut(ctx, "big", scenarios)
	testkit.Must(t, err)
	_, err = m.PutHeldOut(ctx, "big", append(scenarios[1:], json.RawMessage(`{"id":" ","kind":"qa"}`)))
	testkit.Refused(t, err, contract.InvalidArgument)
	_, err = meshtest.Send[contract.HeldOutSet](t, m.User, events.HeldOutPut, `{"name":"big","scenarios":[],"draft":"lost"}`, nil)
	testkit.Refused(t, err, contract.NotFound)

	set, err := m.HeldOut(ctx, "big")
	testkit.Must(t, err)
	testkit.Equal(t, "the set", []any{set.Digest, len(set.ScenarioDigests)}, []any{stored.Digest, 60})
	_, err = m.As(t, natstest.OtherTenant).HeldOut(ctx, "big")
	testkit.Refused(t, err, contract.NotFound)
}
