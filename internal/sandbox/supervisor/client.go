package supervisor

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// Client calls a sandbox's supervisor. Its methods return [providers.ErrNotFound] if the supervisor is dead.
type Client struct{ socket socket }

// Ping returns nil if the supervisor answers.
func (c Client) Ping(ctx context.Context) error {
	_, err := c.socket.call(ctx, http.MethodGet, pathPing, nil)
	return err
}

// Exec is [providers.Executor] for one sandbox.
func (c Client) Exec(ctx context.Context, command providers.Command) (reply contract.ExecReply, err error) {
	body, err := c.socket.call(ctx, http.MethodPost, pathExec, jsonx.MustMarshal(command))
	if err != nil {
		return reply, err
	}
	err = jsonx.Unmarshal(body, &reply)
	return reply, err
}

// ReadFile is [providers.FileSystem] for one sandbox.
func (c Client) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return c.socket.call(ctx, http.MethodGet, pathFile+"?path="+url.QueryEscape(path), nil)
}

// WriteFile is [providers.FileSystem] for one sandbox.
func (c Client) WriteFile(ctx context.Context, path string, content []byte) error {
	_, err := c.socket.call(ctx, http.MethodPut, pathFile+"?path="+url.QueryEscape(path), content)
	return err
}

func processPath(name string) string { return pathProcesses + url.PathEscape(name) }

// StartProcess is [providers.ProcessRunner] for one sandbox.
func (c Client) StartProcess(ctx context.Context, name string, command providers.Command) error {
	_, err := c.socket.call(ctx, http.MethodPut, processPath(name), jsonx.MustMarshal(command))
	return err
}

// KillProcess is [providers.ProcessRunner] for one sandbox.
func (c Client) KillProcess(ctx context.Context, name string) error {
	_, err := c.socket.call(ctx, http.MethodPost, processPath(name)+"/kill", nil)
	return err
}

// ReleaseProcess is [providers.ProcessRunner] for one sandbox.
func (c Client) ReleaseProcess(ctx context.Context, name string) error {
	_, err := c.socket.call(ctx, http.MethodDelete, processPath(name), nil)
	return err
}

// WriteInput is [providers.ProcessInput] for one sandbox.
func (c Client) WriteInput(ctx context.Context, name, key string, data []byte) error {
	if len(data) > providers.MaxInputBytes {
		return contract.Errorf(contract.TooLarge, "one write to a process holds at most %d bytes; send less", providers.MaxInputBytes)
	}
	_, err := c.socket.call(ctx, http.MethodPost, processPath(name)+"/input?key="+url.QueryEscape(key), data)
	return err
}

// CloseInput is [providers.ProcessInput] for one sandbox.
func (c Client) CloseInput(ctx context.Context, name string) error {
	_, err := c.socket.call(ctx, http.MethodDelete, processPath(name)+"/input", nil)
	return err
}

// ProcessOutput is [providers.ProcessRunner] for one sandbox. Its offsets count the spool's bytes.
func (c Client) ProcessOutput(ctx context.Context, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		err := c.readOutput(ctx, name, offset, func(output providers.Output) bool { return yield(output, nil) })
		if err != nil {
			yield(providers.Output{}, err)
		}
	}
}

func (c Client) readOutput(ctx context.Context, name, offset string, yield func(providers.Output) bool) (err error) {
	var position int
	if offset != "" {
		position, err = strconv.Atoi(offset)
		if err != nil {
			return fmt.Errorf("malformed spool offset: %w", err)
		}
	}
	body, err := c.socket.open(ctx, http.MethodGet, processPath(name)+"?offset="+strconv.Itoa(position), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	frames, buffer := bufio.NewReader(body), make([]byte, maxFrameData)
	for {
		kind, data, err := readFrame(frames, buffer)
		if err != nil {
			return c.socket.sandbox.explain(err)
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
