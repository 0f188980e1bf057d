package acp

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
)

// A turn that inherits a process sends it a probe before the prompt. The probe's reply divides the output: nothing before it is
// this turn's, and no worker sends the prompt until it has read that reply. So if the output ends without it, the prompt was
// never sent, and the turn can safely start another process.

const (
	// probeMethod is an extension that no agent has. Its error is as good a reply as any.
	probeMethod = "_agentmesh/probe"
	// probeTimeout is how long an agent that should be idle may take to reply. A successor waits as long as for a handshake,
	// because the agent may be at work on the prompt.
	probeTimeout = 5 * time.Second
)

// errUnfit says that an inherited process cannot take the prompt, and has not been sent it.
var errUnfit = errors.New("the warm agent is gone")

// probe asks an inherited process for the reply that must come before the prompt.
func (c *conversation) probe(ctx context.Context) error {
	switch {
	case c.turn.FirstWorker:
		c.unready.Reset(probeTimeout)
	case c.log.at.Items > 0:
		c.unready.Stop() // The log shows that the agent has replied, however slowly its output now comes.
	}
	c.agent.awaited = probeMethod
	if c.process.Run == "" {
		return nil // A spare's reply would say nothing about the time when a turn takes it.
	}
	return c.agent.request(ctx, probeMethod, struct{}{})
}

// holdBack handles the events of an item that precedes the probe's reply. They are not stored, since the process may yet turn out
// to be unfit. Those of a spare's handshake follow with that reply, and those that an earlier turn has caused are dropped.
func (c *conversation) holdBack() {
	const maxHeld = 16
	if c.found.Turns == 0 && len(c.held) < maxHeld {
		c.held = append(c.held, c.log.events...)
	}
}

// killSilent ends an inherited process that does not reply. The first worker knows that it has not sent the prompt.
// A successor must read on, to see whether the reply came after all.
func (c *conversation) killSilent(ctx context.Context) error {
	listed, err := c.turn.Warm.Claim(ctx, func(listed *model.Agents) error { return listed.Evict(c.process) })
	if err != nil || !listed.IsEnding(c.process) {
		return err
	}
	if err := c.backend.kill(ctx, c.turn, c.process.Name); err != nil || !c.turn.FirstWorker {
		return err
	}
	return errUnfit
}
