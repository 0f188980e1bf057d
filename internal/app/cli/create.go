package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

type createFlags struct {
	key, name, provider, backend, input string
	image, template, heldOut, baseline  string
	env, metadata, secrets              []string
	life                                lifeFlags
	resources                           contract.Resources
	noWait                              bool
	agent                               agentFlags
}

// createCommands are the commands that take a create's input: env create, and digest.
type createCommands struct{ *connector }

func (c createCommands) createCommand() *cobra.Command {
	var f createFlags
	command := &cobra.Command{
		Use:   "create",
		Short: "Create an environment and print its id",
		Example: "  agentmesh env create --key job-42 --env CI=1 --ttl 30m\n" +
			"  agentmesh env create --key fix --backend opencode --model anthropic/MODEL --repo https://example.com/app.git",
		Args: noArguments,
	}
	flags := command.Flags()
	flags.StringVar(&f.key, "key", "", "idempotency key: the same key and input always give the same environment")
	flags.StringVar(&f.name, "name", "", "a name to list it by")
	flags.StringVar(&f.provider, "provider", "", "provider, instead of the mesh's default")
	flags.StringVar(&f.backend, "backend", "", "agent backend, instead of the provider's default")
	flags.StringVar(&f.image, "image", "", `the sandbox's image; on local, a digest from "agentmesh image import"`)
	flags.StringVar(&f.input, "input", "", "file with the create input as JSON, or - for standard input; other flags add to it")
	flags.StringArrayVar(&f.env, "env", nil, "environment variable as NAME=VALUE; repeatable")
	flags.StringArrayVar(&f.secrets, "secret", nil, "stored secret to set as an environment variable; repeatable")
	flags.StringArrayVar(&f.metadata, "metadata", nil, "metadata member as NAME=VALUE; repeatable")
	flags.StringVar(&f.template, "template", "", "checkpoint, by id or key, whose workspace and installed tools it starts with")
	flags.Float64Var(&f.resources.CPU, "cpu", 0, "cores that it may use")
	flags.Int64Var(&f.resources.MemoryMB, "memory", 0, "memory that it may use, in MB")
	flags.Int64Var(&f.resources.DiskMB, "disk", 0, "disk space that its files may take, in MB")
	flags.BoolVar(&f.noWait, "no-wait", false, "return at admission, before it is running")
	flags.StringVar(&f.heldOut, "held-out", "",
		"held-out set that no profile or model in this environment may have been trained on")
	flags.StringVar(&f.baseline, "baseline", "", "the evaluation's other profile, by name or as a .json file; it is checked too")
	f.life.define(flags)
	f.agent.define(flags)

	command.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
		if err := refuseEmpty(flags, "key", "template"); err != nil {
			return err
		}
		input, err := f.createInput(c.ui)
		if err != nil {
			return err
		}
		if f.template != "" {
			checkpoint, err := findCheckpoint(ctx, mesh, f.template)
			if err != nil {
				return err
			}
			input.Workspace.Checkpoint = &checkpoint
		}
		evaluation, err := readEvaluation(c.ui, flags, f.heldOut, f.baseline)
		if err != nil {
			return err
		}
		budget, err := f.life.budget()
		if err != nil {
			return err
		}
		c.ui.progress.show("creating the environment")
		c.ui.mayTakeEffect("env ls")
		reply, err := mesh.Create(ctx, contract.CreateRequest{
			Input:      input,
			Provider:   f.provider,
			TTL:        f.life.ttl.millis(),
			Idle:       f.life.idle.millis(),
			Snapshots:  f.life.snapshots(),
			Budget:     budget,
			Wait:       new(false),
			Evaluation: evaluation,
		})
		if err == nil && !f.noWait {
			reply.Environment, err = c.awaitRunning(ctx, mesh, reply.Environment)
		}
		if err != nil {
			return err
		}
		return printCreated(c.ui, reply)
	})
	return command
}

// awaitRunning waits for an environment that a create has admitted, or is waking.
func (c createCommands) awaitRunning(ctx context.Context, mesh *client.Client, env contract.Environment) (contract.Environment, error) {
	switch {
	case env.Status.Starting():
		c.ui.ifInterrupted("The environment is still being created.\n"+
			"  Check: agentmesh env get %s\n  Stop:  agentmesh env rm %[1]s", env.ID)
		c.ui.progress.show(waitingFor(ctx, mesh, env.Provider, env.ID))
	case env.Status.Asleep():
		c.ui.progress.show("waking " + env.ID)
	default:
		return env, nil
	}
	return mesh.AwaitRunning(ctx, env.ID)
}

func printCreated(ui *stdio, reply contract.CreateReply) error {
	env := reply.Environment
	var life string
	if !env.ExpiresAt.IsZero() {
		life = " until " + timestamp(env.ExpiresAt)
	} else if env.Idle > 0 {
		life = "; it stops after " + describeMillis(env.Idle) + " without use, and keeps its files"
	}
	ui.note("%s: %s on %s%s", reply.Creation, env.Status, env.Provider, life)
	return ui.print(reply, env.ID+"\n")
}

// createInput reads the file that --input names, if any, and applies the other flags to it.
func (f createFlags) createInput(ui *stdio) (input contract.CreateInput, err error) {
	for _, name := range f.secrets {
		if err := checkSecretName("--secret", name); err != nil {
			return input, err
		}
	}
	if f.input != "" {
		document, err := ui.readInput(f.input, contract.MaxMessageBytes)
		if err != nil {
			return input, err
		}
		if err := contract.Decode(document, &input); err != nil {
			return input, err
		}
	}
	input.IdempotencyKey = cmp.Or(f.key, input.IdempotencyKey)
	input.Name = cmp.Or(f.name, input.Name)
	input.Backend = cmp.Or(f.backend, input.Backend)
	if input.Env, err = addPairs(input.Env, "env", f.env); err != nil {
		return input, err
	}
	input.Secrets.Names = append(input.Secrets.Names, f.secrets...)
	if input.Secrets.Names != nil && input.Secrets.Values != nil {
		return input, errors.New("--secret cannot add to an input whose secrets are values; give all by name or all by value")
	}
	f.agent.apply(&input)
	input.Workspace.Image = cmp.Or(f.image, input.Workspace.Image)
	input.Resources.CPU = cmp.Or(f.resources.CPU, input.Resources.CPU)
	input.Resources.MemoryMB = cmp.Or(f.resources.MemoryMB, input.Resources.MemoryMB)
	input.Resources.DiskMB = cmp.Or(f.resources.DiskMB, input.Resources.DiskMB)
	input.Metadata, err = addMetadata(input.Metadata, f.metadata)
	return input, err
}

// waitingFor returns the progress line for an environment or a turn that has yet to start. It says so if the provider
// has no worker.
func waitingFor(ctx context.Context, mesh *client.Client, provider, id string) string {
	list, _ := mesh.Providers(ctx)
	for _, p := range list {
		if p.Name == provider && p.Workers == 0 {
			return fmt.Sprintf("waiting for a worker: none serves provider %s, so %s is queued", provider, id)
		}
	}
	return "waiting for " + id + " to start"
}

func (c createCommands) digestCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "digest [FILE]",
		Short:   "Print the digest of a create input, read from a file or standard input",
		Example: `  echo '{"profile":"worker"}' | agentmesh digest`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			input, err := c.ui.readInput(optionalPath(args, 0), contract.MaxMessageBytes)
			if err != nil {
				return err
			}
			digest, err := contract.CreateDigest(input)
			if err != nil {
				return err
			}
			return c.ui.print(map[string]string{"digest": digest}, digest+"\n")
		},
	}
}
