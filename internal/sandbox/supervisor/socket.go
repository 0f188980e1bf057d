package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// maxReplyBytes bounds what a worker reads from a supervisor, which runs beside untrusted code.
const maxReplyBytes = 2 << 20

// socket is a unix socket in a sandbox's directory, on which its supervisor or its proxy serves HTTP.
type socket struct {
	sandbox Sandbox
	name    string
}

// withPath calls use with a path to the socket that is within the limit of about 100 bytes.
func (s socket) withPath(use func(path string) error) error {
	return withShortPath(string(s.sandbox), func(short string) error { return use(filepath.Join(short, s.name)) })
}

// listen creates the socket, and returns its listener as a file for a child to inherit.
func (s socket) listen() (file *os.File, err error) {
	_ = os.Remove(s.sandbox.path(s.name)) // It may be left by a process that has ended.
	err = s.withPath(func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		if err := os.Chmod(path, 0o600); err != nil {
			return err
		}
		file, err = listener.File()
		return err
	})
	return file, err
}

func (s socket) dial(ctx context.Context) (conn net.Conn, err error) {
	err = s.withPath(func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// dialFile returns a connection that a child can inherit.
func (s socket) dialFile(ctx context.Context) (*os.File, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.(*net.UnixConn).File()
}

// call sends a request, and returns the whole reply.
func (s socket) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	reply, err := s.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	content, err := io.ReadAll(io.LimitReader(reply, maxReplyBytes))
	if err != nil {
		return nil, s.sandbox.explain(err)
	}
	return content, nil
}

// open sends a request, and returns the reply's body for the caller to read and close.
func (s socket) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	response, err := s.send(ctx, method, path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// send sends a request. It returns the response only if its status is 200, and otherwise the error that it stands for.
func (s socket) send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+path, body)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx) },
		DisableKeepAlives: true, // Without reused connections, net/http never sends a request twice.
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, s.sandbox.explain(err)
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	return nil, errorOf(response)
}

// errorOf decodes a response that is not a success.
func errorOf(response *http.Response) error {
	switch response.StatusCode {
	case http.StatusNotFound:
		return contract.Errorf(contract.Unsupported,
			"this sandbox does not offer that, by its kind or because an earlier release started it; create another")
	case http.StatusConflict:
		return providers.ErrNotFound
	case http.StatusGone:
		return providers.ErrNoProcess
	case http.StatusBadGateway:
		return providers.ErrNotListening
	}
	refusal := new(contract.Error)
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if errors.Join(err, jsonx.Unmarshal(content, refusal)) != nil {
		return fmt.Errorf("the supervisor answered %s", response.Status)
	}
	return refusal
}
