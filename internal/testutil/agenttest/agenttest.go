// Package agenttest is an ACP agent that does as its prompt says, for tests that
// need only Go. It is built on the SDK's own connection, not on the mesh's code.
//
// Each line of a prompt is a verb and its argument:
//
//	say TEXT, think TEXT   send a chunk
//	sh SCRIPT              run a command, and say its output line by line
//	ask TOOL               call a tool that needs permission, and say the outcome
//	ask2 TOOL              the same, twice at once
//	question TEXT          ask that, with the form [QuestionForm], and say the action and the content, as in [accept {"name":"Ada"}]
//	elicit JSON            the same, with these members of elicitation/create
//	hasty TEXT             ask as above, and take the question back once the file ~/hasty exists
//	plan TEXT              offer that plan, with \n for a new line, and the modes auto and manual. Say the choice, as in [manual],
//	                       and any feedback, as in [rejected: use Go]
//	plan1 TEXT             offer it with one way to go on and no feedback, and cancel the turn in silence unless it is approved
//	todo A, B              send a list of things to do. An entry that begins with + is completed, and with > in progress
//	call N                 call the model N times, one after the other, and say each reply's status. Fail at a refusal
//	history                say how many prompts the session has had before
//	servers, blocks        say the MCP servers, or the prompt's other blocks, as JSON
//	write                  ask the client to write a file, and say the error
//	print LINE             print a line on standard output as it is
//	update JSON            send a session update as it is
//	notice TITLE           send a notice, or say the title to a client that has not asked for notices
//	quit TOOL              ask as above, and end the turn in silence unless the tool is allowed
//	stubborn               wait for a cancel, and answer it as if the turn were complete
//	big BYTES              send one chunk of that size
//	deaf                   take no notice of a cancel or of the end of input
//	fail TEXT, crash TEXT  answer with an error; exit with status 3
package agenttest

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	sdk "github.com/coder/acp-go-sdk"
)

// Name is the agent's command, once sandboxtest.InstallSelf has installed it. Its
// argument says how it continues a session: resume, load, or not at all.
const Name = "scripted-agent"

func init() {
	if os.Args[0] != Name {
		return
	}
	a := &agent{continues: strings.Join(os.Args[1:], ""), ready: make(chan struct{})}
	a.conn = sdk.NewAgentSideConnection(a, os.Stdout, os.Stdin)
	close(a.ready)
	<-a.conn.Done()
	a.deaf.Lock()
	syscall.Exit(0)
}

type agent struct {
	sdk.Agent
	conn      *sdk.AgentSideConnection
	ready     chan struct{}
	continues string
	session   sdk.SessionId
	servers   []sdk.McpServer
	notices   bool
	deaf      sync.Mutex
}

// errEndTurn has the agent skip the rest of its prompt, and report end_turn whatever has happened.
var errEndTurn = errors.New("end the turn")

func (a *agent) Initialize(_ context.Context, request sdk.InitializeRequest) (sdk.InitializeResponse, error) {
	<-a.ready
	a.notices = request.ClientCapabilities.Session != nil && request.ClientCapabilities.Session.Notices != nil
	can := sdk.AgentCapabilities{
		LoadSession: a.continues == "load", McpCapabilities: sdk.McpCapabilities{Http: true},
		PromptCapabilities: sdk.PromptCapabilities{Image: true, EmbeddedContext: true},
	}
	if a.continues == "resume" {
		can.SessionCapabilities.Resume = &sdk.SessionResumeCapabilities{}
	}
	return sdk.InitializeResponse{ProtocolVersion: sdk.ProtocolVersionNumber, AgentCapabilities: can}, nil
}

func (a *agent) historyFile() string {
	return filepath.Join(os.Getenv("HOME"), "history-"+string(a.session))
}

func (a *agent) NewSession(_ context.Context, request sdk.NewSessionRequest) (sdk.NewSessionResponse, error) {
	a.session, a.servers = sdk.SessionId(rand.Text()), request.McpServers
	return sdk.NewSessionResponse{SessionId: a.session}, os.WriteFile(a.historyFile(), nil, 0o600)
}

func (a *agent) ResumeSession(_ context.Context, request sdk.ResumeSessionRequest) (sdk.ResumeSessionResponse, error) {
	a.session, a.servers = request.SessionId, request.McpServers
	_, err := os.Stat(a.historyFile())
	return sdk.ResumeSessionResponse{}, err
}

func (a *agent) LoadSession(ctx context.Context, request sdk.LoadSessionRequest) (sdk.LoadSessionResponse, error) {
	a.session = request.SessionId
	return sdk.LoadSessionResponse{}, a.say(ctx, "replayed history")
}

func (*agent) Cancel(context.Context, sdk.CancelNotification) error { return nil }

func (a *agent) Prompt(ctx context.Context, request sdk.PromptRequest) (sdk.PromptResponse, error) {
	history, err := os.ReadFile(a.historyFile())
	err = errors.Join(err, os.WriteFile(a.historyFile(), append(history, '.'), 0o600))
	for line := range strings.Lines(request.Prompt[0].Text.Text) {
		if verb, argument, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); err == nil {
			err = a.obey(ctx, verb, argument, len(history), request.Prompt[1:])
		}
	}
	response := sdk.PromptResponse{
		StopReason: sdk.StopReasonEndTurn, Usage: &sdk.Usage{InputTokens: 100, OutputTokens: 7, TotalTokens: 107},
	}
	if errors.Is(err, errEndTurn) {
		return response, nil
	}
	if ctx.Err() != nil || errors.Is(err, errCancelTurn) {
		response.StopReason, err = sdk.StopReasonCancelled, nil
	}
	return response, err
}

func (a *agent) obey(ctx context.Context, verb, argument string, earlier int, blocks []sdk.ContentBlock) error {
	switch verb {
	case "say":
		return a.say(ctx, argument)
	case "think":
		return a.update(ctx, sdk.UpdateAgentThoughtText(argument))
	case "sh":
		return a.run(ctx, argument)
	case "ask":
		return a.ask(ctx, argument)
	case "ask2":
		other := make(chan error)
		go func() { other <- a.ask(ctx, argument) }()
		return errors.Join(a.ask(ctx, argument), <-other)
	case "question", "elicit", "hasty", "plan", "plan1", "todo":
		return a.consult(ctx, verb, argument)
	case "call":
		return a.callModel(ctx, argument)
	case "history":
		return a.say(ctx, strconv.Itoa(earlier))
	case "servers":
		return a.sayJSON(ctx, a.servers)
	case "blocks":
		return a.sayJSON(ctx, blocks)
	case "write":
		_, err := a.conn.WriteTextFile(ctx, sdk.WriteTextFileRequest{SessionId: a.session, Path: "/tmp/never", Content: "x"})
		return a.say(ctx, fmt.Sprint(err))
	case "print":
		_, err := fmt.Println(argument)
		return err
	case "update":
		_, err := fmt.Printf(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":%q,"update":%s}}`+"\n", a.session, argument)
		return err
	case "notice":
		if !a.notices {
			return a.say(ctx, argument)
		}
		return a.update(ctx, sdk.SessionUpdate{Notice: &sdk.SessionUpdateNotice{Severity: sdk.NoticeSeverityWarning, Title: argument}})
	case "quit":
		if outcome, err := a.callTool(ctx, argument); err != nil || outcome == "allowed" {
			return err
		}
		return errEndTurn
	case "stubborn":
		if err := a.say(ctx, "waiting"); err != nil {
			return err
		}
		<-ctx.Done()
		return errEndTurn
	case "big":
		size, err := strconv.Atoi(argument)
		return errors.Join(err, a.say(ctx, strings.Repeat("é", size/2)))
	case "deaf":
		a.deaf.Lock()
		err := a.say(ctx, "deaf")
		time.Sleep(time.Hour) // The hang is the point: only a kill ends this agent.
		return err
	case "crash":
		fmt.Fprintln(os.Stderr, os.ExpandEnv(argument))
		syscall.Exit(3)
	}
	return errors.New(os.ExpandEnv(argument))
}

func (a *agent) update(ctx context.Context, update sdk.SessionUpdate) error {
	return a.conn.SessionUpdate(ctx, sdk.SessionNotification{SessionId: a.session, Update: update})
}

func (a *agent) say(ctx context.Context, text string) error {
	return a.update(ctx, sdk.UpdateAgentMessageText(text))
}

func (a *agent) sayJSON(ctx context.Context, value any) error {
	encoded, err := json.Marshal(value)
	return errors.Join(err, a.say(ctx, string(encoded)))
}

func (a *agent) run(ctx context.Context, script string) error {
	command := exec.CommandContext(ctx, "sh", "-c", script)
	command.Stderr = os.Stderr
	stdout, err := command.StdoutPipe()
	if err = errors.Join(err, command.Start()); err != nil {
		return err
	}
	for lines := bufio.NewScanner(stdout); err == nil && lines.Scan(); {
		err = a.say(ctx, lines.Text()+"\n")
	}
	return errors.Join(err, command.Wait())
}

func (a *agent) ask(ctx context.Context, tool string) error {
	outcome, err := a.callTool(ctx, tool)
	if err != nil || outcome == "" {
		return err
	}
	return a.say(ctx, "["+outcome+"]")
}

// callTool returns the id of the option that the client chose, or "" if it cancelled the request.
func (a *agent) callTool(ctx context.Context, tool string) (outcome string, _ error) {
	id := sdk.ToolCallId(rand.Text())
	input := sdk.WithStartRawInput(map[string]string{"command": "make"})
	started := sdk.StartToolCall(id, tool, sdk.WithStartKind(sdk.ToolKindExecute), input)
	if err := a.update(ctx, started); err != nil {
		return "", err
	}
	response, err := a.conn.RequestPermission(ctx, sdk.RequestPermissionRequest{
		SessionId: a.session,
		ToolCall:  sdk.ToolCallUpdate{ToolCallId: id},
		Options: []sdk.PermissionOption{
			{OptionId: "always", Kind: sdk.PermissionOptionKindAllowAlways},
			{OptionId: "allowed", Kind: sdk.PermissionOptionKindAllowOnce},
			{OptionId: "rejected", Kind: sdk.PermissionOptionKindRejectOnce},
		},
	})
	if err != nil || response.Outcome.Selected == nil {
		return "", err
	}
	outcome, status := string(response.Outcome.Selected.OptionId), sdk.ToolCallStatusFailed
	if outcome == "allowed" {
		status = sdk.ToolCallStatusCompleted
		running := sdk.UpdateToolCall(id, sdk.WithUpdateStatus(sdk.ToolCallStatusInProgress))
		err = errors.Join(a.update(ctx, running), a.update(ctx, running))
	}
	content := sdk.WithUpdateContent([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(outcome))})
	return outcome, errors.Join(err, a.update(ctx, sdk.UpdateToolCall(id, sdk.WithUpdateStatus(status), content)))
}
