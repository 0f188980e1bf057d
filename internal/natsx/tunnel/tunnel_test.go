package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const route = "local.host"

// fixture is both ends of a route. A target's port is one on this machine's loopback.
type fixture struct {
	t      *testing.T
	conn   *nats.Conn
	dialer *Dialer
}

func newFixture(t *testing.T) fixture {
	conn := natstest.NewAccount(t).Connect(t)
	dialer, err := NewDialer(conn)
	testkit.Must(t, err)
	t.Cleanup(dialer.Close)
	return fixture{t, conn, dialer}
}

func (f fixture) listen(dial DialFunc) (stop func()) {
	stop, err := Listen(testkit.Context(f.t), f.conn, route, dial)
	testkit.Must(f.t, err)
	stop = sync.OnceFunc(stop)
	f.t.Cleanup(stop)
	return stop
}

func dialLoopback(_ context.Context, target Target) (net.Conn, error) {
	return net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: target.Port})
}

// connect returns a connection through the tunnel to a server that serves just that one.
func (f fixture) connect(serve func(*net.TCPConn)) Conn {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Must(f.t, err)
	defer listener.Close()
	conn, err := f.dialer.Dial(testkit.Context(f.t), route, Target{Port: listener.Addr().(*net.TCPAddr).Port})
	testkit.Must(f.t, err)
	inside, err := listener.AcceptTCP()
	testkit.Must(f.t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		defer inside.Close()
		serve(inside)
	})
	f.t.Cleanup(func() {
		conn.Close()
		serving.Wait() // This returns only if the close has reached the server.
	})
	return conn
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

// echoes sends seeded bytes in pieces of random sizes, and reports whether exactly those come back.
func echoes(conn Conn, seed uint64, size int) bool {
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(sent)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for sizes, rest := rand.New(rand.NewPCG(seed, 0)), sent; len(rest) > 0; {
			n, err := conn.Write(rest[:min(len(rest), 1+sizes.IntN(300<<10))])
			if rest = rest[n:]; err != nil {
				return
			}
		}
		_ = conn.CloseWrite()
	})
	received, err := io.ReadAll(conn)
	return err == nil && bytes.Equal(received, sent)
}

func TestConnectionsArriveWholeAndApart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.listen(dialLoopback)
	var running sync.WaitGroup
	for seed := range 12 {
		conn := f.connect(echo)
		running.Go(func() {
			if !echoes(conn, uint64(seed), seed*200_000) {
				t.Errorf("seed %d: other bytes came back", seed)
			}
		})
	}
	running.Wait()
}

func TestStalledReadersHoldTheirWindowAndDelayNobody(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const stalled = 2 * pipeWindow / StreamWindow
	f.listen(dialLoopback)
	for range stalled {
		f.connect(func(conn *net.TCPConn) { _, _ = io.Copy(conn, rand.NewChaCha8([32]byte{})) })
	}
	received := func() int { return int(f.dialer.conn.Stats().InBytes) }
	testkit.Eventually(t, "the windows are full", func() bool { return received() >= stalled*StreamWindow*9/10 })
	const size = 3 * pipeWindow
	testkit.Equal(t, "echo", echoes(f.connect(echo), 1, size), true)
	if held := received() - size; held > stalled*StreamWindow*11/10 {
		t.Errorf("%d readers that have stalled were sent %d bytes", stalled, held)
	}
}

func TestReplySurvivesAServerThatDoesNotReadTheRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.listen(dialLoopback)
	conn := f.connect(func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_, _ = io.WriteString(conn, "too large")
	})
	_, err := io.Copy(conn, rand.NewChaCha8([32]byte{}))
	reply, _ := io.ReadAll(conn)
	testkit.Equal(t, "the request was cut", err != nil, true)
	testkit.Equal(t, "reply", string(reply), "too large")
}

// pausedServer is a connection that notes its close, and the writes that have timed out.
type pausedServer struct {
	net.Conn
	timeouts atomic.Int32
	closed   atomic.Bool
}

func (p *pausedServer) Write(data []byte) (int, error) {
	n, err := p.Conn.Write(data)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.timeouts.Add(1)
	}
	return n, err
}

func (p *pausedServer) Close() error {
	p.closed.Store(true)
	return p.Conn.Close()
}

func TestServerThatPausesIsAwaitedOnlyWhileTheBridgeStays(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	near, far := net.Pipe()
	server := &pausedServer{Conn: near}
	f.listen(func(context.Context, Target) (net.Conn, error) { return server, nil })
	conn, err := f.dialer.Dial(testkit.Context(t), route, Target{})
	testkit.Must(t, err)
	_, err = io.WriteString(conn, "abcd")
	testkit.Must(t, err)
	for i, want := range []string{"a", "b"} {
		testkit.Eventually(t, "a write has timed out", func() bool { return int(server.timeouts.Load()) > i })
		got := make([]byte, 1)
		_, err = far.Read(got)
		testkit.Must(t, err)
		testkit.Equal(t, "what the server reads after a pause", string(got), want)
	}
	conn.Close()
	testkit.Eventually(t, "the worker has let go", server.closed.Load)
}

func TestRefusalsKeepTheirType(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t), testkit.Context(t)
	_, err := f.dialer.Dial(ctx, route, Target{})
	testkit.Equal(t, "without a worker", errors.Is(err, ErrNoWorker), true)
	f.listen(func(_ context.Context, target Target) (net.Conn, error) {
		return nil, []error{providers.ErrNotListening, contract.Errorf(contract.Gone, "%s has ended", target.EnvironmentID)}[target.Port]
	})
	_, err = f.dialer.Dial(ctx, route, Target{Port: 0})
	testkit.Equal(t, "nothing listens", errors.Is(err, providers.ErrNotListening), true)
	_, err = f.dialer.Dial(ctx, route, Target{Port: 1, EnvironmentID: "e"})
	testkit.Equal(t, "message", testkit.Refused(t, err, contract.Gone).Message, "e has ended")
}

func TestWorkerThatLeavesBreaksItsConnectionsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	stop := f.listen(dialLoopback)
	conn := f.connect(echo)
	f.listen(dialLoopback)
	stop()
	_, err := io.ReadAll(conn)
	testkit.Equal(t, "the connection is broken, and has not merely ended", err != nil, true)
	testkit.Equal(t, "echo", echoes(f.connect(echo), 1, 10), true)
}

func TestPipeBreaksInsteadOfSkipping(t *testing.T) {
	t.Parallel()
	conn := natstest.NewAccount(t).Connect(t)
	open := func(peer string) *pipe {
		p, err := newPipe(conn)
		testkit.Must(t, err)
		t.Cleanup(func() { p.Close() })
		p.peer = peer
		return p
	}

	receiver := open("")
	var count atomic.Int32
	relay, err := conn.Subscribe(conn.NewInbox(), func(msg *nats.Msg) {
		if count.Add(1) != 2 {
			_ = conn.Publish(receiver.inbox.Subject, msg.Data)
		}
	})
	testkit.Must(t, err)
	sender := open(relay.Subject)
	for _, text := range []string{"first", "lost", "third"} {
		_, err := io.WriteString(sender, text)
		testkit.Must(t, err)
	}
	text, err := io.ReadAll(receiver)
	testkit.Equal(t, "read", string(text), "first")
	testkit.Equal(t, "the loss is noticed", errors.Is(err, errLostData), true)

	alone := open(conn.NewInbox())
	_, _ = io.WriteString(alone, "anybody?")
	_, err = io.ReadAll(alone)
	testkit.Equal(t, "a dead peer is noticed", errors.Is(err, errPeerGone), true)
}
