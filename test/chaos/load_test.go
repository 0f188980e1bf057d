//go:build e2e && linux

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"

	"github.com/nats-io/nats.go"
)

// story records all that the clients did with one key, and all that they saw.
type story struct {
	key, provider string

	mu       sync.Mutex
	calls    []call
	turns    []*turn
	failures []string
}

// call is a create, with one of two inputs, or a destroy, from its first send to its first definite answer.
type call struct {
	destroy    bool
	input      string
	began, end time.Time
	id         string
	creation   contract.Creation
	code       contract.Code
}

type turn struct {
	id     string
	lines  int
	runIDs map[string]bool
	// stopped says that a cancel or a destroy was sent for it.
	stopped bool
	// transcripts are each reader's. They are kept until they have been checked.
	transcripts []meshtest.Transcript
}

type load struct {
	*cluster
	// users reach the mesh over NATS, and through one bridge each.
	users   []meshtest.User
	clients []*client.Client
	resumes atomic.Int64
	found   findings
	// store is the checker's own way to what the mesh has stored.
	store *store.Store
}

func newLoad(t *testing.T, c *cluster) *load {
	l := &load{cluster: c}
	security, err := natsio.SecurityOptions("", c.account.CA)
	testkit.Must(t, err)
	for _, url := range c.bridgeURLs {
		conn, err := nats.Connect(c.account.URL, append(natsio.ReconnectOptions("chaos"), security...)...)
		testkit.Must(t, err)
		t.Cleanup(conn.Close)
		l.users = append(l.users, meshtest.User{Tenant: tenant, Conn: conn, HTTPURL: url, Token: c.token})
		for _, config := range []client.Config{{Conn: conn, Tenant: tenant}, {URL: url, Token: c.token}} {
			mesh, err := client.New(config)
			testkit.Must(t, err)
			l.clients = append(l.clients, mesh)
		}
	}
	// E2B may ignore a key, which is the harder case.
	c.services["e2b"].Set(func(traps *standin.Traps) { traps.IgnoreKeys = true })
	var disconnect func()
	l.store, disconnect, err = c.deployment.Connection().Open(t.Context(), "checker")
	testkit.Must(t, err)
	t.Cleanup(disconnect)
	l.found.open(t, c)
	return l
}

// run begins keys until active ends, and sees each through unless finishing ends first.
func (l *load) run(active, finishing context.Context) {
	var next atomic.Uint64
	var running sync.WaitGroup
	for range *clients {
		running.Go(func() {
			for n := next.Add(1); active.Err() == nil && n <= uint64(*maxKeys); n = next.Add(1) {
				l.found.checkStory(finishing, l.play(finishing, n))
			}
		})
	}
	var nextLife atomic.Uint64
	for i := range *lives {
		running.Go(func() {
			for active.Err() == nil {
				l.live(active, finishing, nextLife.Add(1), i == 0)
			}
		})
	}
	running.Wait()
}

// attemptTimeout is how long a client waits for an answer before it asks elsewhere.
const attemptTimeout = 8 * time.Second

// untilDefinite repeats a call, over any transport, until the answer is definite.
func untilDefinite[Reply any](
	ctx context.Context, l *load, send func(context.Context, *client.Client) (Reply, error),
) (reply Reply, err error) {
	for backoff := (wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		reply, err = send(attempt, l.clients[rand.IntN(len(l.clients))])
		cancel()
		if err == nil || (!contract.Public(err).Retryable && contract.CodeOf(err) != "") || backoff.Wait(ctx) != nil {
			return reply, err
		}
	}
}

func (s *story) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *story) fail(format string, args ...any) {
	s.note(func() { s.failures = append(s.failures, fmt.Sprintf(format, args...)) })
}

var providerMix = []string{"host", "host", "e2b", "e2b", "daytona", "tangle", "tangle", "cli-bridge", "cli-bridge", "cli-bridge"}

// play takes one key from racing creates to its destroy. What it does follows from the seed and the key's number.
func (l *load) play(ctx context.Context, n uint64) *story {
	random := rand.New(rand.NewPCG(*seed, n))
	s := &story{key: fmt.Sprint("k", n), provider: providerMix[random.IntN(len(providerMix))]}
	var racing sync.WaitGroup
	for _, input := range []string{"a", "a", "b"}[:2+random.IntN(2)] {
		racing.Go(func() { l.create(ctx, s, input, true) })
	}
	if random.IntN(8) == 0 { // A destroy races the create, after a random pause.
		id := l.create(ctx, s, "a", false)
		pause := time.Duration(random.IntN(100)) * time.Millisecond
		if id != "" && wait.Sleep(ctx, pause) == nil {
			l.destroy(ctx, s, id)
		}
	}
	racing.Wait()
	var id string
	for _, c := range s.calls {
		id = cmp.Or(id, c.id)
	}
	if id == "" {
		return s
	}
	for i := range max(0, random.IntN(5)-2) {
		t := &turn{id: fmt.Sprint(s.key, "-", i), lines: 60 + random.IntN(240), runIDs: map[string]bool{}}
		if s.provider == "cli-bridge" { // Its events are the cheapest to make.
			t.lines *= 4
		}
		ending, pause := random.IntN(10), time.Duration(random.IntN(1000))*time.Millisecond
		s.turns = append(s.turns, t)
		racing.Go(func() { l.runTurn(ctx, s, t, id, ending, pause) })
	}
	racing.Wait()
	l.destroy(ctx, s, id)
	if random.IntN(4) == 0 {
		l.create(ctx, s, "a", true)
	}
	return s
}

func (l *load) create(ctx context.Context, s *story, input string, waits bool) (id string) {
	c := call{input: input, began: time.Now()}
	request := contract.CreateRequest{Provider: s.provider, Wait: &waits, Input: contract.CreateInput{
		IdempotencyKey: s.key, Name: input, Metadata: fmt.Appendf(nil, `{"key":%q}`, s.key),
	}}
	reply, err := untilDefinite(ctx, l, func(ctx context.Context, mesh *client.Client) (contract.CreateReply, error) {
		return mesh.Create(ctx, request)
	})
	c.id, c.creation, c.end = reply.Environment.ID, reply.Creation, time.Now()
	if err != nil {
		c.code, c.id = contract.Public(err).Code, contract.Public(err).Details.EnvironmentID
	}
	s.note(func() { s.calls = append(s.calls, c) })
	return reply.Environment.ID
}

func (l *load) destroy(ctx context.Context, s *story, id string) {
	c := call{destroy: true, id: id, began: time.Now()}
	s.note(func() {
		for _, t := range s.turns {
			t.stopped = t.stopped || len(t.transcripts) == 0
		}
	})
	_, err := untilDefinite(ctx, l, func(ctx context.Context, mesh *client.Client) (contract.Environment, error) {
		env, err := mesh.Destroy(ctx, id)
		if err == nil && !env.Status.Ended() {
			err = contract.Errorf(contract.Unavailable, "it is still %s", env.Status)
		}
		return env, err
	})
	c.end = time.Now()
	if err != nil {
		s.fail("a destroy did not finish: %v", err)
	}
	s.note(func() { s.calls = append(s.calls, c) })
}

// runTurn sends a turn twice at once, reads it over two transports, and perhaps cancels it or destroys its environment.
func (l *load) runTurn(ctx context.Context, s *story, t *turn, id string, ending int, pause time.Duration) {
	// The command pauses twice, so that faults and stops meet it while it runs.
	third := t.lines / 3
	input := contract.TurnInput{TurnID: t.id, SessionID: "s", Prompt: l.witness.report(s.key, t.id) +
		fmt.Sprintf("seq %d; sleep 0.5; seq %d %d; sleep 0.5; seq %d %d", third, third+1, 2*third, 2*third+1, t.lines)}
	var racing sync.WaitGroup
	defer racing.Wait()
	for sender := range 2 {
		racing.Go(func() {
			reply, err := untilDefinite(ctx, l, func(ctx context.Context, mesh *client.Client) (contract.StartTurnReply, error) {
				return mesh.StartTurn(ctx, id, input)
			})
			if err != nil {
				if contract.CodeOf(err) != contract.Gone {
					s.fail("turn %s was refused: %v", t.id, err)
				}
				return
			}
			runID := reply.ControlRef.RunID
			s.note(func() { t.runIDs[runID] = true })
			if sender == 0 && ending < 2 {
				racing.Go(func() { l.stopTurn(ctx, s, t, id, runID, ending == 0, pause) })
			}
			transcript := l.read(ctx, s, runID)
			s.note(func() { t.transcripts = append(t.transcripts, transcript) })
		})
	}
}

func (l *load) stopTurn(ctx context.Context, s *story, t *turn, id, runID string, cancels bool, pause time.Duration) {
	s.note(func() { t.stopped = true })
	_ = wait.Sleep(ctx, pause) // The stop comes at a random point of the turn.
	if !cancels {
		l.destroy(ctx, s, id)
		return
	}
	_, err := untilDefinite(ctx, l, func(ctx context.Context, mesh *client.Client) (contract.CancelReply, error) {
		return mesh.Cancel(ctx, contract.CancelRequest{RunID: runID})
	})
	if err != nil {
		s.fail("a cancel of %s failed: %v", t.id, err)
	}
}

// read keeps every event that it is given, and resumes by its last id over any transport and bridge. It mends nothing.
func (l *load) read(ctx context.Context, s *story, runID string) (transcript meshtest.Transcript) {
	for first := true; ctx.Err() == nil; first = false {
		if !first {
			l.resumes.Add(1)
		}
		transports := l.users[rand.IntN(len(l.users))].Readers()
		read := transports[[]string{"turn.events", "SSE", "WebSocket"}[rand.IntN(3)]]
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		ended := false
		err := read(attempt, runID, transcript.Cursor(), func(event contract.Event) bool {
			transcript, ended = append(transcript, event), event.Type == contract.EventResult
			return !ended && rand.IntN(200) > 0
		})
		cancel()
		if ended {
			return transcript
		}
		if err != nil {
			_ = wait.Sleep(ctx, 200*time.Millisecond) // A client backs off before it reconnects.
		}
	}
	s.fail("the log of %s did not end", runID)
	return transcript
}
