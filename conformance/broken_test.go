//go:build integration || e2e

package conformance_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/conformance"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// broken is a provider, as a tenant sees it, with the one fault that is named.
type broken struct {
	*client.Client
	fault     string
	restarted bool
	// replies holds the first reply for each key.
	replies sync.Map
}

func (b *broken) Providers(ctx context.Context) ([]contract.Provider, error) {
	list, err := b.Client.Providers(ctx)
	switch b.fault {
	case "claims half of branching":
		list[0].Capabilities.Branching.Lookup = false
	case "ignores the repository":
		list[0].Capabilities.Workspace.Git = false
	case "ignores the policy":
		list[0].Capabilities.Create = nil
	}
	return list, err
}

func (b *broken) Sessions(context.Context, contract.ListSessionsRequest) iter.Seq2[contract.Session, error] {
	return func(func(contract.Session, error) bool) {}
}

func (b *broken) UsageSummary(ctx context.Context, request contract.UsageSummaryRequest) (contract.UsageSummary, error) {
	summary, err := b.Client.UsageSummary(ctx, request)
	for i := range summary.Groups {
		summary.Groups[i].Turns *= 2
	}
	return summary, err
}

func (b *broken) PutWebhook(ctx context.Context, request contract.PutWebhookRequest) (contract.PutWebhookReply, error) {
	reply, err := b.Client.PutWebhook(ctx, request)
	reply.Secret = "whsec_YW5vdGhlcg=="
	return reply, err
}

func (b *broken) Create(ctx context.Context, request contract.CreateRequest) (contract.CreateReply, error) {
	in := &request.Input
	first, known := b.replies.Load(in.IdempotencyKey)
	switch {
	case b.fault == "returns before it is ready":
		request.Wait = new(false)
	case b.fault == "compares text":
		in.Name += string(in.Metadata)
	case b.fault == "checks, then creates" || (b.fault == "keeps keys in memory" && b.restarted):
		in.IdempotencyKey += rand.Text()
	case b.fault == "replays the dead" && known:
		return first.(contract.CreateReply), nil
	case b.fault == "remembers failures":
		return contract.CreateReply{}, contract.Errorf(contract.ProviderFailed, "it failed before").WithRetry()
	case b.fault == "ignores the evaluation":
		request.Evaluation = nil
	case b.fault == "drops variables":
		in.Env = nil
	case b.fault == "drops the resources":
		in.Resources = contract.Resources{}
	case b.fault == "drops the profile":
		in.Profile = contract.ProfileRef{}
	case b.fault == "ignores the repository":
		in.Workspace = contract.Workspace{}
	case b.fault == "ignores the template":
		in.Workspace.Checkpoint = nil
	case b.fault == "ignores the policy":
		in.Egress = nil
	}
	reply, err := b.Client.Create(ctx, request)
	b.replies.LoadOrStore(in.IdempotencyKey, reply)
	if err != nil && b.fault == "has untyped errors" {
		err = errors.New("no")
	}
	if known && b.fault == "replays a dead handle" {
		_, err = b.Client.Destroy(ctx, reply.Environment.ID)
	}
	return reply, err
}

func (b *broken) Extend(ctx context.Context, id string, ttl time.Duration) (contract.Environment, error) {
	if b.fault == "does not extend" {
		ttl = time.Second
	}
	return b.Client.Extend(ctx, id, ttl)
}

func (b *broken) SetBudget(ctx context.Context, id string, budget contract.Budget) (contract.BudgetReply, error) {
	if b.fault == "forgets the budget" {
		budget = contract.Budget{}
	}
	return b.Client.SetBudget(ctx, id, budget)
}

func (b *broken) Destroy(ctx context.Context, id string) (contract.Environment, error) {
	if b.fault == "cannot destroy" {
		return contract.Environment{}, errors.New("out of order")
	}
	return b.Client.Destroy(ctx, id)
}

func (b *broken) StartTurn(ctx context.Context, id string, turn contract.TurnInput) (contract.StartTurnReply, error) {
	switch {
	case b.fault == "ignores the session":
		turn.SessionID = ""
	case b.fault == "ignores the turn id":
		turn.TurnID = ""
	case b.fault == "ignores the execution" && turn.ControlRef != nil:
		turn.ControlRef = new(*turn.ControlRef)
		turn.ControlRef.ExecutionID = ""
	case b.fault == "repeats output":
		turn.Prompt = strings.ReplaceAll(turn.Prompt, "1 2 3", "1 1 2 3")
	}
	return b.Client.StartTurn(ctx, id, turn)
}

func (b *broken) Events(ctx context.Context, runID, cursor string) iter.Seq2[contract.Event, error] {
	if b.fault == "ignores the cursor" {
		cursor = ""
	}
	return b.Client.Events(ctx, runID, cursor)
}

func (b *broken) Cancel(ctx context.Context, request contract.CancelRequest) (contract.CancelReply, error) {
	if b.fault == "ignores the operation id" {
		request = contract.CancelRequest{RunID: request.Run.RunID}
	}
	return b.Client.Cancel(ctx, request)
}

func (b *broken) Exec(ctx context.Context, request contract.ExecRequest) (contract.ExecReply, error) {
	reply, err := b.Client.Exec(ctx, request)
	if b.fault == "merges the streams" {
		reply.Stdout, reply.Stderr = reply.Stdout+reply.Stderr, ""
	}
	return reply, err
}

func (b *broken) WriteFile(ctx context.Context, id, path string, content []byte) error {
	if b.fault == "mends line endings" {
		content = []byte(strings.ReplaceAll(string(content), "\r", ""))
	}
	return b.Client.WriteFile(ctx, id, path, content)
}

func (b *broken) Upload(ctx context.Context, id string, upload contract.Upload, content io.Reader) error {
	if b.fault == "drops the mode" {
		upload.Mode = nil
	}
	return b.Client.Upload(ctx, id, upload, content)
}

func (b *broken) Fork(ctx context.Context, request contract.ForkRequest) (contract.BranchReply, error) {
	if b.fault == "ignores the fork's name" {
		request.Name = ""
	}
	return b.Client.Fork(ctx, request)
}

func (b *broken) ReadExactFile(ctx context.Context, id, path string, maxBytes int64) ([]byte, error) {
	if b.fault == "ignores maxBytes" {
		maxBytes = contract.MaxBulkBytes
	}
	return b.Client.ReadExactFile(ctx, id, path, maxBytes)
}

func (b *broken) Attach(ctx context.Context, request contract.AttachRequest) (*client.Terminal, error) {
	if b.fault == "does not replay" && request.TerminalSessionID != "" {
		request.Mode = "attach"
	}
	return b.Client.Attach(ctx, request)
}

func (b *broken) Observe(ctx context.Context, id string) (contract.Observation, error) {
	o, err := b.Client.Observe(ctx, id)
	if b.fault == "reports zero for what it does not know" {
		o.ResourceUse.Current = contract.Observed[contract.Amounts]{State: contract.StateUnknown, Value: &contract.Amounts{}}
	}
	return o, err
}

func (b *broken) Respond(ctx context.Context, request contract.RespondRequest) (contract.RespondReply, error) {
	reply, err := b.Client.Respond(ctx, request)
	if b.fault == "accepts every answer" {
		reply.Status = contract.RespondAccepted
	}
	return reply, err
}

func (b *broken) Stop(ctx context.Context, id string) (contract.Environment, error) {
	if b.fault == "loses the home at a stop" {
		if _, err := b.Client.Exec(ctx, contract.ExecRequest{EnvironmentID: id, Command: "rm ~/.cache/conformance"}); err != nil {
			return contract.Environment{}, err
		}
	}
	return b.Client.Stop(ctx, id)
}

func (b *broken) Wake(ctx context.Context, id string) (contract.Environment, error) {
	if b.fault == "does not wake" {
		return b.Environment(ctx, id)
	}
	return b.Client.Wake(ctx, id)
}

func (b *broken) Snapshots(ctx context.Context, filter contract.ListSnapshotsRequest) iter.Seq2[contract.Snapshot, error] {
	if b.fault == "keeps no snapshots" {
		return func(func(contract.Snapshot, error) bool) {}
	}
	return b.Client.Snapshots(ctx, filter)
}

func (b *broken) Diff(ctx context.Context, request contract.DiffRequest) (contract.DiffReply, error) {
	reply, err := b.Client.Diff(ctx, request)
	if b.fault == "overlooks deletions" {
		reply.Files = slices.DeleteFunc(reply.Files, func(file contract.FileDiff) bool { return file.Change == contract.Deleted })
	}
	return reply, err
}

func (b *broken) Restore(ctx context.Context, request contract.RestoreRequest) (contract.RestoreReply, error) {
	if b.fault == "restores nothing" {
		return contract.RestoreReply{}, nil
	}
	return b.Client.Restore(ctx, request)
}

func (b *broken) Files(ctx context.Context, id, path string) (contract.FilesReply, error) {
	if b.fault == "lists only the workspace" {
		path = ""
	}
	return b.Client.Files(ctx, id, path)
}

func (b *broken) PutService(ctx context.Context, request contract.PutServiceRequest) (contract.Service, error) {
	request.Env = nil
	return b.Client.PutService(ctx, request)
}

func (*broken) Ports(context.Context, string) ([]contract.Port, error) { return nil, nil }

func (b *broken) ExposePort(ctx context.Context, request contract.ExposeRequest) (contract.ExposeReply, error) {
	request.Access = contract.PortPublic
	return b.Client.ExposePort(ctx, request)
}

func (b *broken) DialPort(ctx context.Context, id string, port int) (client.PortConn, error) {
	conn, err := b.Client.DialPort(ctx, id, port)
	return wholeCloser{conn}, err
}

// wholeCloser is a connection that has no half-close.
type wholeCloser struct{ client.PortConn }

func (c wholeCloser) CloseWrite() error {
	c.Abort()
	return nil
}

// brokenAdapter is the local provider with a fault in each method that it replaces.
type brokenAdapter struct {
	*local.Provider
	made []providers.Sandbox
}

func (b *brokenAdapter) Create(ctx context.Context, spec providers.Spec) (string, error) {
	if b.made != nil {
		spec.Token = rand.Text()
	}
	b.made = append(b.made, providers.Sandbox{ID: spec.Token, Tenant: spec.Tenant, EnvironmentID: spec.EnvironmentID, Token: spec.Token})
	return b.Provider.Create(ctx, spec)
}

func (b *brokenAdapter) List(context.Context, providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) { yield(b.made[0], nil) }
}

func (*brokenAdapter) Destroy(context.Context, string) error { return nil }

func (*brokenAdapter) Stop(context.Context, providers.Instance) error { return nil }

func (*brokenAdapter) ReadFiles(context.Context, providers.Instance, []string, bool, func(providers.File, io.Reader) error) error {
	return nil
}

func (b *brokenAdapter) WriteInput(ctx context.Context, id, name, _ string, data []byte) error {
	return b.Provider.WriteInput(ctx, id, name, rand.Text(), data)
}

func checkBroken(t *testing.T, m *meshtest.Mesh, fault string, checks ...string) conformance.Report {
	mesh := &broken{Client: m.Client, fault: fault}
	var adapter providers.Provider = &brokenAdapter{Provider: m.Provider.Provider}
	if fault == "accepts every answer" {
		adapter = m.Provider
	}
	report, err := conformance.Check(t.Context(), conformance.Target{
		Options:  conformance.Options{Only: checks, Asking: asking, Timeout: testkit.Timeout},
		Provider: m.Provider.Describe().Name,
		Mesh:     mesh,
		Connect:  func() (conformance.Mesh, func(), error) { return mesh, func() {}, nil },
		Restart:  func(context.Context, bool) error { mesh.restarted = true; return nil },
		Adapter:  adapter, Installation: m.Store(t).Installation(),
	}, func(conformance.Outcome) {})
	testkit.Must(t, err)
	return report
}

func TestEachCheckCatchesItsFault(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	sandboxtest.Confined(t, local.Config{Dir: m.Dir})
	sandboxtest.InstallSelf(t, m.Dir, agenttest.Name)
	m.WorkerConfig.Agents, m.WorkerConfig.InteractionTimeout = []string{asking.Backend + "=" + asking.Command}, 3*time.Second
	testkit.Must(t, m.CoordinatorConfig.WebhookAllowPrivate.Set("127.0.0.1"))
	m.StartAll(t)
	faults := map[string]struct{ fault, reason string }{
		"capabilities":               {"claims half of branching", "branching"},
		"create":                     {"returns before it is ready", "that is pending"},
		"reordered-replay":           {"compares text", "idempotency_conflict"},
		"conflict":                   {"has untyped errors", "not refused as idempotency_conflict"},
		"concurrent-creates":         {"checks, then creates", "gave 8 environments"},
		"replay-after-restart":       {"keeps keys in memory", `as "created"`},
		"replayed-environment-works": {"replays a dead handle", "gone"},
		"retry-after-failure":        {"remembers failures", "it failed before"},
		"extend":                     {"does not extend", "moved the expiry by 0s"},
		"turn":                       {"ignores the session", "in the session"},
		"control-ref":                {"ignores the execution", "another executionId was accepted"},
		"event-replay":               {"ignores the cursor", "not the rest"},
		"turn-idempotency":           {"ignores the turn id", "one turnId gave"},
		"turn-outlives-worker":       {"repeats output", "across a restart"},
		"cancel":                     {"ignores the operation id", "[accepted replayed replayed]"},
		"lists":                      {"lists no sessions", "a session of two turns"},
		"usage":                      {"counts turns twice", "one turn was counted as 2"},
		"budget":                     {"forgets the budget", "came back as"},
		"webhook":                    {"returns another secret", "not a signed event"},
		"exec":                       {"merges the streams", "a command gave"},
		"files":                      {"mends line endings", "came back as"},
		"variables":                  {"drops variables", "without"},
		"profile":                    {"drops the profile", "ended as failed"},
		"git":                        {"ignores the repository", "was accepted"},
		"egress":                     {"ignores the policy", "was accepted"},
		"resources":                  {"drops the resources", "ended as completed"},
		"transfers":                  {"drops the mode", "the mode 644"},
		"branching":                  {"ignores the fork's name", "another fork under the key"},
		"stop":                       {"loses the home at a stop", `without "[workmemory]"`},
		"wake":                       {"does not wake", "is stopped, not running"},
		"snapshots":                  {"keeps no snapshots", "is listed as"},
		"diff":                       {"overlooks deletions", "the turn's diff has"},
		"restore":                    {"restores nothing", "a process still runs"},
		"list-files":                 {"lists only the workspace", "a folder is listed as"},
		"templates":                  {"ignores the template", `without "[ab]"`},
		"adapter-stop":               {"does not stop", "stopped sandbox"},
		"adapter-volume":             {"skips files", "content came back as"},
		"exact-process":              {"ignores maxBytes", "past maxBytes was accepted"},
		"terminal":                   {"does not replay", "after a reattach"},
		"services":                   {"drops a service's variables", "printed its variable as"},
		"ports":                      {"lists no ports", "but the list has"},
		"previews":                   {"makes every preview public", "without the token gave the status 200"},
		"forward":                    {"has no half-close", "read after a half-close"},
		"observation":                {"reports zero for what it does not know", "the use of resources is unknown"},
		"held-out":                   {"ignores the evaluation", "held-out set was accepted"},
		"interaction-response":       {"accepts every answer", "not unknown_run"},
		"interaction-cancelled":      {"accepts every answer", "not cancelled"},
		"interaction-expired":        {"accepts every answer", "not expired"},
		"interaction-lost":           {"accepts every answer", "not transport_failure"},
		"replay-after-destroy":       {"replays the dead", "a replay after a destroy was accepted"},
		"adapter-token":              {"ignores the token", "one token gave both"},
		"adapter-list":               {"lists everybody's sandboxes", "another installation"},
		"adapter-processes":          {"repeats input", "repeated key"},
		"adapter-destroy":            {"does not wait for its delete", `State says "running"`},
	}
	for _, name := range conformance.Names() {
		c, covered := faults[name]
		outcome := checkBroken(t, m, c.fault, name).Outcomes[0]
		if !covered || outcome.Verdict != conformance.Failed || !strings.Contains(outcome.Reason, c.reason) {
			t.Errorf("a provider that %s: %+v", c.fault, outcome)
		}
	}
}

func TestFailedCleanUpHidesNoVerdict(t *testing.T) {
	t.Parallel()
	report := checkBroken(t, meshtest.Start(t), "cannot destroy", "create", "replay-after-destroy")
	got := []conformance.Verdict{report.Outcomes[0].Verdict, report.Outcomes[1].Verdict}
	testkit.Equal(t, "verdicts", got, []conformance.Verdict{conformance.Passed, conformance.Failed})
	testkit.Equal(t, "things left behind", len(report.LeftBehind), 2)
}
