package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/conformance"
)

func conformanceCommand(c *connector) *cobra.Command {
	var target conformance.Target
	var create createFlags
	command := &cobra.Command{
		Use:   "conformance --provider NAME",
		Short: "Check a provider of a running mesh against the contract",
		Long: `Check a provider of a running mesh against the contract. This creates about fifteen
sandboxes in the provider's account, at most four at a time, and removes them again.

The checks are: ` + strings.Join(conformance.Names(), ", ") + ".",
		Args: noArguments,
	}
	flags := command.Flags()
	flags.StringVar(&target.Provider, "provider", "", "provider to check (required)")
	flags.StringVar(&create.input, "input", "", "file with JSON that every create starts from")
	flags.StringVar(&create.backend, "backend", "", "backend, instead of the provider's default")
	flags.StringVar(&target.Turn.Model, "model", "", "model of every turn, for an agent")
	flags.StringVar(&target.Repository, "repo", "", "a git repository that sandboxes can clone")
	flags.StringVar(&target.Reach, "reach", "",
		"a command that succeeds only if it reaches a public host, to check that egress is enforced")
	flags.StringVar(&target.Image, "image", "",
		"an imported image with sh and ls, for exact processes (default: one made of this machine's programs)")
	flags.StringVar(&target.Asking.Prompt, "asking", "", "a prompt that makes the agent ask for permission, to check interactions")
	flags.StringVar(&target.Asking.Question, "asking-question", "", "with --asking, a prompt that makes the agent ask a question")
	flags.StringVar(&target.Asking.Plan, "asking-plan", "", "with --asking, a prompt that makes the agent offer a plan")
	flags.StringVar(&target.Asking.Backend, "asking-backend", "", "the agent for --asking, instead of --backend")
	flags.StringSliceVar(&target.Only, "only", nil, "checks to run, comma-separated")
	flags.DurationVar(&target.Timeout, "timeout", 5*time.Minute, "limit on each check")

	command.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) (err error) {
		if target.Provider == "" {
			return errors.New("--provider is required; see: agentmesh providers")
		}
		if target.Input, err = create.createInput(c.ui); err != nil {
			return err
		}
		target.Mesh = mesh
		target.Connect = func() (conformance.Mesh, func(), error) {
			another, err := c.connect(ctx)
			return another, func() { another.Close() }, err
		}
		c.ui.progress.show("checking")
		stopWatching := context.AfterFunc(ctx, func() {
			c.ui.note("\nagentmesh: interrupted. Removing the sandboxes of the checks.")
		})
		defer stopWatching()
		report, err := conformance.Check(ctx, target, func(outcome conformance.Outcome) {
			line := fmt.Sprintf("%-8s%-28s%s", outcome.Verdict, outcome.Check, printable(outcome.Reason))
			_ = c.ui.print(outcome, strings.TrimSpace(line)+"\n") // If this fails, so does printing the summary, which is reported.
			if c.ui.progress.onTerminal() {
				c.ui.progress.show("checking")
			}
		})
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("%d passed, %d failed, %d skipped\n",
			report.Count(conformance.Passed), report.Count(conformance.Failed), report.Count(conformance.Skipped))
		for _, left := range report.LeftBehind {
			summary += "left behind: " + printable(left) + "\n"
		}
		if err := c.ui.print(report, summary); err != nil {
			return err
		}
		if ctx.Err() != nil || report.Count(conformance.Failed)+len(report.LeftBehind) == 0 {
			return ctx.Err()
		}
		return exitStatus(exitFailure)
	})
	return command
}
