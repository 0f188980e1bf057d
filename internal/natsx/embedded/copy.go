package embedded

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
)

// chunkTimeout bounds the wait for each step of a snapshot.
const chunkTimeout = time.Minute

// store is a server that nobody else can log in to, and a connection to its mesh account.
type store struct {
	server *Server
	js     jetstream.JetStream
}

// openStore starts a private server on a store. For speed that server does not sync its writes, so the caller must.
func openStore(ctx context.Context, dir, key string) (*store, error) {
	config := natsconf.Config{
		Listen: "127.0.0.1:-1", StoreDir: dir, StoreKey: key, MeshPassword: rand.Text(), MaxStoreBytes: noStoreLimit,
	}
	options, err := parse(config)
	if err != nil {
		return nil, err
	}
	options.SyncAlways = false
	started, err := start(options, *zerolog.Ctx(ctx))
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect(started.URL(natsconf.MeshUser, config.MeshPassword))
	if err != nil {
		started.Close()
		return nil, err
	}
	js, err := jetstream.New(conn)
	return &store{started, js}, err
}

func (s *store) close() {
	s.js.Conn().Close()
	s.server.Close()
}

func withStore(ctx context.Context, dir, key string, use func(*store) error) error {
	opened, err := openStore(ctx, dir, key)
	if err != nil {
		return err
	}
	defer opened.close()
	return use(opened)
}

// copyStream copies a stream with its consumers, sequences and times, and returns its last sequence.
func copyStream(ctx context.Context, from, to *store, name string) (uint64, error) {
	// When a scheduled message falls due, the server appends it and removes its schedule. A snapshot that is under way
	// can miss both, so a snapshot counts only if the stream has not grown meanwhile.
	const attempts = 20
	for range attempts {
		last, err := restoreSnapshot(ctx, from, to, name)
		if err != nil {
			return 0, err
		}
		info, err := jsio.Bind(from.js, name).Info(ctx)
		if err != nil || info.State.LastSeq == last {
			return last, err
		}
		if err := to.js.DeleteStream(ctx, name); err != nil {
			return 0, err
		}
	}
	return 0, errors.New("it keeps changing")
}

func restoreSnapshot(ctx context.Context, from, to *store, name string) (lastSequence uint64, _ error) {
	conn := from.js.Conn()
	chunks, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return 0, err
	}
	defer chunks.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	request, _ := json.Marshal(server.JSApiStreamSnapshotRequest{DeliverSubject: chunks.Subject})
	reply, err := conn.Request(fmt.Sprintf(server.JSApiStreamSnapshotT, name), request, chunkTimeout)
	if err != nil {
		return 0, err
	}
	var snapshot server.JSApiStreamSnapshotResponse
	if err := json.Unmarshal(reply.Data, &snapshot); err != nil {
		return 0, err
	}
	if err := snapshot.ToError(); err != nil {
		return 0, err
	}
	account, err := to.server.LookupAccount(natsconf.MeshAccount)
	if err != nil {
		return 0, err
	}
	_, err = account.RestoreStreamV2(snapshot.Config, &snapshotReader{ctx: ctx, chunks: chunks})
	return snapshot.State.LastSeq, err
}

// snapshotReader reads the chunks that a server sends, and acknowledges each so that it sends the next.
type snapshotReader struct {
	ctx    context.Context
	chunks *nats.Subscription
	unread bytes.Reader
}

func (r *snapshotReader) Read(into []byte) (int, error) {
	if r.unread.Len() > 0 {
		return r.unread.Read(into)
	}
	ctx, cancel := context.WithTimeout(r.ctx, chunkTimeout)
	defer cancel()
	chunk, err := r.chunks.NextMsgWithContext(ctx)
	if err != nil {
		return 0, err
	}
	if len(chunk.Data) == 0 {
		return 0, io.EOF // The archive has an end marker of its own, so one that is cut short is noticed.
	}
	if chunk.Reply != "" {
		if err := chunk.Respond(nil); err != nil {
			return 0, err
		}
	}
	r.unread.Reset(chunk.Data)
	return r.unread.Read(into)
}

// compareStream checks that the copy has each of the original's messages up to a sequence.
// Both servers go on removing what has expired or is due, so such a message may be missing.
func compareStream(ctx context.Context, original, copied *store, name string, last uint64) error {
	copiedStream := jsio.Bind(copied.js, name)
	next, stop := iter.Pull2(copiedStream.Scan(ctx, ">", 1))
	defer stop()
	var counterpart jsio.Message
	for message, err := range jsio.Bind(original.js, name).Scan(ctx, ">", 1) {
		if err != nil || message.Sequence > last {
			return err
		}
		for counterpart.Sequence < message.Sequence {
			var more bool
			counterpart, err, more = next()
			if err != nil {
				return err
			}
			if !more {
				break
			}
		}
		if counterpart.Sequence == message.Sequence && counterpart.Subject == message.Subject &&
			bytes.Equal(counterpart.Data, message.Data) {
			continue
		}
		if !message.Expires.IsZero() || message.Header.Get(jetstream.ScheduleHeader) != "" {
			continue
		}
		info, err := copiedStream.Info(ctx)
		if err != nil {
			return err
		}
		agedOut := info.Config.MaxAge > 0 && message.Sequence < info.State.FirstSeq
		if !agedOut {
			return fmt.Errorf("message %d is missing from the copy, or differs", message.Sequence)
		}
	}
	return nil
}
