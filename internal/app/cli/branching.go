package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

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
	if err := refuseEmpty(flags, "key"); err != nil {
		return nil, err
	}
	return addMetadata(nil, f.metadata)
}

// branchCommands are the groups checkpoint and fork.
type branchCommands struct{ *connector }

func (c branchCommands) checkpointGroup() *cobra.Command {
	return group("checkpoint", "Capture environments, to fork them or use them as templates",
		c.createCheckpointCommand(),
		c.lookupCommand((*client.Client).LookupCheckpoint),
		c.listing("List the checkpoints, oldest first", c.listCheckpoints),
		c.deleteCheckpointCommand())
}

func (c branchCommands) createCheckpointCommand() *cobra.Command {
	var f keyFlags
	var request contract.CheckpointRequest
	var runID string
	create := &cobra.Command{
		Use:     "create ENV",
		Short:   "Capture an environment's workspace and its agent's memory, and print the checkpoint's id",
		Example: "  agentmesh checkpoint create fix --key before-refactor",
		Args:    cobra.ExactArgs(1),
	}
	flags := create.Flags()
	f.define(flags)
	flags.StringVar(&request.Name, "name", "", "a name to list it by")
	flags.StringVar(&request.SnapshotID, "snapshot", "", "capture this snapshot, instead of the files as they are now")
	flags.StringVar(&runID, "run", "", "capture the snapshot at the end of this turn")
	create.MarkFlagsMutuallyExclusive("snapshot", "run")
	create.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) (err error) {
		if err := refuseEmpty(flags, "snapshot", "run"); err != nil {
			return err
		}
		if request.Metadata, err = f.parse(flags); err != nil {
			return err
		}
		request.EnvironmentID, request.IdempotencyKey = env.ID, f.key
		if err := chooseSource(ctx, mesh, &request, runID); err != nil {
			return err
		}
		c.ui.progress.show("taking the checkpoint")
		return c.createBranch("checkpoint", f.key, func(key string) (contract.BranchReply, error) {
			request.IdempotencyKey = key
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

// chooseSource completes a request with the snapshot of a turn, if runID names one. If the key already has a checkpoint
// whose source is a turn of the environment, the request names that source instead, so that repeating it is no conflict.
func chooseSource(ctx context.Context, mesh *client.Client, request *contract.CheckpointRequest, runID string) (err error) {
	if request.IdempotencyKey != "" && request.SnapshotID == "" {
		earlier, err := mesh.LookupCheckpoint(ctx, contract.LookupRequest{IdempotencyKey: request.IdempotencyKey})
		if err != nil {
			return err
		}
		if ref := earlier.Checkpoint; ref != nil && ref.Source.EnvironmentID == request.EnvironmentID &&
			(runID == "" || runID == ref.Source.RunID) {
			request.Source, request.EnvironmentID = ref.Source, ""
			return nil
		}
	}
	if runID != "" {
		request.SnapshotID, err = snapshotAfter(ctx, mesh, request.EnvironmentID, runID)
	}
	return err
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
	var life lifeFlags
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
	life.define(flags)
	create.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
		request := contract.ForkRequest{
			Name: name, Placement: contract.Placement{MachineID: machine},
			TTL: life.ttl.millis(), Idle: life.idle.millis(), Snapshots: life.snapshots(),
		}
		if request.Metadata, err = f.parse(flags); err != nil {
			return err
		}
		if request.Budget, err = life.budget(); err != nil {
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
		c.ui.note("%s: of %s", reply.Status, reply.Checkpoint.SourceEnvironmentID())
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
