package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// defaultSession lets an agent remember earlier turns, without the user naming a session.
const defaultSession = "default"

// runFlags are the flags of the command run.
type runFlags struct {
	turnID, session, model, backend string
	timeout, interactionTimeout     time.Duration
	kinds, attachments              []string
	interrupt, yes, detach          bool
	limits                          budgetFlags
}

func (f *runFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.turnID, "turn-id", "", "run at most once under this id; a repeat prints the first run's output")
	flags.StringVar(&f.session, "session", "",
		`session: its turns run one at a time, and an agent remembers them (default "default" for an agent)`)
	flags.StringVar(&f.model, "model", "", "the agent's model for this turn, as PROVIDER/ID")
	flags.StringVar(&f.backend, "backend", "", "backend for this turn, instead of the environment's")
	flags.DurationVar(&f.timeout, "timeout", 0, "when to kill the turn")
	f.limits.define(flags, "max", "in this turn")
	flags.BoolVar(&f.interrupt, "interrupt", false, "cancel the session's open turns, and run next")
	flags.StringArrayVar(&f.attachments, "attach", nil, "file to give the agent with the prompt; repeatable")
	flags.StringSliceVar(&f.kinds, "interactions", nil,
		"what the agent may ask, of permission, question and plan (default: all if a person at a terminal answers, else permission)")
	flags.DurationVar(&f.interactionTimeout, "interaction-timeout", 0, "how long each request waits for its answer (default: the worker's)")
	flags.BoolVarP(&f.yes, "yes", "y", false, "allow every tool, and approve every plan")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the run id and return at once")
}

func (c turnCommands) runCommand() *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use:   "run ENV [--] PROMPT...",
		Short: "Start a turn, print its output, and exit with its status",
		Long: `Start a turn, print its output, and exit with its status: the command's own,
124 after a timeout, or 130 if it was cancelled.

An agent's requests are answered from standard input, and declined once that has ended.
By default it may ask for permission. It may also ask questions and offer plans if standard
input is a terminal, and none of --yes, --detach, --json and --turn-id is given.
--interactions chooses the kinds instead.

Ctrl-C leaves the turn running. With --json the first line is the admission and each further
line an event, and requests wait for "agentmesh respond".`,
		Example: "  agentmesh run demo 'make test'\n" +
			"  agentmesh run demo --turn-id deploy-7 -- ./deploy.sh --prod\n" +
			"  agentmesh run fix 'Make the tests pass'\n" +
			"  agentmesh run fix --interrupt --attach error.png 'Look at this first'\n" +
			"  agentmesh run fix --detach --interactions permission,question,plan --interaction-timeout 8h 'Plan the upgrade'",
		Args: cobra.MinimumNArgs(2),
	}
	f.define(command.Flags())
	command.MarkFlagsMutuallyExclusive("yes", "detach")
	command.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
		if err := refuseEmpty(command.Flags(), "turn-id"); err != nil {
			return err
		}
		budget, err := f.limits.budget()
		if err != nil {
			return err
		}
		turn, err := c.turnFor(ctx, mesh, env, f, args)
		if err != nil {
			return err
		}
		c.ui.mayTakeEffect("turns " + env.ID)
		started, err := mesh.Start(ctx, contract.StartTurnRequest{
			EnvironmentID: env.ID, Turn: turn, Interrupt: f.interrupt, InteractionTimeout: contract.ToMillis(f.interactionTimeout),
			Budget: budget,
		})
		if err != nil {
			return err
		}
		c.ui.ifInterrupted("") // The transcript says how to resume.
		runID := started.ControlRef.RunID
		if f.detach {
			return c.ui.print(started, runID+"\n")
		}
		c.ui.note("%s: %s", started.Creation, runID)
		if err := c.ui.print(started, ""); err != nil {
			return err
		}
		c.ui.progress.show(waitingFor(ctx, mesh, env.Provider, runID))
		return c.printTurn(ctx, &approver{ui: c.ui, mesh: mesh, runID: runID, allowAll: f.yes, prompts: !c.ui.json}, "")
	})
	return command
}

// turnFor returns the turn that the flags and the words of a prompt describe. It uploads the turn's attachments.
func (c turnCommands) turnFor(
	ctx context.Context, mesh *client.Client, env contract.Environment, f runFlags, words []string,
) (contract.TurnInput, error) {
	turn := contract.TurnInput{TurnID: f.turnID, SessionID: f.session, Model: f.model, Timeout: contract.ToMillis(f.timeout)}
	if f.backend != "" {
		turn.ProviderOptions.Backend = &contract.BackendOptions{Type: f.backend}
	}
	backend, kinds := cmp.Or(f.backend, env.Backend), f.kinds
	if backend == providers.ShellBackend {
		if len(f.attachments) > 0 {
			return turn, contract.Errorf(contract.Unsupported, "--attach needs an agent; give a command its files with: agentmesh cp")
		}
		turn.Prompt, turn.Interactions = script(words), enabling(kinds)
		return turn, nil
	}
	var err error
	if kinds == nil {
		// The kinds are part of a turn's identity, so under a turn id they must not depend on where the command runs.
		attended := c.ui.keyboard() != nil && !f.yes && !f.detach && !c.ui.json && f.turnID == ""
		if kinds, err = defaultKinds(ctx, mesh, env.Provider, attended); err != nil {
			return turn, err
		}
	}
	turn.Prompt, turn.SessionID, turn.Interactions = strings.Join(words, " "), cmp.Or(f.session, defaultSession), enabling(kinds)
	if len(f.attachments) == 0 {
		return turn, nil
	}
	turn.Prompt, turn.Parts = "", []contract.Part{{Type: "text", Text: turn.Prompt}}
	for _, path := range f.attachments {
		part, err := c.attach(ctx, mesh, env.ID, path)
		if err != nil {
			return turn, err
		}
		turn.Parts = append(turn.Parts, part)
	}
	return turn, nil
}

func (c turnCommands) attach(ctx context.Context, mesh *client.Client, environmentID, path string) (contract.Part, error) {
	file, err := os.Open(path)
	if err != nil {
		return contract.Part{}, err
	}
	defer file.Close()
	part, err := mesh.AttachFile(ctx, environmentID, filepath.Base(path), "", c.ui.interruptible(file)) // The mesh finds out the type.
	if code := contract.CodeOf(err); code == contract.TooLarge {
		return part, contract.Errorf(code, "%s: %s", escaped(path), contract.Public(err).Message)
	}
	return part, err
}

// defaultKinds returns the kinds of request that a provider has and that somebody is likely to answer. A script expects
// only requests for permission: a plan that it left unanswered would end the turn with the work undone.
func defaultKinds(ctx context.Context, mesh *client.Client, provider string, attended bool) ([]string, error) {
	kinds := []string{contract.InteractionPermission}
	if attended {
		kinds = append(kinds, contract.InteractionQuestion, contract.InteractionPlan)
	}
	list, err := mesh.Providers(ctx)
	for _, p := range list {
		if offered := p.Capabilities.Interactions; p.Name == provider && offered != nil {
			return slices.DeleteFunc(kinds, func(kind string) bool { return !slices.Contains(offered.Kinds, kind) }), nil
		}
	}
	return nil, err
}

// enabling returns a turn's interactions, which are absent if there are no kinds.
func enabling(kinds []string) map[string]bool {
	if len(kinds) == 0 {
		return nil
	}
	enabled := map[string]bool{}
	for _, kind := range kinds {
		enabled[kind] = true
	}
	return enabled
}
