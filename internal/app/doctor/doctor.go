// Package doctor finds out whether this machine can run agents, by trying them in a sandbox.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/install"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Status is the outcome of a check.
type Status string

// The statuses. Absent is for something optional; only Failed means that something required does not work.
const (
	OK     Status = "ok"
	Absent Status = "absent"
	Failed Status = "failed"
)

// Check is one finding. It has a Fix unless it is OK.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitzero"`
}

// Config says what to examine.
type Config struct {
	// Sandboxes is the worker's configuration. Its Dir is left untouched.
	Sandboxes local.Config
	// Required names presets that must work even if they are not installed.
	Required []string
	// Install is the command that installs a preset whose name follows it.
	Install string
	// Checking is told the name of each slow check as it begins.
	Checking func(name string)
}

// Examine returns an error only if it could not carry out the checks.
func Examine(ctx context.Context, config Config) (checks []Check, err error) {
	agentsDir := local.AgentsDir(config.Sandboxes)
	config.Checking("sandbox")
	box, unconfined, err := startTrial(ctx, config.Sandboxes)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, box.remove(ctx)) }()

	node, nodeMajor := checkNode(ctx, box)
	checks = []Check{
		checkSandbox(unconfined, local.CheckHostConfinement()),
		checkProgram(ctx, box, "git", "sandboxes cannot clone repositories", "install git with the system's package manager"),
		checkProgram(ctx, box, "rg", "agents search slowly, or download it",
			"install ripgrep with the system's package manager; opencode also brings it"),
		node,
		checkNPM(),
	}
	if unconfined == nil {
		checks = slices.Insert(checks, 1, checkLimits(config.Sandboxes.Dir, box.dir))
	}
	for _, agent := range preset.All() {
		check := Check{Name: agent.Name, Status: Failed, Fix: config.Install + " " + agent.Name}
		switch state := install.StateOf(agentsDir, agent); {
		case state == install.Absent:
			check.Detail = "not installed"
			if !slices.Contains(config.Required, agent.Name) {
				check.Status = Absent
			}
		case state == install.Outdated:
			check.Detail = "not the pinned version, " + agent.Package.Version
		case nodeMajor < agent.Package.Node:
			check.Detail = fmt.Sprintf("needs Node %d or later in the sandbox", agent.Package.Node)
			check.Fix = nodeFix(ctx, agent.Package.Node)
		default:
			config.Checking(agent.Name)
			if err := box.checkStarts(ctx, agent); err != nil {
				check.Detail = "does not start: " + err.Error()
				check.Fix = fmt.Sprintf("delete %s@*, then run: %s", filepath.Join(agentsDir, "packages", agent.Name), check.Fix)
			} else {
				check = Check{Name: agent.Name, Status: OK, Detail: agent.Package.Version + " starts"}
			}
		}
		checks = append(checks, check)
	}
	return checks, ctx.Err()
}

// checkSandbox is given the reasons, or nil, why namespaces and Landlock cannot confine a sandbox.
func checkSandbox(noNamespaces, noLandlock error) Check {
	if noNamespaces == nil {
		return Check{Name: "sandbox", Status: OK, Detail: "Linux namespaces confine it"}
	}
	consequence := "dev uses the provider host, where Landlock confines files, but not the network or processes"
	if noLandlock != nil {
		consequence = fmt.Sprintf("%v; nothing can confine it, so dev refuses a create unless it names the provider host",
			noLandlock)
	}
	return Check{Name: "sandbox", Status: Failed, Detail: fmt.Sprintf("%v; %s", noNamespaces, consequence), Fix: local.Remedy}
}

// checkLimits goes by the data directory's latest worker if it has had one, since a
// cgroup is delegated to a worker's unit and not to the shell that runs the doctor.
func checkLimits(dataDir, trialDir string) Check {
	whose := "the latest worker"
	enforcement, known := local.EnforcementIn(dataDir)
	if !known {
		whose = "a worker that is started like this command"
		enforcement, _ = local.EnforcementIn(trialDir)
	}
	if enforcement.By == contract.ByCgroup {
		return Check{Name: "limits", Status: OK, Detail: "enforced by cgroup v2, for " + whose}
	}
	return Check{Name: "limits", Status: OK, Detail: fmt.Sprintf("enforced by sampling, for %s: %s", whose, enforcement.NoCgroup)}
}

func checkProgram(ctx context.Context, box *trial, name, consequence, fix string) Check {
	if version := box.version(ctx, name); version != "" {
		return Check{Name: name, Status: OK, Detail: version}
	}
	return Check{Name: name, Status: Absent, Detail: "not in the sandbox, so " + consequence, Fix: fix}
}

// checkNode never reports Failed. If Node is missing or too old, the check of each installed preset that needs it fails
// instead.
func checkNode(ctx context.Context, box *trial) (_ Check, major int) {
	version := box.version(ctx, "node")
	major = majorOf(version)
	var unserved []string
	needed := 0
	for _, agent := range preset.All() {
		if agent.Package.Node > major {
			unserved, needed = append(unserved, agent.Name), max(needed, agent.Package.Node)
		}
	}
	if needed == 0 {
		return Check{Name: "node", Status: OK, Detail: version}, major
	}
	detail := "not in the sandbox, and needed for "
	if version != "" {
		detail = version + " in the sandbox is too old for "
	}
	return Check{Name: "node", Status: Absent, Detail: detail + strings.Join(unserved, ", "), Fix: nodeFix(ctx, needed)}, major
}

// nodeFix says how to get a Node that is recent enough. It suggests sharing the one on the user's PATH, if that would
// do.
func nodeFix(ctx context.Context, needed int) string {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "node", "-p", `process.version + " " + process.execPath`).Output()
	version, path, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	if majorOf(version) >= needed {
		return fmt.Sprintf("sandboxes do not see your Node %s; give dev, the worker and doctor --share %s",
			version, filepath.Dir(filepath.Dir(path)))
	}
	return fmt.Sprintf("install Node %d under /usr, or anywhere else and give dev, the worker and doctor --share with its directory",
		needed)
}

// majorOf returns 22 for v22.1.0, and 0 for what is no version.
func majorOf(version string) int {
	digits, _, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	major, _ := strconv.Atoi(digits)
	return major
}

func checkNPM() Check {
	path, err := exec.LookPath("npm")
	if err != nil {
		return Check{
			Name: "npm", Status: Absent, Detail: "not on PATH, so no agent can be installed",
			Fix: "install Node.js, which includes it",
		}
	}
	return Check{Name: "npm", Status: OK, Detail: path}
}
