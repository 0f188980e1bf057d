// Command agent is a small coding agent that needs no model. It takes each prompt as a shell command,
// asks for permission to run it, and streams the output. The tutorial uses it, and it shows what an
// agent of your own must do: speak the Agent Client Protocol (ACP) on its standard input and output.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	acp "github.com/coder/acp-go-sdk"
)

func main() {
	a := &agent{connected: make(chan struct{})}
	a.mesh = acp.NewAgentSideConnection(a, os.Stdout, os.Stdin)
	close(a.connected)
	<-a.mesh.Done()
}

// agent serves one turn. The mesh starts a new process for each turn.
type agent struct {
	// The embedded interface is nil. It stands for the methods that the mesh does not call on this agent.
	acp.Agent
	mesh *acp.AgentSideConnection
	// connected is closed once mesh is set. The connection may deliver a request before that.
	connected chan struct{}
}

// Initialize tells the mesh that this agent can resume a session.
func (a *agent) Initialize(context.Context, acp.InitializeRequest) (acp.InitializeResponse, error) {
	<-a.connected
	sessions := acp.SessionCapabilities{Resume: &acp.SessionResumeCapabilities{}}
	return acp.InitializeResponse{
		ProtocolVersion:   acp.ProtocolVersionNumber,
		AgentCapabilities: acp.AgentCapabilities{SessionCapabilities: sessions},
	}, nil
}

// NewSession is called for the first turn of a session.
func (a *agent) NewSession(context.Context, acp.NewSessionRequest) (acp.NewSessionResponse, error) {
	return acp.NewSessionResponse{SessionId: acp.SessionId(rand.Text())}, nil
}

// ResumeSession is called when a new process continues a session. An agent with a model would load the conversation from its home here.
func (a *agent) ResumeSession(context.Context, acp.ResumeSessionRequest) (acp.ResumeSessionResponse, error) {
	return acp.ResumeSessionResponse{}, nil
}

// Cancel has nothing to do, because the connection cancels the context of Prompt.
func (a *agent) Cancel(context.Context, acp.CancelNotification) error { return nil }

// Prompt does the work of a turn.
func (a *agent) Prompt(ctx context.Context, request acp.PromptRequest) (acp.PromptResponse, error) {
	var lines []string
	for _, block := range request.Prompt {
		if block.Text != nil {
			lines = append(lines, block.Text.Text)
		}
	}
	call := toolCall{mesh: a.mesh, session: request.SessionId, id: acp.ToolCallId(rand.Text()), script: strings.Join(lines, "\n")}
	err := call.askAndRun(ctx)
	if errors.Is(ctx.Err(), context.Canceled) {
		// ACP asks for a normal reply to a cancelled turn, whatever error the cancel has caused.
		return acp.PromptResponse{StopReason: acp.StopReasonCancelled}, nil
	}
	return acp.PromptResponse{StopReason: acp.StopReasonEndTurn}, err
}

// toolCall is one use of the agent's only tool, the shell.
type toolCall struct {
	mesh    *acp.AgentSideConnection
	session acp.SessionId
	id      acp.ToolCallId
	script  string
}

func (c toolCall) askAndRun(ctx context.Context) error {
	allowed, err := c.ask(ctx)
	if err != nil {
		return err
	}
	if !allowed {
		return c.finish(ctx, acp.ToolCallStatusFailed, "I did not run it.\n")
	}
	if err := c.run(ctx); err != nil {
		return c.finish(ctx, acp.ToolCallStatusFailed, fmt.Sprintf("The command failed: %v\n", err))
	}
	return c.finish(ctx, acp.ToolCallStatusCompleted, "The command succeeded.\n")
}

// ask announces the call, and waits until the user has allowed or denied it.
func (c toolCall) ask(ctx context.Context) (allowed bool, err error) {
	input := acp.WithStartRawInput(map[string]string{"command": c.script})
	if err := c.send(ctx, acp.StartToolCall(c.id, "shell", acp.WithStartKind(acp.ToolKindExecute), input)); err != nil {
		return false, err
	}
	answer, err := c.mesh.RequestPermission(ctx, acp.RequestPermissionRequest{
		SessionId: c.session,
		ToolCall:  acp.ToolCallUpdate{ToolCallId: c.id},
		Options: []acp.PermissionOption{
			{OptionId: "allow", Name: "Allow", Kind: acp.PermissionOptionKindAllowOnce},
			{OptionId: "deny", Name: "Deny", Kind: acp.PermissionOptionKindRejectOnce},
		},
	})
	if err != nil {
		return false, err
	}
	return answer.Outcome.Selected != nil && answer.Outcome.Selected.OptionId == "allow", nil
}

// run runs the script, and sends each line of its output as the agent's own text.
func (c toolCall) run(ctx context.Context) error {
	if err := c.send(ctx, acp.UpdateToolCall(c.id, acp.WithUpdateStatus(acp.ToolCallStatusInProgress))); err != nil {
		return err
	}
	shell := exec.CommandContext(ctx, "sh", "-c", c.script)
	output, err := shell.StdoutPipe()
	if err != nil {
		return err
	}
	shell.Stderr = shell.Stdout
	if err := shell.Start(); err != nil {
		return err
	}
	lines := bufio.NewScanner(output)
	for err == nil && lines.Scan() {
		err = c.send(ctx, acp.UpdateAgentMessageText(lines.Text()+"\n"))
	}
	// If reading stopped early, closing the pipe keeps the command from blocking on it.
	output.Close()
	return errors.Join(err, lines.Err(), shell.Wait())
}

func (c toolCall) finish(ctx context.Context, status acp.ToolCallStatus, message string) error {
	if err := c.send(ctx, acp.UpdateToolCall(c.id, acp.WithUpdateStatus(status))); err != nil {
		return err
	}
	return c.send(ctx, acp.UpdateAgentMessageText(message))
}

func (c toolCall) send(ctx context.Context, update acp.SessionUpdate) error {
	return c.mesh.SessionUpdate(ctx, acp.SessionNotification{SessionId: c.session, Update: update})
}
