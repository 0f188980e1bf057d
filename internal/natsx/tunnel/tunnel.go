// Package tunnel carries TCP connections between a bridge and a worker, which share nothing but NATS.
//
// A bridge keeps one yamux session for each group of workers that it has used, over a pipe of plain NATS messages (pipe.go).
// Each connection is a stream of that session with a window of its own, so one that is not being read holds up no other.
// A stream begins with a [Target] and the worker's verdict on it.
//
// Both ends use a NATS connection of their own, so that a large download does not queue in front of commands and logs.
package tunnel

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// StreamWindow is the most that one end holds for a stream whose reader has stalled.
	StreamWindow = 512 << 10
	// maxStreams bounds the connections of one session.
	maxStreams = 16384
	// dialTimeout bounds the opening of a session, and that of a stream.
	dialTimeout = 15 * time.Second
)

// Target is a port of one instance of an environment.
type Target struct {
	Tenant        string `json:"tenant"`
	EnvironmentID string `json:"environmentId"`
	Generation    int    `json:"generation"`
	Port          int    `json:"port"`
}

// verdict is a worker's answer to a target. If it is empty, the connection's bytes follow.
type verdict struct {
	NotListening bool            `json:"notListening,omitzero"`
	Error        *contract.Error `json:"error,omitzero"`
}

// subject is where the workers of a route are asked for a session. The request and its reply each hold a pipe's subject.
func subject(route string) string { return "agentmesh.tunnel." + route }

// secondConnection connects once more with the options of the given connection.
func secondConnection(conn *nats.Conn) (*nats.Conn, error) {
	options := conn.Opts
	options.Name += " tunnel"
	options.RetryOnFailedConnect = true
	return options.Connect()
}

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval = 3 * time.Second
	config.InitialStreamWindowSize, config.MaxStreamWindowSize = StreamWindow, StreamWindow
	config.MaxIncomingStreams = maxStreams
	config.MaxMessageSize = 128 << 10 // One read of 64 KiB and its header then make one frame.
	config.ReadBufSize = 0            // The pipe has its messages in memory already.
	config.LogOutput = io.Discard
	return config
}

func writeGreeting(w io.Writer, greeting any) error {
	text := jsonx.MustMarshal(greeting)
	_, err := w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
	return err
}

func readGreeting(r io.Reader, greeting any) error {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return err
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return jsonx.Unmarshal(text, greeting)
}
