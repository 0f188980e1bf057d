package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/providers/local"
)

// benchConsole has console.ts time the console in Chromium. That script names each measurement and its goal.
func benchConsole(l *lab) error {
	for program, remedy := range map[string]string{"chromium": "apt-get install chromium", "node": "install Node 22"} {
		if err := require(program, remedy); err != nil {
			return err
		}
	}
	// Under the agent's name, this program is the agent.
	self, err := os.ReadFile("/proc/self/exe")
	agents := filepath.Join(l.dir, "agents")
	err = errors.Join(err, os.MkdirAll(agents+"/bin", 0o755), os.WriteFile(filepath.Join(agents, "bin", agenttest.Name), self, 0o755))
	if err != nil {
		return err
	}
	m, err := l.startLocalMesh(syncAlways, "--agents-dir", agents, "--agent", "scripted="+agenttest.Name+" resume")
	if err != nil {
		return err
	}
	_, url, err := m.startBridge()
	if err != nil {
		return err
	}
	script := l.command("node", "console.ts", url, token, local.Name, fmt.Sprint(rounds))
	script.Stderr = os.Stderr
	output, err := script.Output()
	if err != nil {
		return fmt.Errorf("console.ts: %w; it needs: npm ci && npm run build", err)
	}
	var results []struct {
		Name   string
		Rounds []float64
		GoalMs float64
	}
	if err := json.Unmarshal(output, &results); err != nil {
		return err
	}
	for _, result := range results {
		l.add(measurement{Name: result.Name, Unit: "ms", Rounds: result.Rounds})
		if result.GoalMs > 0 {
			l.judge(result.Name, l.median(result.Name), atMost, result.GoalMs, " ms")
		}
	}
	return nil
}
