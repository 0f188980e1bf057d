package tunnel

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// A pipe's message begins with two counts of bytes: those that its sender had written before it, and those that its sender has read.
// The data follows. A message that is too short for the counts ends the pipe.
const (
	countsBytes = 16
	// pipeWindow bounds the bytes that are written and not yet read. NATS disconnects a client that falls far behind,
	// and the windows of the streams alone would let that happen when there are many.
	pipeWindow = 2 << 20
	// maxData keeps a message well below the 64 KiB that a NATS server reads at once. The server copies a message that
	// spans two reads into new memory, and collecting that would take half of its time during a download.
	maxData = 16<<10 - countsBytes
)

var (
	errPeerGone = errors.New("the other end of the tunnel has gone")
	errLostData = errors.New("NATS has lost a part of the tunnel's data")
)

// pipe is a connection between two NATS subjects. NATS may drop a message, for example at a reconnection.
// The pipe then breaks, so what is read is always a prefix of what was written.
//
// It takes one reader and one writer at a time. It has no deadlines, because the session on it has keep-alives and closes it.
type pipe struct {
	conn  *nats.Conn
	inbox *nats.Subscription
	// peer is the other end's subject. It is set before the pipe is used.
	peer string
	// message is the writer's buffer.
	message []byte

	mu      sync.Mutex
	changed *sync.Cond
	unread  [][]byte
	// written and received count the data in each direction. read is how much of the latter has been taken,
	// and reported how much of that the peer has been told of. readByPeer is what the peer has reported.
	written, received, read, reported, readByPeer uint64
	broken                                        error
}

func newPipe(conn *nats.Conn) (p *pipe, err error) {
	p = &pipe{conn: conn}
	p.changed = sync.NewCond(&p.mu)
	p.inbox, err = conn.Subscribe(conn.NewInbox(), p.receive)
	return p, err
}

func (p *pipe) receive(msg *nats.Msg) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed.Broadcast()
	switch {
	case p.broken != nil:
	case len(msg.Data) < countsBytes:
		p.broken = errPeerGone
	case binary.BigEndian.Uint64(msg.Data) != p.received:
		p.broken = errLostData
	default:
		p.readByPeer = binary.BigEndian.Uint64(msg.Data[8:])
		if data := msg.Data[countsBytes:]; len(data) > 0 {
			p.unread = append(p.unread, data)
			p.received += uint64(len(data))
		}
	}
}

// send publishes one message. The caller holds the lock, which keeps the messages in the order of their counts.
//
// The message names this end as its reply subject. So if nobody is subscribed at the other end, the NATS server answers
// with an empty message, which ends the pipe without a wait.
func (p *pipe) send(data []byte) error {
	p.message = binary.BigEndian.AppendUint64(p.message[:0], p.written)
	p.message = append(binary.BigEndian.AppendUint64(p.message, p.read), data...)
	p.written, p.reported = p.written+uint64(len(data)), p.read
	return p.conn.PublishRequest(p.peer, p.inbox.Subject, p.message)
}

func (p *pipe) Read(into []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.unread) == 0 {
		if p.broken != nil {
			return 0, p.broken
		}
		p.changed.Wait()
	}
	n := copy(into, p.unread[0])
	if p.unread[0] = p.unread[0][n:]; len(p.unread[0]) == 0 {
		p.unread[0], p.unread = nil, p.unread[1:]
	}
	if p.read += uint64(n); p.read-p.reported >= pipeWindow/2 {
		return n, p.send(nil)
	}
	return n, nil
}

// Write takes one frame of the session, by which it may exceed the window.
func (p *pipe) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.broken == nil && p.written-p.readByPeer >= pipeWindow {
		p.changed.Wait()
	}
	if p.broken != nil {
		return 0, p.broken
	}
	for piece := range slices.Chunk(data, maxData) {
		if err := p.send(piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (p *pipe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.peer != "" && p.inbox.IsValid() {
		_ = p.conn.Publish(p.peer, nil) // If this is lost, the peer finds out at its next keep-alive.
	}
	_ = p.inbox.Unsubscribe() // It fails only if that has been done already.
	p.broken, p.unread = net.ErrClosed, nil
	p.changed.Broadcast()
	return nil
}

func (p *pipe) LocalAddr() net.Addr  { return &net.UnixAddr{Net: "nats", Name: p.inbox.Subject} }
func (p *pipe) RemoteAddr() net.Addr { return &net.UnixAddr{Net: "nats", Name: p.peer} }

func (*pipe) SetDeadline(time.Time) error      { return nil }
func (*pipe) SetReadDeadline(time.Time) error  { return nil }
func (*pipe) SetWriteDeadline(time.Time) error { return nil }
