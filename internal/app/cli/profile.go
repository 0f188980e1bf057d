package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// profileCommands is the group profile.
type profileCommands struct{ *connector }

func (c profileCommands) group() *cobra.Command {
	put := &cobra.Command{
		Use:     "put NAME [FILE]",
		Short:   "Store a profile, read as JSON from a file or standard input",
		Example: "  agentmesh profile put reviewer reviewer.json\n  agentmesh env create --profile reviewer",
		Args:    cobra.RangeArgs(1, 2),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			document, err := c.ui.readJSON(optionalPath(args, 1))
			if err != nil {
				return err
			}
			c.ui.mayTakeEffect("profile ls")
			stored, err := mesh.PutProfileJSON(ctx, args[0], document)
			if err != nil {
				return err
			}
			return c.ui.print(stored, cell(stored.Name)+" stored: "+stored.Digest+"\n")
		}),
	}
	get := &cobra.Command{
		Use:   "get NAME",
		Short: "Print a stored profile",
		Args:  cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			stored, err := mesh.Profile(ctx, args[0])
			if err != nil {
				return err
			}
			var indented bytes.Buffer
			if err := json.Indent(&indented, stored.Profile, "", "  "); err != nil {
				return err
			}
			return c.ui.print(stored, indented.String()+"\n")
		}),
	}
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the names of profiles",
		Args:    noArguments,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			profiles, err := mesh.Profiles(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "UPDATED", "DIGEST"}}
			for _, profile := range profiles {
				rows = append(rows, []string{cell(profile.Name), timestamp(profile.UpdatedAt), profile.Digest})
			}
			return c.ui.print(contract.ListProfilesReply{Profiles: profiles}, table(rows...))
		}),
	}
	remove := c.removal("NAME", "Delete a profile; environments that have it keep it", (*client.Client).DeleteProfile)
	return group("profile", "Store and check the profiles that configure agents",
		put, get, list, remove, c.validateCommand(), c.checkCommand())
}

func (c profileCommands) validateCommand() *cobra.Command {
	var request contract.ValidateProfileRequest
	command := &cobra.Command{
		Use:   "validate [FILE]",
		Short: "Say what a create with a profile would be refused for",
		Args:  cobra.MaximumNArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			if request.Profile, err = c.ui.readJSON(optionalPath(args, 0)); err != nil {
				return err
			}
			reply, err := mesh.ValidateProfile(ctx, request)
			if err != nil {
				return err
			}
			var text strings.Builder
			for _, issue := range reply.Issues {
				fmt.Fprintf(&text, "%s: %s\n", issue.Level, printable(issue.Message))
			}
			if reply.OK {
				return c.ui.print(reply, text.String()+"ok\n")
			}
			return c.ui.printAndExit(reply, text.String(), exitFailure)
		}),
	}
	command.Flags().StringVar(&request.Provider, "provider", "", "provider, instead of the mesh's default")
	command.Flags().StringVar(&request.Backend, "backend", "", "backend, instead of the profile's harness")
	return command
}
