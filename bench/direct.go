package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/internal/agents/preset"
)

// directAgent is opencode as the mesh configures it, but with no sandbox, and driven by the ACP SDK's own client.
type directAgent struct {
	sdk.Client
	conn    *sdk.ClientSideConnection
	session sdk.SessionId
	// spoke gets the time of the first text since it was last read.
	spoke chan time.Time
	stop  func()
}

// startDirectAgent returns an agent with a scratch home and an open session.
func (l *lab) startDirectAgent(programs, modelURL string) (*directAgent, error) {
	home, err := os.MkdirTemp(l.dir, "direct-")
	if err != nil {
		return nil, err
	}
	cmd, err := l.opencodeCommand(programs, home, modelURL)
	if err != nil {
		return nil, err
	}
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, err
	}
	agent := &directAgent{spoke: make(chan time.Time, 1), stop: func() {
		_ = cmd.Process.Kill() // It may have ended.
		_ = cmd.Wait()
	}}
	agent.conn = sdk.NewClientSideConnection(agent, input, output)
	agent.conn.SetLogger(slog.New(slog.DiscardHandler))

	ctx, cancel := context.WithTimeout(l.ctx, waitTimeout)
	defer cancel()
	var opened sdk.NewSessionResponse
	if _, err = agent.conn.Initialize(ctx, sdk.InitializeRequest{ProtocolVersion: sdk.ProtocolVersionNumber}); err == nil {
		opened, err = agent.conn.NewSession(ctx, sdk.NewSessionRequest{Cwd: cmd.Dir, McpServers: []sdk.McpServer{}})
	}
	if err != nil {
		agent.stop()
		return nil, err
	}
	agent.session = opened.SessionId
	return agent, nil
}

func (l *lab) opencodeCommand(programs, home, modelURL string) (*exec.Cmd, error) {
	agent := preset.Named("opencode")
	model := preset.Model{Provider: preset.OpenAI, Name: "m", URL: modelURL, OwnEndpoint: true}
	launch, err := agent.Configure(preset.Settings{Model: model})
	if err != nil {
		return nil, err
	}
	cmd := l.command("/bin/sh", "-c", launch.Prepare+"\nexec "+agent.Command)
	cmd.Dir = filepath.Join(home, "workspace")
	cmd.Env = []string{"PATH=" + programs + ":/usr/bin:/bin", "HOME=" + home, launch.KeyVariable + "=none"}
	for name, value := range launch.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	for _, name := range launch.Passwords {
		cmd.Env = append(cmd.Env, name+"="+rand.Text())
	}
	for name, file := range launch.Files {
		path := filepath.Join(home, file.Name)
		cmd.Env, err = append(cmd.Env, name+"="+path), errors.Join(err, os.WriteFile(path, []byte(file.Content), 0o600))
	}
	return cmd, errors.Join(err, os.Mkdir(cmd.Dir, 0o700))
}

// SessionUpdate is the only call that the agent makes of its client when it uses no tool.
func (a *directAgent) SessionUpdate(_ context.Context, notification sdk.SessionNotification) error {
	if notification.Update.AgentMessageChunk != nil {
		select {
		case a.spoke <- time.Now():
		default:
		}
	}
	return nil
}

// ask runs a whole turn, and returns the time until its first text.
func (a *directAgent) ask(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	request := sdk.PromptRequest{SessionId: a.session, Prompt: []sdk.ContentBlock{sdk.TextBlock("Go on.")}}
	began := time.Now()
	if _, err := a.conn.Prompt(ctx, request); err != nil {
		return 0, err
	}
	select {
	case at := <-a.spoke:
		return at.Sub(began), nil
	case <-ctx.Done():
		return 0, errors.New("the agent ended its turn without any text")
	}
}
