package acp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model/redact"
)

// headerLines is how many lines the launch script prints before the agent's.
const headerLines = 2

// receiveHeader takes one of the launch script's two lines. After the second it begins the handshake.
func (c *conversation) receiveHeader(ctx context.Context, line []byte) error {
	c.headers++
	if c.headers == 1 {
		c.cwd = string(line)
		return nil
	}
	if len(line) > 0 && (json.Unmarshal(line, &c.memory) != nil || c.memory.Version != memoryVersion) {
		c.forgetSession("what the sandbox kept of it is damaged")
	}
	return c.agent.call(ctx, sdk.AgentMethodInitialize, sdk.InitializeRequest{
		ProtocolVersion:    sdk.ProtocolVersionNumber,
		ClientCapabilities: clientCapabilities(),
	})
}

func (c *conversation) forgetSession(why string) {
	c.memory = memory{}
	c.log.warn(contract.WarningSessionReset, "the agent begins without the session's earlier turns: %s", why)
}

// receiveReply takes the step that follows the awaited reply.
func (c *conversation) receiveReply(ctx context.Context, reply message) error {
	failed := reply.Error != nil
	continuing := c.agent.awaited == sdk.AgentMethodSessionResume || c.agent.awaited == sdk.AgentMethodSessionLoad
	switch {
	case c.agent.awaited == probeMethod:
		c.fit = true
		c.unready.Reset(handshakeTimeout)
		c.log.add(c.held...)
		return c.sessionOpen(ctx)
	case failed && continuing && reply.Error.Code != sdk.NewAuthRequired(nil).Code:
		c.forgetSession("it could not continue them: " + c.describe(reply.Error))
		return c.openSession(ctx)
	case failed:
		c.fail("the agent answered %s with: %s", c.agent.awaited, c.describe(reply.Error))
		return nil //nolint:nilerr // The agent's error is the turn's result, not a fault to retry.
	case c.agent.awaited == sdk.AgentMethodInitialize:
		return c.initialized(ctx, reply.Result)
	case c.agent.awaited == sdk.AgentMethodAuthenticate:
		return c.openSession(ctx)
	case c.agent.awaited == sdk.AgentMethodSessionNew:
		return c.sessionMade(ctx, reply.Result)
	case continuing:
		return c.sessionOpen(ctx)
	case c.agent.awaited == sdk.AgentMethodSessionSetMode:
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
	c.capabilities = response.AgentCapabilities
	if name := unsupportedServer(c.plan.servers, c.capabilities.McpCapabilities); name != "" {
		c.fail("the agent cannot honour the profile's mcp.%s: it lacks that transport", name)
		return nil
	}
	if launch := c.plan.launch; launch.AuthMethod != "" {
		return c.agent.call(ctx, sdk.AgentMethodAuthenticate, sdk.AuthenticateRequest{
			MethodId: sdk.AuthMethodId(launch.AuthMethod), Meta: metaOf(launch.AuthMeta),
		})
	}
	return c.openSession(ctx)
}

// openSession continues the remembered session, or makes a new one. It prefers resuming to loading, which replays the history.
func (c *conversation) openSession(ctx context.Context) error {
	id, meta, servers := sdk.SessionId(c.memory.Session), metaOf(c.plan.launch.SessionMeta), c.plan.servers
	switch {
	case id == "":
	case c.capabilities.SessionCapabilities.Resume != nil:
		request := sdk.ResumeSessionRequest{SessionId: id, Cwd: c.cwd, McpServers: servers, Meta: meta}
		return c.agent.call(ctx, sdk.AgentMethodSessionResume, request)
	case c.capabilities.LoadSession:
		request := sdk.LoadSessionRequest{SessionId: id, Cwd: c.cwd, McpServers: servers, Meta: meta}
		return c.agent.call(ctx, sdk.AgentMethodSessionLoad, request)
	default:
		c.forgetSession("it can neither resume nor load a session")
	}
	return c.agent.call(ctx, sdk.AgentMethodSessionNew, sdk.NewSessionRequest{Cwd: c.cwd, McpServers: servers, Meta: meta})
}

func (c *conversation) sessionMade(ctx context.Context, result json.RawMessage) error {
	var response struct {
		SessionID string `json:"sessionId"`
	}
	if !decodes(result, &response) || !usableSessionID(response.SessionID) {
		c.fail("the agent made a session with no usable id")
		return nil
	}
	c.memory.Session, c.unsaved = response.SessionID, true
	return c.sessionOpen(ctx)
}

// sessionOpen takes the last steps before the prompt.
func (c *conversation) sessionOpen(ctx context.Context) error {
	if !c.fit {
		return c.probe(ctx)
	}
	// Save the id at once, so that the session outlives an agent that dies in its first turn.
	if c.unsaved && !c.log.replaying() {
		reply, err := c.backend.exec(ctx, c.turn, c.rememberScript())
		if err != nil {
			return err
		}
		if reply.ExitCode != 0 {
			zerolog.Ctx(ctx).Warn().Msg("the sandbox could not keep the agent's session")
		}
	}
	return c.setMode(ctx)
}

func usableSessionID(id string) bool {
	const maxBytes = 1 << 10
	return id != "" && len(id) <= maxBytes && !strings.Contains(id, "\x00")
}

func (c *conversation) setMode(ctx context.Context) error {
	mode := c.plan.launch.Mode
	if c.found.Turns > 0 {
		mode = cmp.Or(mode, c.backend.Agent.FirstMode)
	}
	if mode == "" {
		return c.prompt(ctx)
	}
	request := sdk.SetSessionModeRequest{SessionId: sdk.SessionId(c.memory.Session), ModeId: sdk.SessionModeId(mode)}
	return c.agent.call(ctx, sdk.AgentMethodSessionSetMode, request)
}

func (c *conversation) prompt(ctx context.Context) error {
	if c.stopping {
		// This worker must not send the prompt. An earlier one may have, so cancel as if it had been sent.
		c.agent.awaited = sdk.AgentMethodSessionPrompt
		return c.interrupt(ctx)
	}
	if c.log.replaying() {
		return c.agent.call(ctx, sdk.AgentMethodSessionPrompt, nil)
	}
	blocks, err := c.promptBlocks(ctx)
	if refusal, ok := errors.AsType[*contract.Error](err); ok && refusal.Code != contract.Unavailable {
		c.fail("%s", refusal.Message)
		return nil
	}
	if err != nil {
		return err
	}
	request := sdk.PromptRequest{SessionId: sdk.SessionId(c.memory.Session), Prompt: blocks}
	return c.agent.call(ctx, sdk.AgentMethodSessionPrompt, request)
}
