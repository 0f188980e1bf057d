package natstest

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// shared is the one server of a package's tests. Main sets it.
var shared *sharedServer

// Main is the TestMain of a package whose tests call [NewAccount]. It runs them beside one
// server, stops that server, and fails the package if a goroutine is left.
func Main(m *testing.M) {
	goleak.VerifyTestMain(withSharedServer{m})
}

type withSharedServer struct{ tests *testing.M }

func (m withSharedServer) Run() int {
	var err error
	if shared, err = startShared(); err != nil {
		fmt.Fprintln(os.Stderr, "start the shared NATS server:", err)
		return 1
	}
	defer shared.close()
	return m.tests.Run()
}

// Account is a test's own part of the server that its package shares. It has its own subjects,
// streams and buckets, so tests with an account each can run in parallel.
//
// It is quicker than [Start], but has neither the tenants' accounts nor the synced, encrypted
// store of nats.conf. A connection to it can act as a role and as any tenant.
type Account struct {
	// URL has the account's credentials in it.
	URL string
}

// NewAccount returns an empty account, which is closed when the test ends. The package's TestMain must call [Main].
func NewAccount(t testing.TB) Account {
	t.Helper()
	if shared == nil {
		t.Fatal("natstest.NewAccount needs a TestMain that calls natstest.Main")
	}
	account, err := shared.RegisterAccount(fmt.Sprint("TEST", shared.accounts.Add(1)))
	testkit.Must(t, err)
	testkit.Must(t, account.EnableJetStream(nil, nil))
	t.Cleanup(func() { testkit.Must(t, account.DisableJetStream()) })
	address := url.URL{Scheme: "nats", User: url.UserPassword(account.Name, Password), Host: shared.Addr().String()}
	return Account{URL: address.String()}
}

// Connect opens a connection that lasts until the test ends.
func (a Account) Connect(t testing.TB, options ...nats.Option) *nats.Conn {
	t.Helper()
	return connect(t, a.URL, options...)
}

// JetStream is Connect for JetStream.
func (a Account) JetStream(t testing.TB) jetstream.JetStream {
	t.Helper()
	js, err := jetstream.New(a.Connect(t))
	testkit.Must(t, err)
	return js
}

func connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, append(natsio.ReconnectOptions("test"), options...)...)
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

type sharedServer struct {
	*server.Server
	dir      string
	accounts atomic.Int64
}

func startShared() (*sharedServer, error) {
	dir, err := os.MkdirTemp("", "natstest")
	if err != nil {
		return nil, err
	}
	s := &sharedServer{dir: dir}
	s.Server, err = server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true,
		JetStream: true, StoreDir: dir, CustomClientAuthentication: s,
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s.Start()
	if !s.ReadyForConnections(testkit.Timeout) {
		s.close()
		return nil, errors.New("it did not get ready in time")
	}
	return s, nil
}

// Check implements [server.Authentication]. A user's name is that of its account.
func (s *sharedServer) Check(client server.ClientAuthentication) bool {
	login := client.GetOpts()
	account, err := s.LookupAccount(login.Username)
	if err != nil || login.Password != Password {
		return false
	}
	client.RegisterUser(&server.User{Username: login.Username, Account: account})
	return true
}

func (s *sharedServer) close() {
	s.Shutdown()
	s.WaitForShutdown()
	_ = os.RemoveAll(s.dir) // A temporary directory that stays behind fails no test.
}
