package supervisor

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// maxReplyBytes bounds what a worker reads from a supervisor, which runs beside untrusted code.
const maxReplyBytes = 2 << 20

// Ping returns nil if the supervisor answers.
func (s Sandbox) Ping(ctx context.Context) error {
	_, err := s.call(ctx, http.MethodGet, pathPing, nil)
	return err
}

// Exec is [providers.Executor] for one sandbox.
func (s Sandbox) Exec(ctx context.Context, command providers.Command) (reply contract.ExecReply, err error) {
	body, err := s.call(ctx, http.MethodPost, pathExec, jsonx.MustMarshal(command))
	if err == nil {
		err = jsonx.Unmarshal(body, &reply)
	}
	return reply, err
}

// ReadFile is [providers.FileSystem] for one sandbox.
func (s Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return s.call(ctx, http.MethodGet, pathFile+"?path="+url.QueryEscape(path), nil)
}

// WriteFile is [providers.FileSystem] for one sandbox.
func (s Sandbox) WriteFile(ctx context.Context, path string, content []byte) error {
	_, err := s.call(ctx, http.MethodPut, pathFile+"?path="+url.QueryEscape(path), content)
	return err
}

// StartProcess is [providers.ProcessRunner] for one sandbox.
func (s Sandbox) StartProcess(ctx context.Context, name string, command providers.Command) error {
	_, err := s.call(ctx, http.MethodPut, pathProcesses+url.PathEscape(name), jsonx.MustMarshal(command))
	return err
}

// KillProcess is [providers.ProcessRunner] for one sandbox.
func (s Sandbox) KillProcess(ctx context.Context, name string) error {
	_, err := s.call(ctx, http.MethodPost, pathProcesses+url.PathEscape(name)+"/kill", nil)
	return err
}

// ReleaseProcess is [providers.ProcessRunner] for one sandbox.
func (s Sandbox) ReleaseProcess(ctx context.Context, name string) error {
	_, err := s.call(ctx, http.MethodDelete, pathProcesses+url.PathEscape(name), nil)
	return err
}

// WriteInput is [providers.ProcessInput] for one sandbox.
func (s Sandbox) WriteInput(ctx context.Context, name, key string, data []byte) error {
	if len(data) > providers.MaxInputBytes {
		return contract.Errorf(contract.TooLarge, "one write to a process holds at most %d bytes; send less", providers.MaxInputBytes)
	}
	_, err := s.call(ctx, http.MethodPost, pathProcesses+url.PathEscape(name)+"/input?key="+url.QueryEscape(key), data)
	return err
}

// CloseInput is [providers.ProcessInput] for one sandbox.
func (s Sandbox) CloseInput(ctx context.Context, name string) error {
	_, err := s.call(ctx, http.MethodDelete, pathProcesses+url.PathEscape(name)+"/input", nil)
	return err
}

// ProcessOutput is [providers.ProcessRunner] for one sandbox. Its offsets count the spool's bytes.
func (s Sandbox) ProcessOutput(ctx context.Context, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		if err := s.readOutput(ctx, name, offset, func(output providers.Output) bool { return yield(output, nil) }); err != nil {
			yield(providers.Output{}, err)
		}
	}
}

func (s Sandbox) readOutput(ctx context.Context, name, offset string, yield func(providers.Output) bool) (err error) {
	var position int
	if offset != "" {
		if position, err = strconv.Atoi(offset); err != nil {
			return fmt.Errorf("malformed spool offset: %w", err)
		}
	}
	body, err := s.request(ctx, socketFile, http.MethodGet, pathProcesses+url.PathEscape(name)+"?offset="+strconv.Itoa(position), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	frames, buffer := bufio.NewReader(body), make([]byte, maxFrameData)
	for {
		kind, data, err := readFrame(frames, buffer)
		if err != nil {
			return s.explain(err)
		}
		position += frameHeaderSize + len(data)
		output := providers.Output{Data: data, Stderr: kind == frameStderr, Offset: strconv.Itoa(position)}
		switch kind {
		case frameWarning:
			output.Data, output.Warning = nil, new(contract.Warning)
			err = jsonx.Unmarshal(data, output.Warning)
		case frameExit:
			output = providers.Output{Exit: new(providers.Exit)}
			err = jsonx.Unmarshal(data, output.Exit)
		}
		if err != nil {
			return err
		}
		if !yield(output) || kind == frameExit {
			return nil
		}
	}
}

func readFrame(r io.Reader, buffer []byte) (kind byte, data []byte, err error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > uint32(len(buffer)) {
		return 0, nil, fmt.Errorf("the supervisor sent a frame of %d bytes", size)
	}
	_, err = io.ReadFull(r, buffer[:size])
	return header[0], buffer[:size], err
}

func (s Sandbox) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	return s.callSocket(ctx, socketFile, method, path, body)
}

func (s Sandbox) callSocket(ctx context.Context, socket, method, path string, body []byte) ([]byte, error) {
	reply, err := s.request(ctx, socket, method, path, body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	content, err := io.ReadAll(io.LimitReader(reply, maxReplyBytes))
	if err != nil {
		return nil, s.explain(err)
	}
	return content, nil
}

func (s Sandbox) request(ctx context.Context, socket, method, path string, body []byte) (io.ReadCloser, error) {
	response, err := s.send(ctx, socket, method, path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (s Sandbox) send(ctx context.Context, socket, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+path, body)
	if err != nil {
		return nil, err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx, socket) }
	// Without reused connections, net/http never sends a request twice.
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, s.explain(err)
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, contract.Errorf(contract.Unsupported, "this sandbox does not offer that, by its kind or because an earlier release started it; create another")
	}
	if response.StatusCode == http.StatusGone {
		return nil, providers.ErrNoProcess
	}
	refusal := new(contract.Error)
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if errors.Join(err, jsonx.Unmarshal(content, refusal)) != nil {
		return nil, fmt.Errorf("the supervisor answered %s", response.Status)
	}
	return nil, refusal
}

func (s Sandbox) dial(ctx context.Context, socket string) (conn net.Conn, err error) {
	err = s.withSocketPath(socket, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// explain tells a supervisor that is dead from one that did not answer.
func (s Sandbox) explain(err error) error {
	if alive, lockErr := flock.Held(s.path(lockFile)); !alive && lockErr == nil {
		return providers.ErrNotFound
	}
	return fmt.Errorf("reach the sandbox: %w", err)
}
