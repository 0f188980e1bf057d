// Package sitetest has a web server that tests run in a sandbox, and a viewer for its preview. The server is the test's own executable.
//
// "site ADDRESS" listens there, and prints the port. It serves these routes:
//
//	/reply?NAME=VALUE&…   answers with those headers, and with the status in "status"
//	/bytes?n=N            sends N bytes of [Noise]; without N it never ends
//	/events               sends one server-sent event, and then a comment every 50 ms
//	/socket               is a WebSocket that echoes, and accepts only the origin of its Host
//	/mirror               sends the request's body back while that arrives
//	/refuse               answers with 413, and closes without reading the request
//	/cut                  closes the connection without a reply
//	anything else         answers with the request, as a [Seen]
//
// "site ADDRESS tcp" is no web server. It reads each connection to its end, and then answers with the SHA-256 of what it read.
package sitetest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// Name is the server's command, once sandboxtest.InstallSelf has installed it.
const Name = "site"

func init() {
	if os.Args[0] != Name {
		return
	}
	fmt.Fprintln(os.Stderr, serve(os.Args[1], len(os.Args) > 2))
	syscall.Exit(1)
}

func serve(address string, plain bool) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	if !plain {
		return http.Serve(listener, http.HandlerFunc(route))
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			fmt.Fprint(conn, Digest(conn))
		}()
	}
}

// Seen is a request as the server got it.
type Seen struct {
	Method, Host, URI string
	Header            http.Header
	// Body is the [Digest] of the body.
	Body string
}

// Digest returns the SHA-256 of all that can be read, in hex.
func Digest(r io.Reader) string {
	hash := sha256.New()
	_, _ = io.Copy(hash, r) // What is cut short has another digest.
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Noise returns the same bytes every time.
func Noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func route(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	switch r.URL.Path {
	case "/reply":
		status, _ := strconv.Atoi(query.Get("status"))
		query.Del("status")
		maps.Copy(w.Header(), query)
		w.WriteHeader(cmp.Or(status, http.StatusOK))
	case "/bytes":
		size, _ := strconv.ParseInt(query.Get("n"), 10, 64)
		_, _ = io.Copy(w, Noise(cmp.Or(size, math.MaxInt64)))
	case "/events":
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		for http.NewResponseController(w).Flush() == nil && wait.Sleep(r.Context(), 50*time.Millisecond) == nil {
			fmt.Fprint(w, ":\n")
		}
	case "/socket":
		echo(w, r)
	case "/mirror":
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.Copy(w, r.Body)
	case "/refuse":
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
			conn.Close()
		}
	case "/cut":
		panic(http.ErrAbortHandler)
	default:
		_ = json.NewEncoder(w).Encode(Seen{Method: r.Method, Host: r.Host, URI: r.RequestURI, Header: r.Header, Body: Digest(r.Body)})
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // It is often closed already.
	for {
		kind, message, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}
