//go:build integration

package mesh

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/local"
)

const (
	realKey = "the-models-real-key"
	// Each reply has 1,110 tokens, which cost a cent.
	tokensPerReply = 1110
)

var costly = modeltest.Step{Text: []string{"hi"}, Usage: modeltest.Usage{Input: 100, CacheRead: 1000, Output: 10}}

// spender is a mesh whose agent calls a scripted model through one of the two gateways.
type spender struct {
	*meshtest.Mesh
	model    *modeltest.Server
	provider providers.Provider
	// vendor is the stand-in, if the gateway is the bridge's.
	vendor     standin.Service
	stopWorker func()
}

func eachGateway(t *testing.T, test func(*testing.T, *spender)) {
	t.Parallel()
	for _, name := range []string{local.Name, e2b.Name} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &spender{model: modeltest.Start(t)}
			address := strings.TrimPrefix(s.model.URL, "http://")
			s.Mesh = meshtest.New(t, natstest.Start(t, 1), address)
			sandboxtest.InstallSelf(t, s.Dir, agenttest.Name)
			s.provider, s.WorkerConfig.Agents = s.Provider, []string{"scripted=" + agenttest.Name + " resume"}
			if name == e2b.Name {
				s.vendor = vendors.Start(t, name, standin.Settle)
				s.vendor.Path = []string{filepath.Join(local.AgentsDir(local.Config{Dir: s.Dir}), "bin")}
				s.provider, s.CoordinatorConfig.DefaultProvider = s.vendor.Open(), name
			} else if !s.Provider.Describe().Metering {
				t.Skip("this machine cannot create namespaces")
			}
			s.CoordinatorConfig.Prices = model.Prices{"anthropic/m": {Input: 50, Output: 400, CacheRead: new(1.0)}}
			testkit.Must(t, s.BridgeConfig.Gateway.AllowPrivate.Set(address))
			s.StartCoordinator(t)
			s.HTTPURL, _ = s.StartBridge(t)
			s.WorkerConfig.PublicURL = s.HTTPURL
			s.startWorker(t)
			putSecret(t, s.User, "KEY", realKey)
			test(t, s)
		})
	}
}

func (s *spender) startWorker(t *testing.T) { s.stopWorker = s.StartWorker(t, s.provider) }

// request returns a create with further members of its input, and further ones beside that.
func (s *spender) request(input, beside string) string {
	return fmt.Sprintf(`{"input":{"backend":"scripted","egress":{"mode":"strict"}%s,
		"providerOptions":{"backend":{"model":{"model":"anthropic/m","provider":"anthropic","apiKeyEnv":"KEY","baseUrl":%q}}}}%s}`,
		input, s.model.URL, beside)
}

func (s *spender) environment(t *testing.T, input, beside string) string {
	t.Helper()
	created, err := s.SendCreate(t, s.request(input, beside))
	testkit.Must(t, err)
	return created.Environment.ID
}

func (s *spender) begin(t *testing.T, id, prompt string, budget contract.Budget) string {
	t.Helper()
	turn := contract.TurnInput{Prompt: prompt, SessionID: "s"}
	started, err := s.Client.Start(testkit.Context(t), contract.StartTurnRequest{EnvironmentID: id, Turn: turn, Budget: budget})
	testkit.Must(t, err)
	return started.ControlRef.RunID
}

// expect checks a turn's reason, and that its events and its totals both have so many whole replies and cut ones.
func (s *spender) expect(t *testing.T, run string, reason contract.Reason, whole, cut int64) contract.Result {
	t.Helper()
	log, result := s.Finish(t, run)
	var logged contract.Usage
	for _, call := range log.ModelCalls() {
		logged = logged.Plus(call.Usage)
	}
	testkit.Equal(t, "reason, after "+result.Error, result.Reason, reason)
	testkit.Equal(t, "calls, and their events", []int64{result.ModelCalls, int64(len(log.ModelCalls()))}, []int64{whole + cut, whole + cut})
	testkit.Equal(t, "it names a snapshot", result.SnapshotID != "", reason != contract.ReasonDestroyed)
	testkit.Equal(t, "incomplete", result.UsageIncomplete, cut > 0)
	if result.ModelCalls > 0 {
		tokens := whole*tokensPerReply + cut*(tokensPerReply-costly.Usage.Output)
		testkit.Equal(t, "tokens, and those in the events", []int64{result.Usage.TotalTokens, logged.TotalTokens}, []int64{tokens, tokens})
		testkit.Equal(t, "cost", result.Usage.Cost, float64(whole*10+cut*6)/1000)
	}
	return result
}

func (s *spender) awaitRequests(t *testing.T, count int) {
	t.Helper()
	testkit.Eventually(t, "the model has its requests", func() bool { return len(s.model.Requests()) >= count })
}

func gated(gate <-chan struct{}) modeltest.Step {
	step := costly
	step.Gate = gate
	return step
}

func forever(step modeltest.Step) modeltest.Step {
	step.Repeat = true
	return step
}

func TestMetering(t *testing.T) {
	eachGateway(t, func(t *testing.T, s *spender) {
		ctx, none := testkit.Context(t), contract.Budget{}
		id := s.environment(t, `,"billingOwner":"`+s.Tenant+`"`, "")

		const show = "sh echo $PPID $AGENTMESH_MODEL_KEY"

		// The turn has more events than its tally keeps, and changes its worker twice.
		first, second := make(chan struct{}), make(chan struct{})
		for i := range 40 {
			s.model.Script(gated(map[int]chan struct{}{20: first, 30: second}[i]))
		}
		run := s.begin(t, id, show+"; echo $AGENTMESH_MODEL_URL $AGENTMESH_MODEL_KEY >route\ncall 40", none)
		s.awaitRequests(t, 21)
		s.stopWorker()
		close(first)
		s.awaitRequests(t, 31) // Without a budget, calls need no worker.
		s.startWorker(t)
		close(second)
		process, _, _ := strings.Cut(s.expect(t, run, "", 40, 0).Text, "\n")
		testkit.Equal(t, "the model's key", s.model.Requests()[0].Header.Get("X-Api-Key"), realKey)
		if s.vendor.Fleet != nil {
			testkit.Contains(t, "the sandbox's token in the log", process, "[secret]")
			s.requireKeyOutside(t, id)
		}

		s.model.Script(modeltest.Step{Status: 429, RetryAfter: "3600"}, gated(make(chan struct{})))
		run = s.begin(t, id, show+"\ncall 2", none)
		var log meshtest.Transcript
		log.Read(t, s.Readers()["SSE"], run, func(log meshtest.Transcript) bool { return len(log.Warnings()) > 0 })
		warning := log.Warnings()[0]
		testkit.Equal(t, "the warning",
			fmt.Sprint(warning.Code, " ", warning.HTTPStatus, " ", warning.RetryAfter), "model_error 429 3600000")
		s.awaitRequests(t, 42)
		_, err := s.Cancel(ctx, contract.CancelRequest{RunID: run})
		testkit.Must(t, err)
		_, result := s.Finish(t, run)
		testkit.Equal(t, "the cancelled turn", fmt.Sprint(result.Status, result.ModelCalls, result.UsageIncomplete), "cancelled2 true")
		testkit.Contains(t, "the warm agent", result.Text, process)

		// No worker sees these calls before the environment is destroyed.
		first = make(chan struct{})
		s.model.Script(gated(first), costly, gated(make(chan struct{})))
		run = s.begin(t, id, "call 3", none)
		s.awaitRequests(t, 43)
		s.stopWorker()
		close(first)
		s.awaitRequests(t, 45)
		destroying, cancel := context.WithCancel(ctx)
		stop := wait.Go(destroying, func(ctx context.Context) { _, _ = s.Destroy(ctx, id) })
		s.AwaitStatus(t, id, contract.EnvironmentDestroying)
		cancel()
		stop()
		s.startWorker(t)
		s.expect(t, run, contract.ReasonDestroyed, 2, 1)

		summary, err := s.UsageSummary(ctx, contract.UsageSummaryRequest{})
		testkit.Must(t, err)
		testkit.Equal(t, "the summary's calls", summary.Total.ModelCalls, 45)
	})
}

// requireKeyOutside checks that a vendor's sandbox never had the model's key, and that its own token opens nothing between turns.
func (s *spender) requireKeyOutside(t *testing.T, id string) {
	t.Helper()
	sandbox := s.vendor.Live()[0]
	testkit.Equal(t, "the key is in the create", strings.Contains(string(sandbox.Request), realKey), false)
	testkit.Must(t, filepath.WalkDir(sandbox.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // A file of the spool may go meanwhile.
		}
		content, _ := os.ReadFile(path)
		testkit.Equal(t, "the key is in "+path, strings.Contains(string(content), realKey), false)
		return nil
	}))

	url, token, _ := strings.Cut(strings.TrimSpace(s.Shell(t, id, "cat route")), " ")
	path, sent := strings.TrimPrefix(url, s.HTTPURL)+"/messages", len(s.model.Requests())
	for given, want := range map[string]string{token: "no such route is open", token + "0": "needs the token", s.Token: "needs the token"} {
		status, reply := s.HTTP(t, http.MethodPost, path, "{}", "X-Api-Key", given)
		testkit.Contains(t, "between turns", fmt.Sprint(status, reply), "403", want)
	}
	_, reply := s.HTTP(t, http.MethodPost, strings.Replace(path, "/agent-", "/agent-other", 1), "{}", "X-Api-Key", token)
	testkit.Contains(t, "at another process's route", reply, "needs the token")
	testkit.Equal(t, "requests", len(s.model.Requests()), sent)
}

func TestBudgets(t *testing.T) {
	eachGateway(t, func(t *testing.T, s *spender) {
		ctx, none := testkit.Context(t), contract.Budget{}
		gate := make(chan struct{})
		s.model.Script(costly, gated(gate), forever(costly))
		id := s.environment(t, "", "")
		run := s.begin(t, id, "call 100", contract.Budget{MaxModelCalls: 5})
		s.awaitRequests(t, 2)
		s.stopWorker()
		close(gate)
		s.startWorker(t)
		testkit.Contains(t, "the error", s.expect(t, run, contract.ReasonBudgetExceeded, 5, 0).Error, "maxModelCalls is 5")
		testkit.Equal(t, "requests", len(s.model.Requests()), 5)
		s.expect(t, s.begin(t, id, "call 5", contract.Budget{MaxModelCalls: 5}), "", 5, 0)
		s.expect(t, s.begin(t, id, "call 100", contract.Budget{MaxTokens: 2 * tokensPerReply}), contract.ReasonBudgetExceeded, 2, 0)
		s.expect(t, s.begin(t, id, "call 100", contract.Budget{MaxCostUSD: 0.025}), contract.ReasonBudgetExceeded, 3, 0)

		// Three sessions race for one environment's calls, and none can raise its budget.
		id = s.environment(t, "", `,"budget":{"maxModelCalls":20}`)
		before := len(s.model.Requests())
		var runs []string
		for range 3 {
			request := contract.StartTurnRequest{EnvironmentID: id, Turn: contract.TurnInput{Prompt: "call 100"}}
			request.Budget.MaxModelCalls = 1000
			started, err := s.Client.Start(ctx, request)
			testkit.Must(t, err)
			runs = append(runs, started.ControlRef.RunID)
		}
		for _, run := range runs {
			_, result := s.Finish(t, run)
			testkit.Contains(t, "the error", result.Error, "the environment's budget is spent")
		}
		testkit.Equal(t, "requests", len(s.model.Requests())-before, 20)
		s.expect(t, s.begin(t, id, "call 1", none), contract.ReasonBudgetExceeded, 0, 0)
		command := finishRaw(t, s.Mesh, id, `{"prompt":"echo ran","providerOptions":{"backend":{"type":"shell"}}}`)
		testkit.Equal(t, "a command", command.Text, "ran\n")
		raised, err := s.SetBudget(ctx, id, contract.Budget{MaxModelCalls: 22})
		testkit.Must(t, err)
		testkit.Equal(t, "spent", raised.Spent, contract.Charge{ModelCalls: 20, Tokens: 20 * tokensPerReply, CostUSD: 0.2})
		s.expect(t, s.begin(t, id, "call 100", none), contract.ReasonBudgetExceeded, 2, 0)

		s.refusesWhatItCannotEnforce(t)

		db := s.Store(t)
		_, err = db.Tenants.Change(ctx, s.Tenant, func(tenant *model.Tenant, _ bool) error {
			tenant.Limits.Monthly.MaxCostUSD = 0.04
			return nil
		})
		testkit.Must(t, err)
		id = s.environment(t, "", "")
		testkit.Eventually(t, "the coordinator knows the limit", func() bool {
			_, err := s.SendTurn(t, id, `{"prompt":"say nothing","model":"unpriced"}`)
			return err != nil && strings.Contains(err.Error(), "the tenant's monthly budget cannot be enforced")
		})
		s.expect(t, s.begin(t, id, "call 3", none), "", 3, 0)
		spent := s.expect(t, s.begin(t, s.environment(t, "", ""), "call 3", none), contract.ReasonBudgetExceeded, 1, 0)
		testkit.Contains(t, "the error", spent.Error, "the tenant's budget for 20")
	})
}

func (s *spender) refusesWhatItCannotEnforce(t *testing.T) {
	t.Helper()
	_, err := s.SendCreate(t, strings.Replace(s.request("", `,"budget":{"maxCostUsd":1}`), "anthropic/m", "anthropic/dear", 1))
	testkit.Contains(t, "a create", testkit.Refused(t, err, contract.Unsupported).Message, `lack the model "anthropic/dear"`)
	for _, budget := range []string{`{"maxTokens":0}`, `{"maxCostUsd":0}`, `{"maxModelCalls":1.5}`, `{"maxCalls":1}`} {
		_, err := s.SendCreate(t, s.request("", `,"budget":`+budget))
		testkit.Refused(t, err, contract.InvalidArgument)
	}

	id := s.environment(t, `,"env":{"OWN":"the-sandboxes-own-key"},"secrets":["KEY"]`, "")
	const own = `"providerOptions":{"backend":{"model":{"apiKeyEnv":"OWN"}}}`
	for members, want := range map[string]string{
		`"model":"dear","providerOptions":{"backend":{"model":{"apiKey":"the-turns-own-key"}}}`: "lack the model",
		`"model":"m"`: "would have the model's credential", own: "would have the model's credential",
		`"providerOptions":{"backend":{"model":{"authFiles":[{"path":"a","content":"b"}]}}}`: "would have the model's credential",
		`"providerOptions":{"backend":{"type":"shell"}}`:                                     "calls no model",
	} {
		request := `{"environmentId":"` + id + `","budget":{"maxCostUsd":1},"turn":{"prompt":"call 1",` + members + `}}`
		_, err := meshtest.Send[contract.StartTurnReply](t, s.User, events.TurnStart, request, nil)
		refusal := testkit.Refused(t, err, contract.Unsupported)
		testkit.Contains(t, "a turn", refusal.Field+": "+refusal.Message, "budget: ", want)
	}
	testkit.Equal(t, "without a budget", finishRaw(t, s.Mesh, id, `{"prompt":"call 1",`+own+`}`).Text, "200 ")
	requests := s.model.Requests()
	testkit.Equal(t, "the key that the model got", requests[len(requests)-1].Header.Get("X-Api-Key"), "the-sandboxes-own-key")
}

func TestABudgetNeedsAGateway(t *testing.T) {
	t.Parallel()
	m := meshtest.NewWithoutProvider(t, natstest.Start(t, 1))
	m.CoordinatorConfig.DefaultProvider = e2b.Name
	m.StartWorker(t, vendors.Start(t, e2b.Name, standin.Settle).Open())
	m.StartCoordinator(t)
	putSecret(t, m.User, "GIT", "the-token-of-git")
	for request, field := range map[string]string{
		`{"input":{"backend":"opencode"},"budget":{"maxModelCalls":5}}`: "budget",
		`{"input":{"billingOwner":"` + m.Tenant + `"}}`:                 "input.billingOwner",
		`{"input":{"workspace":{"repoUrl":"https://git.test/app","providerOptions":{"gitSecret":"GIT","gitPush":["agent/*"]}}}}`: "input." +
			"workspace.providerOptions.gitPush",
	} {
		_, err := m.SendCreate(t, request)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.Unsupported).Field, field)
	}
}
