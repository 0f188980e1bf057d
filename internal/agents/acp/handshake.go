package acp

import (
	"context"
	"encoding/json"
	"path"
	"strings"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model/redact"
)

func (c *conversation) receiveHeader(ctx context.Context, line []byte) error {
	if c.headers++; c.headers == 1 {
		c.cwd = string(line)
		return nil
	}
	if len(line) > 0 && (json.Unmarshal(line, &c.memory) != nil || c.memory.Version != memoryVersion) {
		c.forgetSession("what the sandbox kept of it is damaged")
	}
	return c.call(ctx, sdk.AgentMethodInitialize, sdk.InitializeRequest{
		ProtocolVersion:    sdk.ProtocolVersionNumber,
		ClientCapabilities: sdk.ClientCapabilities{Session: &sdk.ClientSessionCapabilities{Notices: &sdk.NoticeCapabilities{}}},
	})
}

func (c *conversation) forgetSession(why string) {
	c.memory = memory{}
	c.warn(contract.WarningSessionReset, "the agent begins without the session's earlier turns: %s", why)
}

// receiveReply takes the step that follows the awaited reply.
func (c *conversation) receiveReply(ctx context.Context, reply message) error {
	failed := reply.Error != nil
	continuing := c.awaited == sdk.AgentMethodSessionResume || c.awaited == sdk.AgentMethodSessionLoad
	switch {
	case failed && continuing && reply.Error.Code != sdk.NewAuthRequired(nil).Code:
		c.forgetSession("it could not continue them: " + c.describe(reply.Error))
		return c.openSession(ctx)
	case failed:
		c.fail("the agent answered %s with: %s", c.awaited, c.describe(reply.Error))
		return nil //nolint:nilerr // The agent's error is the turn's result, not a fault to retry.
	case c.awaited == sdk.AgentMethodInitialize:
		return c.initialized(ctx, reply.Result)
	case c.awaited == sdk.AgentMethodAuthenticate:
		return c.openSession(ctx)
	case c.awaited == sdk.AgentMethodSessionNew:
		return c.sessionMade(ctx, reply.Result)
	case continuing:
		return c.setMode(ctx)
	case c.awaited == sdk.AgentMethodSessionSetMode:
		return c.prompt(ctx)
	default:
		c.concludeByReply(reply.Result)
		return nil
	}
}

func (c *conversation) describe(err *sdk.RequestError) string {
	const maxBytes = 1 << 10
	return clip(redact.Secrets(strings.TrimSpace(err.Message+" "+string(err.Data)), c.turn.KnownSecrets...), maxBytes)
}

func (c *conversation) initialized(ctx context.Context, result json.RawMessage) error {
	var response sdk.InitializeResponse
	if !decodes(result, &response) || response.ProtocolVersion != sdk.ProtocolVersionNumber {
		c.fail("the agent does not speak version %d of ACP", sdk.ProtocolVersionNumber)
		return nil
	}
	c.can = response.AgentCapabilities
	if name := unsupportedServer(c.plan.servers, c.can.McpCapabilities); name != "" {
		c.fail("the agent cannot honour the profile's mcp.%s: it lacks that transport", name)
		return nil
	}
	if launch := c.plan.launch; launch.AuthMethod != "" {
		return c.call(ctx, sdk.AgentMethodAuthenticate, sdk.AuthenticateRequest{MethodId: sdk.AuthMethodId(launch.AuthMethod), Meta: metaOf(launch.AuthMeta)})
	}
	return c.openSession(ctx)
}

// openSession prefers to resume, which unlike loading does not replay the history.
func (c *conversation) openSession(ctx context.Context) error {
	id, meta, servers := sdk.SessionId(c.memory.Session), metaOf(c.plan.launch.SessionMeta), c.plan.servers
	switch {
	case id == "":
	case c.can.SessionCapabilities.Resume != nil:
		return c.call(ctx, sdk.AgentMethodSessionResume, sdk.ResumeSessionRequest{SessionId: id, Cwd: c.cwd, McpServers: servers, Meta: meta})
	case c.can.LoadSession:
		return c.call(ctx, sdk.AgentMethodSessionLoad, sdk.LoadSessionRequest{SessionId: id, Cwd: c.cwd, McpServers: servers, Meta: meta})
	default:
		c.forgetSession("it can neither resume nor load a session")
	}
	return c.call(ctx, sdk.AgentMethodSessionNew, sdk.NewSessionRequest{Cwd: c.cwd, McpServers: servers, Meta: meta})
}

func (c *conversation) sessionMade(ctx context.Context, result json.RawMessage) error {
	const maxSessionID = 1 << 10
	var response struct {
		SessionID string `json:"sessionId"`
	}
	if !decodes(result, &response) || response.SessionID == "" || len(response.SessionID) > maxSessionID || strings.Contains(response.SessionID, "\x00") {
		c.fail("the agent made a session with no usable id")
		return nil
	}
	// It is kept at once, so that the session outlives an agent that dies in its first turn.
	if c.memory.Session = response.SessionID; !c.replaying() {
		reply, err := c.exec(ctx, c.turn, c.rememberScript(c.turn, c.memory))
		if err != nil {
			return err
		}
		if reply.ExitCode != 0 {
			zerolog.Ctx(ctx).Warn().Msg("the sandbox could not keep the agent's session")
		}
	}
	return c.setMode(ctx)
}

func (c *conversation) setMode(ctx context.Context) error {
	if mode := c.plan.launch.Mode; mode != "" {
		return c.call(ctx, sdk.AgentMethodSessionSetMode, sdk.SetSessionModeRequest{SessionId: sdk.SessionId(c.memory.Session), ModeId: sdk.SessionModeId(mode)})
	}
	return c.prompt(ctx)
}

func (c *conversation) prompt(ctx context.Context) error {
	workspace := strings.TrimSuffix(c.cwd, path.Join("/", agents.WorkingDir(c.turn.Environment)))
	blocks, err := promptOf(c.turn.Input, workspace, c.can.PromptCapabilities)
	if err != nil {
		c.fail("%s", contract.Public(err).Message)
		return nil
	}
	if c.stopping { // A predecessor may have sent the prompt; this worker must not.
		c.awaited = sdk.AgentMethodSessionPrompt
		return c.interrupt(ctx)
	}
	return c.call(ctx, sdk.AgentMethodSessionPrompt, sdk.PromptRequest{SessionId: sdk.SessionId(c.memory.Session), Prompt: blocks})
}
