package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// callsDir is the folder of the proxy's [egress.Journal] on the host, and callsFD the descriptor by which a proxy inherits it.
	callsDir = "calls"
	callsFD  = journalFD + 1

	// These are on the proxy's socket. One that the first release has left running has none of them.
	pathMeteredRoutes                                      = "/v2/routes/"
	awaitCalls        Method[journalPlace, contract.Empty] = "/v2/calls/await"
	answerCall        Method[callAnswer, contract.Empty]   = "/v2/calls/answer"
)

type journalPlace struct {
	Route  string `json:"route"`
	Offset int64  `json:"offset"`
}

type callAnswer struct {
	CallID  string `json:"callId"`
	Refusal string `json:"refusal,omitzero"`
}

// openCallsDir makes the folder of the journal, and lets the proxy's user write to it.
func (p Proxy) openCallsDir(owner *syscall.Credential) (*os.File, error) {
	path := p.Sandbox.path(callsDir)
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if owner != nil {
		if err := os.Chown(path, int(owner.Uid), int(owner.Gid)); err != nil {
			return nil, err
		}
	}
	return os.Open(path)
}

func (p Proxy) journalOf(route string) string { return filepath.Join(p.Sandbox.path(callsDir), route) }

// ReadJournal is [providers.MeteringGateway] for one sandbox. It reads the journal itself, and asks the proxy only when to look again.
func (p Proxy) ReadJournal(ctx context.Context, route string, offset int64, patience time.Duration) ([]providers.Call, int64, error) {
	if err := egress.CheckRouteName(route); err != nil {
		return nil, offset, err
	}
	calls, next, err := egress.ReadJournal(p.journalOf(route), offset)
	if err != nil || next > offset || patience == 0 {
		return calls, next, err
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = awaitCalls.Call(waiting, Client{p.socket()}, journalPlace{route, offset}) // Whatever it says, the file decides.
	calls, next, err = egress.ReadJournal(p.journalOf(route), offset)
	if next == offset { // No proxy is running, or a full disk has cut its last line short.
		_ = wait.Sleep(waiting, 250*time.Millisecond)
	}
	return calls, next, err
}

// AnswerCall is [providers.MeteringGateway] for one sandbox.
func (p Proxy) AnswerCall(ctx context.Context, callID, refusal string) error {
	_, err := answerCall.Call(ctx, Client{p.socket()}, callAnswer{callID, refusal})
	return err
}

// Journals is [providers.MeteringGateway] for one sandbox.
func (p Proxy) Journals() (routes []string, _ error) {
	files, err := os.ReadDir(p.Sandbox.path(callsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		routes = append(routes, file.Name())
	}
	return routes, err
}

// DeleteJournal is [providers.MeteringGateway] for one sandbox.
func (p Proxy) DeleteJournal(route string) error {
	if err := egress.CheckRouteName(route); err != nil {
		return err
	}
	return os.RemoveAll(p.journalOf(route))
}
