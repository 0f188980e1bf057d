package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func (c envCommands) pruneCommand() *cobra.Command {
	var unused duration
	var yes bool
	command := &cobra.Command{
		Use:     "prune --unused DURATION",
		Short:   "List the stopped environments that nobody has used for a time, ask, and destroy them",
		Example: "  agentmesh env prune --unused 30d",
		Args:    noArguments,
	}
	command.Flags().Var(&unused, "unused", "how long an environment must have gone without use, such as 30d")
	command.Flags().BoolVarP(&yes, "yes", "y", false, "destroy them without asking")
	_ = command.MarkFlagRequired("unused") // It fails only for a flag that does not exist.
	command.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
		if c.ui.json && !yes {
			return errors.New("with --json it cannot ask; give --yes, or see first: agentmesh env ls --status stopped --json")
		}
		c.ui.progress.show("looking for unused environments")
		found, err := unusedSince(ctx, mesh, time.Now().Add(-time.Duration(unused)))
		if err != nil {
			return err
		}
		if len(found) == 0 {
			c.ui.note("no stopped environment has gone unused for %s", &unused)
			return nil
		}
		c.ui.note("%s", environmentTable(found))
		if !yes {
			if err := c.ui.confirm(fmt.Sprintf("Destroy these (%d), with their files and snapshots?", len(found))); err != nil {
				return err
			}
		}
		for _, env := range found {
			if err = errors.Join(err, c.destroyIfStillUnused(ctx, mesh, env)); ctx.Err() != nil {
				break
			}
		}
		return err
	})
	return command
}

func unusedSince(ctx context.Context, mesh *client.Client, since time.Time) (found []contract.Environment, _ error) {
	for env, err := range mesh.Environments(ctx, contract.ListEnvironmentsRequest{Status: contract.EnvironmentStopped}) {
		if err != nil {
			return nil, err
		}
		if lastUse(env).Before(since) {
			found = append(found, env)
		}
	}
	return found, nil
}

func lastUse(env contract.Environment) time.Time {
	if env.LastUsedAt.IsZero() {
		return env.CreatedAt
	}
	return env.LastUsedAt
}

// destroyIfStillUnused reads the environment again, because the user may have taken hours to answer.
func (c envCommands) destroyIfStillUnused(ctx context.Context, mesh *client.Client, listed contract.Environment) error {
	env, err := mesh.Environment(ctx, listed.ID)
	switch {
	case contract.CodeOf(err) == contract.NotFound || env.Status.Gone():
		return nil
	case err != nil:
		return err
	case env.Status != contract.EnvironmentStopped || !env.LastUsedAt.Equal(listed.LastUsedAt):
		c.ui.note("%s is kept, because it has been used since it was listed", env.ID)
		return nil
	default:
		return c.destroy(ctx, mesh, env.ID)
	}
}

// confirm asks a question, and returns nil only if standard input answers yes.
func (ui *stdio) confirm(question string) error {
	const longestAnswer = 1 << 10
	ui.progress.stop()
	fmt.Fprint(ui.stderr, question+" [y/N] ")
	answer, err := bufio.NewReader(io.LimitReader(ui.interruptible(ui.stdin), longestAnswer)).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if ui.keyboard() == nil || err != nil {
		fmt.Fprintln(ui.stderr) // Nobody's Enter has ended the line.
	}
	answer = strings.ToLower(strings.TrimSpace(strings.TrimPrefix(answer, "\ufeff")))
	if answer != "y" && answer != "yes" {
		return errors.New("the answer was not yes, so nothing was changed; --yes goes on without asking")
	}
	return nil
}
