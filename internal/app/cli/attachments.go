package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// attachmentCommands is the group attachment.
type attachmentCommands struct{ *connector }

func (c attachmentCommands) group() *cobra.Command {
	return group("attachment", "List, print and delete the files that were attached to an environment's turns",
		c.listCommand(), c.getCommand(), c.removeCommand())
}

func (c attachmentCommands) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls ENV",
		Aliases: []string{"list"},
		Short:   "List an environment's attachments, oldest first",
		Args:    cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			attachments, err := mesh.Attachments(ctx, env.ID)
			if err != nil {
				return err
			}
			rows := [][]string{{"URL", "SIZE", "UPLOADED", "NAME"}}
			for _, a := range attachments {
				rows = append(rows, []string{a.URL, size(a.Bytes), timestamp(a.UploadedAt), cell(a.Filename)})
			}
			return c.ui.print(contract.ListAttachmentsReply{Attachments: attachments}, table(rows...))
		}),
	}
}

func (c attachmentCommands) getCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "get ENV URL",
		Short: `Print an attachment, given its URL from "agentmesh attachment ls"`,
		Args:  cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			content, err := mesh.Attachment(ctx, env.ID, args[0])
			if err != nil {
				return err
			}
			return c.ui.printFile(content)
		}),
	}
}

func (c attachmentCommands) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm ENV URL...",
		Aliases: []string{"delete"},
		Short:   "Delete attachments; the copies that turns have put in the workspace stay",
		Args:    cobra.MinimumNArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, urls []string) error {
			for _, url := range urls { // A mistake in any of them deletes none.
				if contract.CheckAttachmentURL("url", url) != nil {
					return contract.Errorf(contract.InvalidArgument,
						"%q is not an attachment's URL; see: agentmesh attachment ls %s", url, env.ID)
				}
			}
			c.ui.mayTakeEffect("attachment ls " + env.ID)
			for _, url := range urls {
				if err := mesh.DeleteAttachment(ctx, env.ID, url); err != nil {
					return err
				}
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
}
