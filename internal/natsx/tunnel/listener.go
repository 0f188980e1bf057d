package tunnel

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/duplex"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// maxSessions bounds the bridges that one worker serves at a time.
const maxSessions = 1024

// DialFunc connects to a target. Its error is [providers.ErrNotListening], or one that a tenant may see.
type DialFunc func(context.Context, Target) (net.Conn, error)

// Listen is a worker's end of the tunnels. It logs in as the given connection does, and serves a route until ctx ends or stop is called.
// Either ends all connections.
func Listen(ctx context.Context, like *nats.Conn, route string, dial DialFunc) (stop func(), _ error) {
	conn, err := secondConnection(like)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	sessions := wait.NewPool(maxSessions)
	stop = func() {
		cancel()
		sessions.Close()
		conn.Close()
	}
	requests, err := conn.QueueSubscribe(subject(route), "workers", func(request *nats.Msg) {
		sessions.TryGo(func() { serveSession(ctx, conn, request, dial) })
	})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = requests.Unsubscribe() }) // It fails only on a closed connection.
		err = jsio.AwaitSubscriptions(ctx, conn)
	}
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// serveSession returns when the bridge has gone, or ctx has ended. If it cannot begin, the bridge's request times out.
func serveSession(ctx context.Context, conn *nats.Conn, request *nats.Msg, dial DialFunc) {
	p, err := newPipe(conn)
	if err != nil {
		return
	}
	defer p.Close()
	p.peer = string(request.Data)
	if request.Respond([]byte(p.inbox.Subject)) != nil {
		return
	}
	session, err := yamux.Server(p, sessionConfig(), nil)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { session.Close() })()

	// The connections end only after the session has. The bridge then sees them break, and cannot take a cut reply for a whole one.
	var streams sync.WaitGroup
	defer streams.Wait()
	alive, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		streams.Go(func() { serveStream(alive, workerEnd{Conn{stream}}, dial) })
	}
}

func serveStream(ctx context.Context, stream workerEnd, dial DialFunc) {
	defer stream.Abort()
	var target Target
	_ = stream.SetReadDeadline(time.Now().Add(dialTimeout))
	if readGreeting(stream, &target) != nil {
		return
	}
	_ = stream.SetReadDeadline(time.Time{})

	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	inside, err := dial(dialing, target)
	cancel()
	if err != nil {
		_ = writeGreeting(stream, verdictOn(err)) // If this fails, the bridge has left.
		return
	}
	defer inside.Close()
	defer context.AfterFunc(ctx, func() { inside.Close() })()
	if writeGreeting(stream, verdict{}) == nil {
		_ = duplex.Join(stream, sandboxEnd{inside, stream}) // Each side sees for itself how the connection has ended.
	}
}

func verdictOn(err error) verdict {
	if errors.Is(err, providers.ErrNotListening) {
		return verdict{NotListening: true}
	}
	return verdict{Error: contract.Public(err)}
}
