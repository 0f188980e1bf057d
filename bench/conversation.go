package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/providers/local"
)

const (
	followUpOurs, followUpDirect = "Follow-up to first token: agentmesh", "Follow-up to first token: opencode over ACP"
	followUps                    = 11
	scriptedAnswer               = "Done."
)

// benchConversation times real opencode with a model that answers at once. The mesh and the bare agent take turns,
// so that both have the same history and the same machine.
func benchConversation(l *lab) error {
	agents, err := filepath.Abs(cmp.Or(os.Getenv("AGENTMESH_AGENTS_DIR"), "../.tools/agents"))
	if err != nil {
		return err
	}
	remedy := "run: agentmesh agent install --agents-dir " + agents + " opencode"
	if err := require(filepath.Join(agents, "bin", "opencode"), remedy); err != nil {
		l.judge("Time that the mesh adds to a follow-up", math.NaN(), atMost, 50, " ms")
		return err
	}
	model := modeltest.Start(labTB{l: l}, modeltest.Step{Repeat: true, Text: []string{scriptedAnswer}})
	m, err := l.startLocalMesh(syncAlways, "--agents-dir", agents, "--egress-allow-private", strings.TrimPrefix(model.URL, "http://"))
	if err != nil {
		return err
	}
	chat := &meshChat{localMesh: m, modelURL: strings.Replace(model.URL, "127.0.0.1", local.HostLoopback, 1) + "/v1"}
	startDirect := func() (*directAgent, error) { return l.startDirectAgent(filepath.Join(agents, "bin"), model.URL+"/v1") }
	if err := measureFollowUps(l, chat, startDirect); err != nil {
		return err
	}
	return measureFirstTurns(l, chat, startDirect)
}

func measureFollowUps(l *lab, chat *meshChat, startDirect func() (*directAgent, error)) error {
	direct, err := startDirect()
	if err != nil {
		return err
	}
	defer direct.stop()
	if err := chat.create(); err != nil {
		return err
	}
	defer chat.destroy()
	ours, theirs := measurement{Name: followUpOurs, Unit: "ms"}, measurement{Name: followUpDirect, Unit: "ms"}
	ending := measurement{Name: "Follow-up to its result, with a snapshot: agentmesh", Unit: "ms"}
	for round := range 1 + rounds {
		var firsts, results, directs []float64
		for range followUps {
			first, result, err := chat.ask()
			if err != nil {
				return err
			}
			bare, err := direct.ask(l.ctx)
			if err != nil {
				return err
			}
			firsts, results, directs = append(firsts, millis(first)), append(results, millis(result)), append(directs, millis(bare))
		}
		if round > 0 {
			ours.Rounds, theirs.Rounds = append(ours.Rounds, quantile(firsts, 0.5)), append(theirs.Rounds, quantile(directs, 0.5))
			ending.Rounds = append(ending.Rounds, quantile(results, 0.5))
		}
	}
	l.add(ours)
	l.add(theirs)
	l.add(ending)
	l.judge("Time that the mesh adds to a follow-up", l.median(followUpOurs)-l.median(followUpDirect), atMost, 50, " ms")
	resident, err := chat.agentMemory()
	l.note("Memory of a warm opencode", "MB", resident/1e6)
	return err
}

func measureFirstTurns(l *lab, chat *meshChat, startDirect func() (*directAgent, error)) error {
	// Each round makes an environment, does something to it, and then times one turn.
	inNewEnvironment := func(name string, prepare func() error) error {
		return l.measure(name, "ms", func() (float64, int, error) {
			if err := chat.create(); err != nil {
				return 0, 0, err
			}
			defer chat.destroy()
			if err := prepare(); err != nil {
				return 0, 0, err
			}
			first, _, err := chat.ask()
			return millis(first), 0, err
		})
	}
	whileTyping := func() error { return l.sleep(5 * time.Second) }
	if err := inNewEnvironment("First turn to first token, sent at once: agentmesh", func() error { return nil }); err != nil {
		return err
	}
	if err := inNewEnvironment("First turn to first token, sent after 5 s: agentmesh", whileTyping); err != nil {
		return err
	}
	if err := inNewEnvironment("First turn after a stop, to first token: agentmesh", chat.askAndStop); err != nil {
		return err
	}
	return l.measure("Start to first token: opencode over ACP", "ms", func() (float64, int, error) {
		began := time.Now()
		direct, err := startDirect()
		if err != nil {
			return 0, 0, err
		}
		defer direct.stop()
		ready := time.Since(began)
		first, err := direct.ask(l.ctx)
		return millis(ready + first), 0, err
	})
}

// meshChat is one session of opencode, in the environment that was last created.
type meshChat struct {
	*localMesh
	modelURL, id string
}

func (c *meshChat) create() error {
	if _, err := c.PutSecret(c.ctx, "MODEL_KEY", "the key of the benchmarks"); err != nil {
		return err
	}
	reply, err := c.Create(c.ctx, contract.CreateRequest{Provider: local.Name, Input: contract.CreateInput{
		IdempotencyKey: rand.Text(), Backend: "opencode",
		ProviderOptions: fmt.Appendf(nil, `{"backend":{"model":{"model":"m","baseUrl":%q,"apiKeyEnv":"MODEL_KEY"}}}`, c.modelURL),
	}})
	c.id = reply.Environment.ID
	return err
}

func (c *meshChat) destroy() { _, _ = c.Destroy(c.ctx, c.id) } // A sandbox that stays ends at its deadline.

// ask returns the times from sending a turn until its first text, and until its result.
func (c *meshChat) ask() (first, whole time.Duration, _ error) {
	began := time.Now()
	for event, err := range c.Stream(c.ctx, c.id, contract.TurnInput{Prompt: "Go on.", SessionID: "s"}) {
		if err != nil {
			return 0, 0, err
		}
		if first == 0 && event.Text() != "" {
			first = time.Since(began)
		}
		if result, ended := event.Result(); ended && (result.Text != scriptedAnswer || result.SnapshotID == "") {
			return 0, 0, fmt.Errorf("a turn ended without the answer or without a snapshot: %+v", result)
		}
	}
	return first, time.Since(began), nil
}

func (c *meshChat) askAndStop() error {
	if _, _, err := c.ask(); err != nil {
		return err
	}
	_, err := c.Stop(c.ctx, c.id)
	return err
}

// agentMemory returns the resident bytes of the sandbox's opencode.
func (c *meshChat) agentMemory() (float64, error) {
	const script = `cat /proc/[0-9]*/status | awk '$1 == "Name:" { mine = $2 ~ /opencode/ } mine && $1 == "VmRSS:" { print $2 }'`
	reply, err := c.Exec(c.ctx, contract.ExecRequest{EnvironmentID: c.id, Command: script})
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(reply.Stdout), 64)
	return kibibytes * 1024, err
}

// labTB lets the scripted model, which is made for tests, serve a lab. A request that it cannot answer fails the turn.
type labTB struct {
	testing.TB
	l *lab
}

func (t labTB) Cleanup(cleanUp func())   { t.l.onClose(cleanUp) }
func (t labTB) Context() context.Context { return t.l.ctx }
func (labTB) Logf(string, ...any)        {}
func (labTB) Errorf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}
