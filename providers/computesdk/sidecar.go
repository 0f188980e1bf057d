package computesdk

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

//go:embed sidecar.js
var sidecarSource string

const maxLineBytes = 32 << 20

var errSidecarEnded = errors.New("the Node sidecar has ended")

// sidecar is one Node process, which takes any number of calls at once.
type sidecar struct {
	cmd      *exec.Cmd
	requests chan []byte
	// ended is closed when the process has been waited for.
	ended   chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	lastID  int64
	waiting map[int64]chan<- reply
}

type request struct {
	ID     int64  `json:"id"`
	Method string `json:"method"`
	Params any    `json:"params"`
}

type reply struct {
	ID     int64           `json:"id"`
	Result json.RawMessage `json:"result"`
	Gone   bool            `json:"gone"`
	Error  string          `json:"error"`
}

// vendorError is what a vendor's package has thrown. It may quote a secret.
type vendorError struct{ message string }

func (e *vendorError) Error() string { return "the provider's package failed" }

// startSidecar starts the Node process. What that prints is discarded, since it may hold secrets.
func startSidecar(node, dir string, env []string) (*sidecar, error) {
	replies, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	cmd := exec.Command(node, "--input-type=module", "--eval", sidecarSource)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = dir, env, []*os.File{childEnd}
	// In a group of its own, it outlasts a Ctrl-C for as long as the worker needs to stop.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		replies.Close()
		return nil, err
	}
	s := &sidecar{cmd: cmd, requests: make(chan []byte), ended: make(chan struct{}), waiting: map[int64]chan<- reply{}}
	s.running.Go(func() {
		_ = cmd.Wait()
		replies.Close()
		close(s.ended)
	})
	s.running.Go(func() { s.readReplies(replies) })
	s.running.Go(func() {
		for {
			select {
			case line := <-s.requests:
				_, _ = input.Write(line) // It fails only if the process has ended.
			case <-s.ended:
				return
			}
		}
	})
	return s, nil
}

func (s *sidecar) readReplies(replies *os.File) {
	defer s.kill()
	lines := bufio.NewScanner(replies)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		var r reply
		if jsonx.Unmarshal(bytes.Clone(lines.Bytes()), &r) != nil {
			return
		}
		if waiter := s.forget(r.ID); waiter != nil {
			waiter <- r
		}
	}
}

func (s *sidecar) forget(id int64) chan<- reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiter := s.waiting[id]
	delete(s.waiting, id)
	return waiter
}

// call decodes a method's result into result, unless that is nil.
func (s *sidecar) call(ctx context.Context, method string, params, result any) error {
	replied := make(chan reply, 1)
	s.mu.Lock()
	s.lastID++
	id := s.lastID
	s.waiting[id] = replied
	s.mu.Unlock()
	defer s.forget(id)

	line := lineEnds.Replace(string(jsonx.MustMarshal(request{id, method, params}))) + "\n"
	unsent := s.requests // It becomes nil once the request is sent, which disables that case.
	for {
		select {
		case unsent <- []byte(line):
			unsent = nil
		case r := <-replied:
			return r.into(result)
		case <-s.ended:
			return errSidecarEnded
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// lineEnds escapes two characters that JSON may hold, and at which Node's line reader ends a line.
var lineEnds = strings.NewReplacer("\u2028", `\u2028`, "\u2029", `\u2029`)

func (r reply) into(result any) error {
	switch {
	case r.Gone:
		return providers.ErrNotFound
	case r.Error != "":
		return &vendorError{r.Error}
	case result == nil:
		return nil
	}
	return jsonx.Unmarshal(r.Result, result)
}

func (s *sidecar) alive() bool {
	select {
	case <-s.ended:
		return false
	default:
		return true
	}
}

func (s *sidecar) kill() { _ = s.cmd.Process.Kill() }

func (s *sidecar) close() {
	s.kill()
	s.running.Wait()
}
