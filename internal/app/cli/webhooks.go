package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// webhookCommands is the group webhook.
type webhookCommands struct{ *connector }

func (c webhookCommands) group() *cobra.Command {
	return group("webhook", "Have lifecycle events sent to a URL",
		c.putCommand(), c.listCommand(), c.removeCommand(), c.deliveriesCommand(), c.redeliverCommand())
}

func (c webhookCommands) putCommand() *cobra.Command {
	var request contract.PutWebhookRequest
	var secretFile string
	command := &cobra.Command{
		Use:   "put NAME URL",
		Short: "Store or replace a webhook, and print the secret that signs its requests",
		Long: `Store or replace a webhook, and print the secret that signs its requests.
A webhook that is replaced keeps its deliveries, and its secret unless --secret-file gives another.`,
		Example: "  agentmesh webhook put bot https://example.com/hooks --type agentmesh.interaction.requested.v1",
		Args:    cobra.ExactArgs(2),
	}
	flags := command.Flags()
	flags.StringSliceVar(&request.Types, "type", nil, "send only events of this type; may be repeated")
	flags.StringVar(&secretFile, "secret-file", "", `a file with a secret of your own, or "-" for standard input`)
	command.RunE = c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
		request.Name, request.URL = args[0], args[1]
		if flags.Changed("secret-file") {
			content, err := secretCommands(c).readSecret(ctx, secretFile)
			if err != nil {
				return err
			}
			if request.Secret = strings.TrimSpace(secretValue(string(content))); request.Secret == "" {
				return contract.Errorf(contract.InvalidArgument, "--secret-file holds no secret").WithField("--secret-file")
			}
		}
		c.ui.mayTakeEffect("webhook ls")
		reply, err := mesh.PutWebhook(ctx, request)
		if err != nil {
			return err
		}
		return c.ui.print(reply, reply.Secret+"\n")
	})
	return command
}

func (c webhookCommands) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the webhooks",
		Args:    noArguments,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			webhooks, err := mesh.Webhooks(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "URL", "UPDATED", "TYPES"}}
			for _, hook := range webhooks {
				types := cmp.Or(strings.Join(hook.Types, ","), "all")
				rows = append(rows, []string{escaped(hook.Name), escaped(hook.URL), timestamp(hook.UpdatedAt), types})
			}
			return c.ui.print(contract.ListWebhooksReply{Webhooks: webhooks}, table(rows...))
		}),
	}
}

func (c webhookCommands) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"delete"},
		Short:   "Delete a webhook, with the deliveries that it has yet to get",
		Args:    cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			c.ui.mayTakeEffect("webhook ls")
			if err := mesh.DeleteWebhook(ctx, args[0]); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
}

func (c webhookCommands) deliveriesCommand() *cobra.Command {
	var status string
	command := &cobra.Command{
		Use:   "deliveries NAME",
		Short: "List a webhook's deliveries, in the order of their last changes",
		Args:  cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			deliveries, err := latestDeliveries(ctx, mesh, args[0], contract.DeliveryStatus(status))
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "TYPE", "STATUS", "ATTEMPTS", "CREATED", "NEXT ATTEMPT", "ERROR"}}
			for _, d := range deliveries {
				rows = append(rows, []string{
					d.ID, d.Type, string(d.Status), strconv.Itoa(d.Attempts),
					timestamp(d.CreatedAt), timestamp(d.NextAttemptAt), escaped(d.Error),
				})
			}
			return c.ui.print(contract.ListDeliveriesReply{Deliveries: deliveries}, table(rows...))
		}),
	}
	command.Flags().StringVar(&status, "status", "", "only those that are pending, delivered or failed")
	return command
}

// latestDeliveries lists each delivery once. One that changes while the list is read comes again in a later page.
func latestDeliveries(ctx context.Context, mesh *client.Client, name string, status contract.DeliveryStatus) ([]contract.Delivery, error) {
	var list []contract.Delivery
	places := map[string]int{}
	for delivery, err := range mesh.Deliveries(ctx, contract.ListDeliveriesRequest{Name: name, Status: status}) {
		if err != nil {
			return nil, err
		}
		if place, seen := places[delivery.ID]; seen {
			list[place] = delivery
			continue
		}
		places[delivery.ID] = len(list)
		list = append(list, delivery)
	}
	return list, nil
}

func (c webhookCommands) redeliverCommand() *cobra.Command {
	var failed bool
	command := &cobra.Command{
		Use:   "redeliver NAME {ID... | --failed}",
		Short: "Send deliveries again, now",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || failed == (len(args) > 1) {
				return errors.New("it takes a webhook's name, and either the ids of deliveries or --failed")
			}
			return nil
		},
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			name, ids := args[0], args[1:]
			if failed {
				deliveries, err := latestDeliveries(ctx, mesh, name, contract.DeliveryFailed)
				if err != nil {
					return err
				}
				for _, delivery := range deliveries {
					ids = append(ids, delivery.ID)
				}
			}
			for _, id := range ids {
				delivery, err := mesh.Redeliver(ctx, name, id)
				if err == nil {
					err = c.ui.print(delivery, delivery.ID+" "+string(delivery.Status)+"\n")
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&failed, "failed", false, "all deliveries that the mesh has given up")
	return command
}
