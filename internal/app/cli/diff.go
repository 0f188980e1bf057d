package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/program"
)

func (c snapshotCommands) diffCommand() *cobra.Command {
	var request contract.DiffRequest
	command := &cobra.Command{
		Use:   "diff ENV",
		Short: "Show what the last turn changed in the workspace, as a patch",
		Long: `Show what the last turn changed in the workspace, less .git and what .gitignore names.

The output is a patch that git apply takes. The files that it lacks are named on standard error.
If any text was left out for its size, the exit status is 1.`,
		Example: "  agentmesh diff fix\n  agentmesh diff fix --from SNAPSHOT | git apply",
		Args:    cobra.ExactArgs(1),
	}
	flags := command.Flags()
	flags.StringVar(&request.RunID, "run", "", "the turn to show, instead of the last")
	flags.StringVar(&request.From, "from", "", `show the changes since this snapshot, from "agentmesh snapshot ls"`)
	flags.StringVar(&request.To, "to", "", "the snapshot to compare --from with, instead of the files as they are now")
	command.MarkFlagsMutuallyExclusive("run", "from")
	command.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
		if err := refuseEmpty(flags, "run", "from", "to"); err != nil {
			return err
		}
		if request.To != "" && request.From == "" {
			return errors.New("--to needs --from")
		}
		request.EnvironmentID = env.ID
		if request.RunID == "" && request.From == "" {
			turns, err := turnsOf(ctx, mesh, env.ID)
			if err != nil {
				return err
			}
			if len(turns) == 0 {
				return fmt.Errorf("%s has had no turn; give --from with one of: agentmesh snapshot ls %[1]s", env.ID)
			}
			request.RunID = turns[len(turns)-1].ControlRef.RunID
		}
		c.ui.progress.show("comparing the files")
		reply, err := mesh.Diff(ctx, request)
		if err != nil {
			return err
		}
		return c.ui.printDiff(reply)
	})
	return command
}

// printDiff keeps all but the patches off standard output, where git apply could misread it.
func (ui *stdio) printDiff(reply contract.DiffReply) error {
	var patches strings.Builder
	for _, file := range reply.Files {
		patches.WriteString(file.Patch)
	}
	text := patches.String()
	if program.IsTerminal(ui.stdout) {
		text = patchForTerminal(text, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
	}
	if err := ui.print(reply, text); err != nil {
		return err
	}
	for _, file := range reply.Files {
		if file.Binary {
			ui.note("%s, and binary, so not shown: %s", file.Change, escaped(file.Path))
		} else if file.Patch == "" {
			ui.note("%s, but left out: %s", file.Change, escaped(file.Path))
		}
	}
	if reply.Truncated {
		ui.note("agentmesh: the diff is too large to be whole; copy the files with: agentmesh cp")
		return exitStatus(exitFailure)
	}
	if len(reply.Files) == 0 {
		ui.note("no file has changed")
	}
	return nil
}

// patchForTerminal makes a patch's control characters harmless, since an agent wrote them, and may colour its lines.
func patchForTerminal(patch string, coloured bool) string {
	const bold, red, green, cyan, reset = "\x1b[1m", "\x1b[31m", "\x1b[32m", "\x1b[36m", "\x1b[m"
	patch = printable(strings.ReplaceAll(patch, "\r", "^M"))
	if !coloured {
		return patch
	}
	var text strings.Builder
	inHeader := false
	for line := range strings.Lines(patch) {
		inHeader = strings.HasPrefix(line, "diff --git ") || (inHeader && line[0] != '@')
		var colour string
		switch {
		case inHeader:
			colour = bold
		case line[0] == '@':
			colour = cyan
		case line[0] == '-':
			colour = red
		case line[0] == '+':
			colour = green
		default:
			text.WriteString(line)
			continue
		}
		text.WriteString(colour + strings.TrimSuffix(line, "\n") + reset + "\n")
	}
	return text.String()
}
