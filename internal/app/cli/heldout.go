package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// heldOutCommands is the group heldout.
type heldOutCommands struct{ *connector }

func (c heldOutCommands) group() *cobra.Command {
	put := &cobra.Command{
		Use:   "put NAME [FILE]",
		Short: "Store a held-out set, read as JSON or JSON Lines from a file or standard input",
		Example: "  agentmesh heldout put final test.jsonl\n" +
			"  agentmesh env create --profile tuned --held-out final --baseline stock",
		Args: cobra.RangeArgs(1, 2),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			scenarios, _, err := c.readScenarios(optionalPath(args, 1))
			if err != nil {
				return err
			}
			c.ui.mayTakeEffect("heldout ls")
			set, err := mesh.PutHeldOut(ctx, args[0], scenarios)
			if err != nil {
				return err
			}
			return c.ui.print(set, fmt.Sprintf("%s stored with %d scenarios: %s\n", cell(set.Name), set.Count, set.Digest))
		}),
	}
	get := &cobra.Command{
		Use:   "get NAME",
		Short: "Print the digests of a set's scenarios",
		Args:  cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			set, err := mesh.HeldOut(ctx, args[0])
			if err != nil {
				return err
			}
			return c.ui.print(set, lines(set.ScenarioDigests))
		}),
	}
	list := c.listing("List the held-out sets", func(ctx context.Context, mesh *client.Client) error {
		sets, err := mesh.HeldOutSets(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"NAME", "SCENARIOS", "UPDATED", "DIGEST"}}
		for _, set := range sets {
			rows = append(rows, []string{cell(set.Name), strconv.Itoa(set.Count), timestamp(set.UpdatedAt), set.Digest})
		}
		return c.ui.print(contract.ListHeldOutReply{Sets: sets}, table(rows...))
	})
	digest := &cobra.Command{
		Use:   "digest [FILE]",
		Short: "Print each scenario's digest, for a receipt's contentDigest",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			_, digests, err := c.readScenarios(optionalPath(args, 0))
			if err != nil {
				return err
			}
			return c.ui.print(map[string][]string{"digests": digests}, lines(digests))
		},
	}
	remove := c.removal("NAME", "Delete a held-out set", (*client.Client).DeleteHeldOut)
	return group("heldout", "Register the scenarios that an evaluated model must not have seen", put, get, list, remove, digest)
}

func (c profileCommands) checkCommand() *cobra.Command {
	var set, baseline string
	command := &cobra.Command{
		Use:   "check PROFILE",
		Short: "Say whether a profile was trained on a held-out set",
		Long: "Say whether a profile was trained on a held-out set. " +
			"A profile is a stored one's name, a .json file, or - for standard input.",
		Example: "  agentmesh profile check tuned.json --held-out final --baseline stock",
		Args:    cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if err := contract.CheckID("--held-out", set); err != nil {
				return err
			}
			profile, err := readProfileArgument(c.ui, args[0])
			if err != nil {
				return err
			}
			base, err := readProfileArgument(c.ui, baseline)
			if err != nil {
				return err
			}
			request := contract.CheckProfileRequest{Profile: profile, HeldOutSet: set, BaselineProfile: base}
			reply, err := mesh.CheckProfile(ctx, request)
			if err != nil {
				return err
			}
			if reply.Verdict == contract.VerdictClean {
				return c.ui.print(reply, "clean\n")
			}
			text := fmt.Sprintf("%s (%s): %s\n", reply.Verdict, reply.Arm, printable(reply.Message))
			return c.ui.printAndExit(reply, text, exitFailure)
		}),
	}
	command.Flags().StringVar(&set, "held-out", "", "name of the held-out set")
	command.Flags().StringVar(&baseline, "baseline", "", "the profile that it is compared with")
	return command
}

// readProfileArgument returns a profile's document or name as JSON, or nil for "".
func readProfileArgument(ui *stdio, argument string) (json.RawMessage, error) {
	switch {
	case argument == "":
		return nil, nil
	case argument == "-" || strings.HasSuffix(strings.ToLower(argument), ".json"):
		return ui.readJSON(argument)
	default:
		return jsonx.MustMarshal(argument), nil
	}
}

// readEvaluation returns the evaluation that a create's flags ask for, or nil.
func readEvaluation(ui *stdio, flags *pflag.FlagSet, set, baseline string) (*contract.EvaluationRequest, error) {
	if !flags.Changed("held-out") && !flags.Changed("baseline") {
		return nil, nil
	}
	if err := contract.CheckID("--held-out", set); err != nil { // An unset shell variable must not switch the check off.
		return nil, err
	}
	request := &contract.EvaluationRequest{HeldOutSet: set}
	document, err := readProfileArgument(ui, baseline)
	if document != nil && err == nil {
		request.BaselineProfile, _, err = contract.ValidateProfileRequest{Profile: document}.DecodeProfile()
	}
	return request, err
}
