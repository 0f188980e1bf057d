package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func (c envCommands) settingsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "settings ENV",
		Short: "Show what an environment was created with, without the values of its variables and secrets",
		Args:  cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			settings, err := mesh.Settings(ctx, env.ID)
			if err != nil {
				return err
			}
			return c.ui.print(settings, settingsTable(settings))
		}),
	}
}

func settingsTable(s contract.EnvironmentSettings) string {
	var rows [][]string
	add := func(name, value string, given bool) {
		if given {
			rows = append(rows, []string{name, escaped(value)})
		}
	}
	add("repository", s.RepoURL, s.RepoURL != "")
	add("git ref", s.GitRef, s.GitRef != "")
	add("profile", s.Profile, s.Profile != "")
	add("model", s.Model, s.Model != "")
	add("variables", strings.Join(s.Variables, " "), len(s.Variables) > 0)
	add("secrets", strings.Join(s.Secrets, " "), len(s.Secrets) > 0)
	if s.Egress != nil {
		add("egress", string(s.Egress.Mode), true)
		add("allowed domains", strings.Join(s.Egress.AllowDomains, " "), len(s.Egress.AllowDomains) > 0)
	}
	add("cpu", fmt.Sprint(s.Resources.CPU), s.Resources.CPU > 0)
	add("memory", fmt.Sprint(s.Resources.MemoryMB, " MB"), s.Resources.MemoryMB > 0)
	add("disk", fmt.Sprint(s.Resources.DiskMB, " MB"), s.Resources.DiskMB > 0)
	add("gpu", s.Resources.GPU, s.Resources.GPU != "")
	add("snapshots", strconv.FormatBool(s.Snapshots), true)
	return table(rows...)
}
