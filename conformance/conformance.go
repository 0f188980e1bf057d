// Package conformance checks that a provider keeps the mesh's contract.
//
// [Run] is for a provider's own tests, and starts a mesh around it. [Check] is
// for a deployment that is already running, and is what "agentmesh conformance" calls.
//
// Each refusal must have its own error code: no check passes on just any error.
package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// Mesh is what the suite needs of a tenant's client. *client.Client is one.
// A check that needs more of that type's methods is skipped without them.
type Mesh interface {
	Providers(context.Context) ([]contract.Provider, error)
	Create(context.Context, contract.CreateRequest) (contract.CreateReply, error)
	EnvironmentByKey(ctx context.Context, key string) (contract.Environment, error)
	Environments(context.Context, contract.ListEnvironmentsRequest) iter.Seq2[contract.Environment, error]
	Extend(ctx context.Context, id string, ttl time.Duration) (contract.Environment, error)
	Destroy(ctx context.Context, id string) (contract.Environment, error)
	Exec(context.Context, contract.ExecRequest) (contract.ExecReply, error)
	ReadFile(ctx context.Context, id, path string) ([]byte, error)
	WriteFile(ctx context.Context, id, path string, content []byte) error
	StartTurn(ctx context.Context, environmentID string, turn contract.TurnInput) (contract.StartTurnReply, error)
	Events(ctx context.Context, runID, lastEventID string) iter.Seq2[contract.Event, error]
	Cancel(context.Context, contract.CancelRequest) (contract.CancelReply, error)
	PutProfile(ctx context.Context, name string, profile contract.Profile) (contract.StoredProfile, error)
	DeleteProfile(ctx context.Context, name string) error
}

// Options adapt the suite to a provider's account. The zero value suits most.
type Options struct {
	// Input is the base of every create. Set in it what the provider needs, such as a backend, a template or a model.
	Input contract.CreateInput
	// Turn is the base of every turn. The suite sets its prompt to a shell script, after a comment that asks an agent
	// to run it.
	Turn contract.TurnInput
	// Repository, if set, is the URL of a git repository that sandboxes can clone.
	Repository string
	// Reach, if set, is a shell command that succeeds only if it reaches some
	// public host. Without it, egress modes are checked to be accepted, but not to be enforced.
	Reach string
	// Image, if set, is an imported image with sh and ls, for exact processes. By default one is made of this machine's programs.
	Image string
	// Asking, if set, allows the checks of interactions.
	Asking Asking
	// Only, if set, names the checks to run. See [Names].
	Only []string
	// Timeout bounds each check, and defaults to 5 minutes.
	Timeout time.Duration
}

// Target is a provider in a running mesh.
type Target struct {
	Options
	Provider string
	Mesh     Mesh
	// Connect returns another client, and the way to close it.
	Connect func() (_ Mesh, disconnect func(), _ error)
	// Restart, if set, replaces the coordinators and the workers with new ones.
	// If creates are to fail, those workers fail every create.
	Restart func(ctx context.Context, createsFail bool) error
	// Adapter, if set, is called directly, for what cannot be seen through a mesh.
	Adapter providers.Provider
	// Installation, if set, is the label by which Adapter lists the mesh's sandboxes.
	Installation string
	// Hurry, if set, makes requests for permission expire soon, until restore is called.
	Hurry func(context.Context) (restore func(context.Context) error, _ error)
}

// Verdict is how a check ended.
type Verdict string

// The values of Verdict. A check is skipped if the target does not allow it.
const (
	Passed  Verdict = "passed"
	Failed  Verdict = "failed"
	Skipped Verdict = "skipped"
)

// Outcome is the verdict of one check, and the reason unless it passed.
type Outcome struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason,omitzero"`
}

// Report is the result of a run.
type Report struct {
	Outcomes []Outcome `json:"outcomes"`
	// LeftBehind says what could not be removed. It changes no outcome.
	LeftBehind []string `json:"leftBehind"`
}

// Count returns how many checks had a verdict.
func (r Report) Count(verdict Verdict) (n int) {
	for _, outcome := range r.Outcomes {
		if outcome.Verdict == verdict {
			n++
		}
	}
	return n
}

type check struct {
	name string
	run  func(context.Context) error
}

// checks returns every check, in the order in which they run.
func (s *suite) checks() []check {
	creates, turns, claims, ports := createChecks{s}, turnChecks{s}, claimChecks{s}, portChecks{s}
	interactions, adapter, lasting := interactionChecks{s}, adapterChecks{s}, lastingChecks{s}
	return []check{
		{"capabilities", creates.capabilities},
		{"create", creates.keyedCreate},
		{"reordered-replay", creates.reorderedReplay},
		{"conflict", creates.conflict},
		{"concurrent-creates", creates.concurrentCreates},
		{"replay-after-restart", creates.replayAfterRestart},
		{"replayed-environment-works", creates.replayedEnvironmentWorks},
		{"retry-after-failure", creates.retryAfterFailure},
		{"extend", creates.extend},
		{"turn", turns.turn},
		{"control-ref", turns.controlRef},
		{"event-replay", turns.eventReplay},
		{"turn-idempotency", turns.turnIdempotency},
		{"turn-outlives-worker", turns.turnOutlivesWorker},
		{"cancel", turns.cancel},
		{"lists", turns.lists},
		{"usage", turns.usage},
		{"budget", turns.budget},
		{"webhook", webhookChecks{s}.webhook},
		{"exec", claims.exec},
		{"files", claims.files},
		{"variables", claims.variables},
		{"profile", claims.profile},
		{"git", claims.git},
		{"egress", claims.egress},
		{"resources", claims.resources},
		{"transfers", claims.transfers},
		{"branching", branchChecks{s}.branching},
		{"stop", onShared(s, lasting.stop)},
		{"wake", onShared(s, lasting.wake)},
		{"snapshots", onShared(s, lasting.snapshots)},
		{"diff", onShared(s, lasting.diff)},
		{"restore", onShared(s, lasting.restore)},
		{"list-files", onShared(s, lasting.listFiles)},
		{"templates", onShared(s, lasting.templates)},
		{"exact-process", exactChecks{s}.exactProcess},
		{"terminal", claims.terminal},
		{"services", claims.services},
		{"ports", onShared(s, ports.discovery)},
		{"previews", onShared(s, ports.previews)},
		{"forward", onShared(s, ports.forward)},
		{"observation", claims.observation},
		{"held-out", creates.heldOut},
		{"interaction-response", interactions.interactionResponse},
		{"interaction-cancelled", interactions.interactionCancelled},
		{"interaction-expired", interactions.interactionExpired},
		{"interaction-lost", interactions.interactionLost},
		{"replay-after-destroy", creates.replayAfterDestroy},
		{"adapter-token", adapter.adapterToken},
		{"adapter-list", adapter.adapterList},
		{"adapter-processes", adapter.adapterProcesses},
		{"adapter-stop", adapter.adapterStop},
		{"adapter-volume", adapter.adapterVolume},
		{"adapter-destroy", adapter.adapterDestroy},
	}
}

// Names lists the checks, in the order in which they run.
func Names() []string {
	var names []string
	for _, c := range new(suite).checks() {
		names = append(names, c.name)
	}
	return names
}

// skip is the error of a check that cannot be made.
type skip string

func (s skip) Error() string { return string(s) }

// Check runs the suite and calls observe with each outcome. It removes all that it made, even if ctx has ended, and
// uses new keys each time. An error means that the suite could not begin; failed checks are in the report.
func Check(ctx context.Context, target Target, observe func(Outcome)) (report Report, _ error) {
	for _, name := range target.Only {
		if !slices.Contains(Names(), name) {
			return report, fmt.Errorf("there is no check %q; the checks are: %s", name, strings.Join(Names(), ", "))
		}
	}
	list, err := target.Mesh.Providers(ctx)
	if err != nil {
		return report, err
	}
	i := slices.IndexFunc(list, func(p contract.Provider) bool { return p.Name == target.Provider })
	if i < 0 || list[i].Workers == 0 {
		return report, fmt.Errorf("no worker serves the provider %q; start one", target.Provider)
	}
	s := &suite{Target: target, claims: list[i], run: "conformance-" + strings.ToLower(rand.Text()[:12])}
	for _, c := range s.checks() {
		if ctx.Err() != nil || (target.Only != nil && !slices.Contains(target.Only, c.name)) {
			continue
		}
		outcome := s.attempt(ctx, c)
		report.Outcomes = append(report.Outcomes, outcome)
		observe(outcome)
		// Cleaning up after each check means that the suite needs room for only a few sandboxes at once.
		report.LeftBehind = append(report.LeftBehind, s.cleanUp(ctx, &s.afterCheck)...)
	}
	report.LeftBehind = append(report.LeftBehind, s.cleanUp(ctx, &s.afterAll)...)
	return report, nil
}

func (s *suite) timeout() time.Duration { return cmp.Or(s.Timeout, 5*time.Minute) }

func (s *suite) attempt(ctx context.Context, c check) Outcome {
	ctx, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	s.check = c.name
	err := c.run(ctx)
	if reason, skipped := errors.AsType[skip](err); skipped {
		return Outcome{c.name, Skipped, string(reason)}
	}
	if err != nil {
		return Outcome{c.name, Failed, err.Error()}
	}
	return Outcome{Check: c.name, Verdict: Passed}
}
