package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// keyFlags are what the creates of a checkpoint, a fork and an exact environment have in common.
type keyFlags struct {
	key      string
	metadata []string
}

func (f *keyFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.key, "key", "", "idempotency key: the same key and request always give the same result")
	flags.StringArrayVar(&f.metadata, "metadata", nil, "metadata member as NAME=VALUE; repeatable")
}

// parse checks the flags, and returns the metadata.
func (f *keyFlags) parse(flags *pflag.FlagSet) (json.RawMessage, error) {
	if flags.Changed("key") && f.key == "" {
		return nil, contract.CheckID("--key", f.key) // An unset shell variable must not switch idempotency off.
	}
	return addMetadata(nil, f.metadata)
}

// branchCommands are the groups checkpoint and fork.
type branchCommands struct{ *connector }

func (c branchCommands) checkpointGroup() *cobra.Command {
	return group("checkpoint", "Capture environments, to fork them later",
		c.createCheckpointCommand(),
		c.lookupCommand((*client.Client).LookupCheckpoint),
		c.listing("List the checkpoints, oldest first", c.listCheckpoints),
		c.deleteCheckpointCommand())
}

func (c branchCommands) createCheckpointCommand() *cobra.Command {
	var f keyFlags
	var name, runID string
	create := &cobra.Command{
		Use:     "create ENV",
		Short:   "Capture an environment's workspace and its agent's memory, and print the checkpoint's id",
		Example: "  agentmesh checkpoint create fix --key before-refactor",
		Args:    cobra.ExactArgs(1),
	}
	f.define(create.Flags())
	create.Flags().StringVar(&name, "name", "", "a name to list it by")
	create.Flags().StringVar(&runID, "run", "", "the ended turn to name as its source, instead of the last")
	create.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
		metadata, err := f.parse(create.Flags())
		if err != nil {
			return err
		}
		source, err := findSource(ctx, mesh, env.ID, runID, f.key)
		if err != nil {
			return err
		}
		c.ui.progress.show("taking the checkpoint")
		return c.createBranch("checkpoint", f.key, func(key string) (contract.BranchReply, error) {
			request := contract.CheckpointRequest{Source: source, Name: name, Metadata: metadata, IdempotencyKey: key}
			return mesh.Checkpoint(ctx, request)
		})
	})
	return create
}

func (c branchCommands) deleteCheckpointCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm CHECKPOINT",
		Aliases: []string{"delete"},
		Short:   "Delete a checkpoint that has no live fork",
		Args:    cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			checkpoint, err := findCheckpoint(ctx, mesh, args[0])
			if err != nil {
				return err
			}
			c.ui.mayTakeEffect("checkpoint ls")
			request := contract.CleanupRequest{TargetID: checkpoint.CheckpointID, Provider: checkpoint.Provider}
			return c.printCleanup(mesh.DeleteCheckpoint(ctx, request))
		}),
	}
}

// findSource returns the turn that a checkpoint follows: the one with runID, or else the last. If the key already has a
// checkpoint, it returns that one's source, so that repeating the command after later turns is not a conflict.
func findSource(ctx context.Context, mesh *client.Client, environmentID, runID, key string) (source contract.ControlRef, _ error) {
	if runID == "" && key != "" {
		earlier, err := mesh.LookupCheckpoint(ctx, contract.LookupRequest{IdempotencyKey: key})
		if err != nil {
			return source, err
		}
		if earlier.Checkpoint != nil && earlier.Checkpoint.SourceEnvironmentID() == environmentID {
			return earlier.Checkpoint.Source, nil
		}
	}
	for turn, err := range mesh.Turns(ctx, contract.ListTurnsRequest{EnvironmentID: environmentID}) {
		if err != nil {
			return source, err
		}
		if runID == "" || runID == turn.ControlRef.RunID {
			source = turn.ControlRef
		}
	}
	if source.RunID == "" {
		const message = "a checkpoint follows a turn, and %s has no such turn; " +
			"see agentmesh turns, or run one: agentmesh run %[1]s true"
		return source, fmt.Errorf(message, environmentID)
	}
	return source, nil
}

// findCheckpoint takes an id, or the key that created the checkpoint.
func findCheckpoint(ctx context.Context, mesh *client.Client, idOrKey string) (contract.Checkpoint, error) {
	stored, err := mesh.StoredCheckpoint(ctx, idOrKey)
	if contract.CodeOf(err) != contract.NotFound {
		return stored.Checkpoint, err
	}
	reply, err := mesh.LookupCheckpoint(ctx, contract.LookupRequest{IdempotencyKey: idOrKey})
	if err != nil {
		return contract.Checkpoint{}, err
	}
	if reply.Checkpoint == nil {
		const message = "no checkpoint that is ready has the id or key %q; see: agentmesh checkpoint ls"
		return contract.Checkpoint{}, contract.Errorf(contract.NotFound, message, idOrKey)
	}
	return *reply.Checkpoint, nil
}

func (c branchCommands) listCheckpoints(ctx context.Context, mesh *client.Client) error {
	var list contract.ListCheckpointsReply
	rows := [][]string{{"ID", "STATUS", "SOURCE", "SIZE", "EXPIRES", "NAME"}}
	for stored, err := range mesh.Checkpoints(ctx, contract.ListCheckpointsRequest{}) {
		if err != nil {
			return err
		}
		bytes := "-"
		if stored.Bytes > 0 {
			bytes = size(stored.Bytes)
		}
		list.Checkpoints = append(list.Checkpoints, stored)
		rows = append(rows, []string{
			stored.Checkpoint.CheckpointID, string(stored.Status), stored.Checkpoint.SourceEnvironmentID(), bytes,
			timestamp(stored.ExpiresAt), cell(stored.Name),
		})
	}
	return c.ui.print(list, table(rows...))
}

func (c branchCommands) forkGroup() *cobra.Command {
	return group("fork", "Create environments from checkpoints",
		c.createForkCommand(), c.lookupCommand((*client.Client).LookupFork), c.verifyCommand(), c.destroyForkCommand())
}

func (c branchCommands) createForkCommand() *cobra.Command {
	var f keyFlags
	var name, machine, confidential string
	var ttl time.Duration
	create := &cobra.Command{
		Use:     "create CHECKPOINT",
		Short:   "Create an environment from a checkpoint's id or key, and print its id",
		Example: "  agentmesh fork create before-refactor --key try-1",
		Args:    cobra.ExactArgs(1),
	}
	flags := create.Flags()
	f.define(flags)
	flags.StringVar(&name, "name", "", "a name to list it by")
	flags.StringVar(&machine, "machine", "", `the host to run on, from "agentmesh providers --json"`)
	flags.StringVar(&confidential, "confidential", "", "file with a request for confidential execution, as JSON")
	flags.DurationVar(&ttl, "ttl", 0, "lifetime, instead of the mesh's default")
	create.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
		request := contract.ForkRequest{Name: name, TTL: contract.ToMillis(ttl), Placement: contract.Placement{MachineID: machine}}
		if request.Metadata, err = f.parse(flags); err != nil {
			return err
		}
		if flags.Changed("confidential") {
			document, err := c.ui.readJSON(confidential)
			if err != nil {
				return err
			}
			request.Confidential = new(contract.ConfidentialRequest)
			if err := contract.Decode(document, request.Confidential); err != nil {
				return err
			}
		}
		if request.Checkpoint, err = findCheckpoint(ctx, mesh, args[0]); err != nil {
			return err
		}
		c.ui.progress.show("forking")
		return c.createBranch("fork", f.key, func(key string) (contract.BranchReply, error) {
			request.IdempotencyKey = key
			return mesh.Fork(ctx, request)
		})
	})
	return create
}

func (c branchCommands) destroyForkCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rm ENV", Aliases: []string{"destroy"}, Short: "Destroy a fork", Args: cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			c.ui.mayTakeEffect("env get " + env.ID)
			return c.printCleanup(mesh.DestroyFork(ctx, contract.CleanupRequest{TargetID: env.ID, Provider: env.Provider}))
		}),
	}
}

func (c branchCommands) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify ENV",
		Short: "Say whether a fork's attestation proves it to be confidential",
		Args:  cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			reply, err := mesh.VerifyAttestation(ctx, contract.VerifyRequest{EnvironmentID: env.ID})
			if err != nil {
				return err
			}
			if !reply.Verified {
				return c.ui.printFailure(reply, "not verified: "+reply.Reason)
			}
			return c.ui.print(reply, "verified\n")
		}),
	}
}

// branchLookup is Client.LookupCheckpoint or Client.LookupFork.
type branchLookup func(*client.Client, context.Context, contract.LookupRequest) (contract.BranchReply, error)

func (c branchCommands) lookupCommand(lookup branchLookup) *cobra.Command {
	return &cobra.Command{
		Use: "lookup KEY", Short: "Print the id that a key stands for", Args: cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			return c.printBranch(lookup(mesh, ctx, contract.LookupRequest{IdempotencyKey: args[0]}))
		}),
	}
}

// createBranch creates a checkpoint or a fork. If the user gave no key it makes one up, by which they can find the
// result after Ctrl-C.
func (c branchCommands) createBranch(kind, givenKey string, create func(key string) (contract.BranchReply, error)) error {
	key := cmp.Or(givenKey, rand.Text())
	c.ui.ifInterrupted("If the mesh has the request, the %s is still being made.\n  Find it: agentmesh %[1]s lookup %s",
		kind, shellword.Quote(key))
	reply, err := create(key)
	if givenKey == "" && reply.Status == contract.BranchReplayed {
		reply.Status = contract.BranchCreated // Whichever attempt got through, it was this command's.
	}
	return c.printBranch(reply, err)
}

func (c branchCommands) printBranch(reply contract.BranchReply, err error) error {
	switch {
	case err != nil:
		return err
	case reply.Checkpoint != nil:
		c.ui.note("%s: after %s", reply.Status, reply.Checkpoint.Source.RunID)
		return c.ui.print(reply, reply.Checkpoint.CheckpointID+"\n")
	case reply.Environment != nil:
		c.ui.note("%s: from %s", reply.Status, reply.Environment.SourceCheckpointID)
		return c.ui.print(reply, reply.Environment.EnvironmentID+"\n")
	case reply.Error != nil:
		reply.Message = reply.Error.Message
	}
	why := cmp.Or(reply.Message, "the key stands for nothing")
	return c.ui.printFailure(reply, fmt.Sprintf("%s (key %s): %s", reply.Status, cell(reply.IdempotencyKey), why))
}

func (c branchCommands) printCleanup(reply contract.CleanupReply, err error) error {
	if err != nil {
		return err
	}
	if !reply.Status.Confirmed() {
		why := append([]string{fmt.Sprintf("%s: %s", reply.Status, reply.Message)}, reply.BlockingTargetIDs...)
		return c.ui.printFailure(reply, strings.Join(why, "\n"))
	}
	return c.ui.print(reply, fmt.Sprintf("%s %s\n", reply.TargetID, reply.Status))
}
