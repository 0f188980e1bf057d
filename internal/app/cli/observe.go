package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func (c envCommands) observeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "observe ENV",
		Short: "Say what is known of an environment, and what is not",
		Args:  cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			o, err := mesh.Observe(ctx, env.ID)
			if err != nil {
				return err
			}
			return c.ui.print(o, table(
				observed("status", o.Lifecycle, func(l contract.Lifecycle) string { return string(l.Status) }),
				observed("placement", o.Placement.Verified, place),
				observed("limits", o.Resources.Effective, amounts),
				observed("use", o.ResourceUse.Current, amounts),
				observed("peak", o.ResourceUse.Peak, amounts),
				observed("model", o.ModelUsage, func(u contract.Usage) string {
					return fmt.Sprintf("%d tokens in, %d out", u.InputTokens, u.OutputTokens)
				}),
				[]string{"billing", string(o.ComputeBilling.State)}))
		}),
	}
}

func (c envCommands) placementCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "placement ENV",
		Short: "Say where an environment runs",
		Args:  cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			placement, err := mesh.Placement(ctx, env.ID)
			if err != nil {
				return err
			}
			return c.ui.print(placement, place(placement)+"\n")
		}),
	}
}

func observed[T any](name string, o contract.Observed[T], describe func(T) string) []string {
	switch {
	case o.State == contract.StateKnown:
		return []string{name, fmt.Sprintf("%s (%s)", describe(*o.Value), o.Provenance.Origin)}
	case o.Reason != "":
		return []string{name, fmt.Sprintf("%s: %s", o.State, printable(o.Reason))}
	}
	return []string{name, string(o.State)}
}

func place(p contract.Placement) string {
	return strings.TrimSpace(string(p.Kind) + " " + cell(p.MachineID+p.SandboxID))
}

func amounts(given contract.Amounts) string {
	var parts []string
	add := func(format string, amount *float64) {
		if amount != nil {
			parts = append(parts, fmt.Sprintf(format, *amount))
		}
	}
	add("%.2f cores", given.CPU)
	add("%.1f MB of memory", given.MemoryMB)
	add("%.1f MB of disk", given.DiskMB)
	return strings.Join(parts, ", ")
}
