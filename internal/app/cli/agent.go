package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/agents/install"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/app/builtin"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers/local"
)

// presetState is a preset as agent install and agent ls print it.
type presetState struct {
	Name    string        `json:"name"`
	Package string        `json:"package"`
	Version string        `json:"version"`
	State   install.State `json:"state"`
}

func stateOf(dir string, agent preset.Agent) presetState {
	return presetState{agent.Name, agent.Package.Name, agent.Package.Version, install.StateOf(dir, agent)}
}

// machineCommands are the commands that work on this machine and need no mesh: dev, agent and doctor.
type machineCommands struct {
	ui      *stdio
	dataDir *string
}

func (c machineCommands) agentGroup() *cobra.Command {
	return group("agent", "Install coding agents for this machine's sandboxes", c.agentInstallCommand(), c.agentListCommand())
}

func (c machineCommands) agentInstallCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "install NAME...",
		Short: "Install the pinned version of " + strings.Join(presetNames(), ", "),
		Long: `Install agents with npm, on the worker's machine. No package's scripts are run.
Sandboxes that are already running see the agents at once.

NAME is one of ` + strings.Join(presetNames(), ", ") + ".",
		Example:   "  agentmesh agent install opencode",
		Args:      cobra.MatchAll(cobra.MinimumNArgs(1), onlyPresets),
		ValidArgs: presetNames(),
	}
	sandboxes := c.sandboxFlags(command, "agents-dir")
	command.RunE = func(command *cobra.Command, names []string) error {
		dir := local.AgentsDir(*sandboxes)
		for _, name := range names {
			agent := preset.Named(name)
			c.ui.progress.show(fmt.Sprintf("installing %s %s", name, agent.Package.Version))
			c.ui.ifInterrupted("The installation of %s has stopped; repeat the command to finish it.", name)
			changed, err := install.Install(command.Context(), dir, agent)
			if err != nil {
				return err
			}
			outcome := "is already installed"
			if changed {
				outcome = "is installed"
			}
			text := fmt.Sprintf("%s %s %s in %s\n", name, agent.Package.Version, outcome, dir)
			if err := c.ui.print(stateOf(dir, agent), text); err != nil {
				return err
			}
			if changed && agent.Package.Node > 0 {
				check := commandLine("doctor", *sandboxes) + " " + name
				c.ui.note("It needs Node %d or later inside sandboxes; check with: %s", agent.Package.Node, check)
			}
		}
		return nil
	}
	return command
}

func (c machineCommands) agentListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the presets, and which are installed",
		Args:    noArguments,
	}
	sandboxes := c.sandboxFlags(command, "agents-dir")
	command.RunE = func(*cobra.Command, []string) error {
		var reply struct {
			Agents []presetState `json:"agents"`
		}
		rows := [][]string{{"NAME", "PACKAGE", "VERSION", "STATE"}}
		for _, agent := range preset.All() {
			state := stateOf(local.AgentsDir(*sandboxes), agent)
			reply.Agents = append(reply.Agents, state)
			rows = append(rows, []string{state.Name, state.Package, state.Version, string(state.State)})
		}
		return c.ui.print(reply, table(rows...))
	}
	return command
}

// sandboxFlags gives a command some of a worker's flags. They take the
// worker's variables too, so that one setting serves both.
func (c machineCommands) sandboxFlags(command *cobra.Command, names ...string) *local.Config {
	workerFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	sandboxes := builtin.LocalFlags(workerFlags)
	chosen := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, name := range names {
		chosen.AddFlag(workerFlags.Lookup(name))
	}
	command.Flags().AddFlagSet(chosen)
	command.PreRunE = func(*cobra.Command, []string) error {
		sandboxes.Dir = *c.dataDir
		return program.ApplyVariables(chosen)
	}
	return sandboxes
}

// commandLine returns an agentmesh command line that works on the same agents directory as this one.
func commandLine(command string, sandboxes local.Config) string {
	if dir := local.AgentsDir(sandboxes); dir != local.AgentsDir(local.Config{Dir: program.DefaultDataDir()}) {
		command += " --agents-dir " + shellword.Quote(dir)
	}
	return "agentmesh " + command
}

func presetNames() (names []string) {
	for _, agent := range preset.All() {
		names = append(names, agent.Name)
	}
	return names
}

func onlyPresets(_ *cobra.Command, names []string) error {
	for _, name := range names {
		if !slices.Contains(presetNames(), name) {
			return fmt.Errorf("there is no preset %q; there are %s", name, strings.Join(presetNames(), ", "))
		}
	}
	return nil
}
