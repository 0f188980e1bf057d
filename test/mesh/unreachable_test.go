//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

var errBadGateway = errors.New("502 Bad Gateway")

// unreliable is a provider whose way into its sandboxes can fail while they keep running.
type unreliable struct {
	*meshtest.Provider
	// down fails every call. With hangs, a call first waits until its caller gives up or endOutage is called.
	down        atomic.Bool
	hangs       bool
	outageEnded chan struct{}
	// dropAfter is how long an output stream lasts.
	dropAfter time.Duration
}

func (p *unreliable) reach(ctx context.Context) error {
	if !p.down.Load() {
		return nil
	}
	if p.hangs {
		select {
		case <-p.outageEnded:
		case <-ctx.Done():
		}
	}
	return errBadGateway
}

func (p *unreliable) endOutage() {
	p.down.Store(false)
	close(p.outageEnded)
}

func (p *unreliable) Probe(ctx context.Context, id string) error {
	if err := p.reach(ctx); err != nil {
		return err
	}
	return p.Provider.Probe(ctx, id)
}

func (p *unreliable) Exec(ctx context.Context, id string, command providers.Command) (contract.ExecReply, error) {
	if err := p.reach(ctx); err != nil {
		return contract.ExecReply{}, err
	}
	return p.Provider.Exec(ctx, id, command)
}

func (p *unreliable) StartProcess(ctx context.Context, id, name string, command providers.Command) error {
	if err := p.reach(ctx); err != nil {
		return err
	}
	return p.Provider.StartProcess(ctx, id, name, command)
}

func (p *unreliable) KillProcess(ctx context.Context, id, name string) error {
	if err := p.reach(ctx); err != nil {
		return err
	}
	return p.Provider.KillProcess(ctx, id, name)
}

func (p *unreliable) ReleaseProcess(ctx context.Context, id, name string) error {
	if err := p.reach(ctx); err != nil {
		return err
	}
	return p.Provider.ReleaseProcess(ctx, id, name)
}

func (p *unreliable) ProcessOutput(ctx context.Context, id, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		if err := p.reach(ctx); err != nil {
			yield(providers.Output{}, err)
			return
		}
		attached, drop := context.WithTimeout(ctx, p.dropAfter)
		defer drop()
		for output, err := range p.Provider.ProcessOutput(attached, id, name, offset) {
			if err != nil && attached.Err() != nil {
				err = errors.New("the stream was cut")
			}
			if !yield(output, err) {
				return
			}
		}
	}
}

// unreliableMesh returns a mesh and an environment. Its streams drop often, so that an outage is noticed at once.
func unreliableMesh(t *testing.T, giveUpAfter time.Duration, hangs bool) (*meshtest.Mesh, *unreliable, string) {
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.GiveUpAfter = giveUpAfter
	provider := &unreliable{Provider: m.Provider, hangs: hangs, outageEnded: make(chan struct{}), dropAfter: 1100 * time.Millisecond}
	m.StartCoordinator(t)
	m.StartWorker(t, provider)
	return m, provider, m.NewEnvironment(t)
}

func warningCodes(log meshtest.Transcript) (codes []string) {
	for _, warning := range log.Warnings() {
		codes = append(codes, warning.Code)
	}
	return codes
}

func TestTurnEndsAlthoughItsSandboxDoesNotAnswer(t *testing.T) {
	t.Parallel()
	const lingering = "echo kept > file; echo $$ > pid; echo begun; sleep 600"
	type outage struct {
		name, want  string
		hangs       bool
		giveUpAfter time.Duration
		timeout     contract.Millis
		cancel      bool
		warnings    []string
	}
	both := []string{"sandbox_unreachable", "not_killed"}
	cases := []outage{
		{name: "cancel", want: "cancelled requested", giveUpAfter: time.Hour, cancel: true, warnings: both},
		{name: "cancel while calls hang", want: "cancelled requested", hangs: true, giveUpAfter: time.Hour, cancel: true, warnings: both},
		{name: "timeout", want: "failed timeout", giveUpAfter: time.Hour, timeout: 5000, warnings: both},
		{name: "given up", want: "failed abandoned", giveUpAfter: time.Second, warnings: both[:1]},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m, provider, id := unreliableMesh(t, c.giveUpAfter, c.hangs)
			run := m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: lingering, Timeout: c.timeout})
			m.ReadUntil(t, run, "begun")
			provider.down.Store(true)
			if c.cancel {
				_, err := m.Cancel(t.Context(), contract.CancelRequest{RunID: run})
				testkit.Must(t, err)
			}
			log, result := m.Finish(t, run)
			testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason), c.want)
			testkit.Equal(t, "warnings", warningCodes(log), c.warnings)
			contains(t, m.AwaitStatus(t, id, contract.EnvironmentUnknown).Error.Message, "does not answer")
			_, err := m.SendTurn(t, id, `{"prompt":"true"}`)
			testkit.Equal(t, "a new turn can be sent again", testkit.Refused(t, err, contract.FailedPrecondition).Retryable, true)
			_, err = m.Extend(t.Context(), id, 2*time.Hour)
			testkit.Must(t, err)

			provider.endOutage()
			m.AwaitStatus(t, id, contract.EnvironmentRunning)
			_, text := m.Ran(t, id, "cat file; kill -0 $(cat pid) 2>/dev/null || echo stopped")
			testkit.Equal(t, "the files and the turn's command after the outage", text, "kept\nstopped\n")
		})
	}
}

func TestTurnOutlastsAPassingOutage(t *testing.T) {
	t.Parallel()
	m, provider, id := unreliableMesh(t, time.Hour, false)
	var failed atomic.Bool
	m.Provider.On(meshtest.BeforeAttach, func(context.Context) error {
		if failed.CompareAndSwap(false, true) {
			return errBadGateway
		}
		return nil
	})
	testkit.Equal(t, "after one failure", outline(t, m, m.Start(t, id, prompt("echo ok"))), []string{"text ok\n", "completed"})

	run := m.Start(t, id, prompt("echo before; "+meshtest.Gate("go")+"; echo after"))
	log := m.ReadUntil(t, run, "before")
	provider.down.Store(true)
	log.Read(t, m.Readers()["turn.events"], run, func(log meshtest.Transcript) bool { return len(log.Warnings()) > 0 })
	provider.endOutage()
	m.Shell(t, id, "touch go")
	want := []string{"text before\n", "warning sandbox_unreachable", "text after\n", "completed"}
	testkit.Equal(t, "after several", outline(t, m, run), want)
}

func TestSilentTurnIsNotGivenUpWhileItsStreamKeepsDropping(t *testing.T) {
	t.Parallel()
	m, _, id := unreliableMesh(t, time.Second, false)
	run := m.Start(t, id, prompt(meshtest.Gate("go")))
	const moreThanAreForgiven = 5
	testkit.Eventually(t, "the stream has dropped often, or the turn has ended", func() bool {
		turn, err := m.Turn(t.Context(), run)
		return err != nil || turn.Status.Ended() || m.Provider.Calls(meshtest.BeforeAttach) > moreThanAreForgiven
	})
	m.Shell(t, id, "touch go")
	testkit.Equal(t, "events", outline(t, m, run), []string{"completed"})
}

func TestEnvironmentIsUnknownWhileItsCommandsFail(t *testing.T) {
	t.Parallel()
	m, provider, id := unreliableMesh(t, time.Second, false)
	provider.down.Store(true)
	_, err := m.Exec(t.Context(), contract.ExecRequest{EnvironmentID: id, Command: "true"})
	testkit.Refused(t, err, contract.OutcomeUnknown)
	m.AwaitStatus(t, id, contract.EnvironmentUnknown)
	_, err = m.Destroy(t.Context(), id)
	testkit.Must(t, err)
	want := []string{"pending", "provisioning", "running", "unknown", "destroying", "destroyed"}
	testkit.Equal(t, "statuses", m.Statuses(t, id, "destroyed"), want)
}

// inspectable is an unreliable provider that can be asked whether a sandbox lives.
type inspectable struct {
	*unreliable
	stopped atomic.Bool
}

func (p *inspectable) State(context.Context, string) (providers.State, error) {
	if p.stopped.Load() {
		return providers.Stopped, nil
	}
	return providers.Running, nil
}

// List lags for good, so that the sweep must ask about each sandbox.
func (p *inspectable) List(context.Context, providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return func(func(providers.Sandbox, error) bool) {}
}

func TestUnknownEnvironmentIsListedUntilItsProviderSaysThatItHasStopped(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	if m.Provider.Describe().Capabilities.ExactProcess == nil {
		t.Skip("this machine cannot create namespaces")
	}
	provider := &inspectable{unreliable: &unreliable{Provider: m.Provider}}
	m.WorkerConfig.GiveUpAfter, m.WorkerConfig.SweepInterval = time.Second, 200*time.Millisecond
	m.StartCoordinator(t)
	m.StartWorker(t, provider)
	m.HTTPURL, _ = m.StartBridge(t)
	m.User = m.As(t, m.Tenant)
	id := m.NewExact(t, m.ExactInput(t))

	provider.down.Store(true)
	testkit.Must(t, workflow.New(m.Store(t)).Environments.SuspectOutage(t.Context(), m.Tenant, id))
	m.AwaitStatus(t, id, contract.EnvironmentUnknown)
	found, err := m.ExactEnvironment(t.Context(), id)
	testkit.Must(t, err)
	testkit.Equal(t, "exact.get finds it", found != nil, true)

	provider.stopped.Store(true)
	m.Statuses(t, id, "destroyed") // Reading events asks no provider, so this is the sweep's work.
	testkit.Equal(t, "reason", m.AwaitStatus(t, id, contract.EnvironmentDestroyed).Reason, contract.ReasonSandboxLost)
}
