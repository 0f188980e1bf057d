package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/internal/app/doctor"
)

func (c machineCommands) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor [NAME...]",
		Short: "Check that this machine can run sandboxes and agents",
		Long: `Check that this machine can run sandboxes and agents, by trying them in a scratch sandbox.
Give it the flags that dev or the worker gets.

It fails if sandboxes cannot be confined, or if a preset that is installed or named does not start.`,
		Args:      onlyPresets,
		ValidArgs: presetNames(),
	}
	sandboxes := c.sandboxFlags(command, "agents-dir", "share", "sandbox-uid")
	command.RunE = func(command *cobra.Command, names []string) error {
		checks, err := doctor.Examine(command.Context(), doctor.Config{
			Sandboxes: *sandboxes, Required: names, Install: commandLine("agent install", *sandboxes),
			Checking: func(name string) { c.ui.progress.show("checking " + name) },
		})
		if err != nil {
			return err
		}
		report := struct {
			OK     bool           `json:"ok"`
			Checks []doctor.Check `json:"checks"`
		}{true, checks}
		var text strings.Builder
		for _, check := range checks {
			report.OK = report.OK && check.Status != doctor.Failed
			fmt.Fprintf(&text, "%-7s %-12s %s\n", check.Status, check.Name, check.Detail)
			if check.Fix != "" {
				fmt.Fprintf(&text, "%20s fix: %s\n", "", check.Fix)
			}
		}
		if !report.OK {
			return c.ui.printAndExit(report, text.String(), exitFailure)
		}
		return c.ui.print(report, text.String())
	}
	return command
}
