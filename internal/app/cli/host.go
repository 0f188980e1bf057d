package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// hostCommands is the group host.
type hostCommands struct{ ui *stdio }

func (c hostCommands) group() *cobra.Command {
	return operatorGroup("host", "List, drain and give up the machines that run sandboxes",
		c.listCommand(), c.drainCommand(), c.resumeCommand(), c.giveUpCommand())
}

// hostState is what the operator is told of a host.
type hostState struct {
	ID       string `json:"id"`
	Provider string `json:"provider"`
	Present  bool   `json:"present"`
	Drained  bool   `json:"drained"`
}

func (h hostState) route() model.Route { return model.Route{Provider: h.Provider, Host: h.ID} }

func (o operator) hosts(ctx context.Context) (hosts []hostState, _ error) {
	known, err := o.Hosts.Known(ctx)
	if err != nil {
		return nil, err
	}
	for _, route := range known {
		present, presentErr := o.Hosts.Present(ctx, route)
		drained, drainedErr := o.Hosts.Drained(ctx, route)
		if err := errors.Join(presentErr, drainedErr); err != nil {
			return nil, err
		}
		hosts = append(hosts, hostState{ID: route.Host, Provider: route.Provider, Present: present, Drained: drained})
	}
	return hosts, nil
}

// forHost turns a function of one host into a command's body. A data directory that serves two providers is two hosts with one id.
func forHost(run func(ctx context.Context, o operator, host hostState) error) commandBody {
	return asOperator(func(ctx context.Context, o operator, args []string) error {
		hosts, err := o.hosts(ctx)
		if err != nil {
			return err
		}
		hosts = slices.DeleteFunc(hosts, func(host hostState) bool { return host.ID != args[0] })
		if len(hosts) == 0 {
			return fmt.Errorf("there is no host %.64q; see: agentmesh host ls", args[0])
		}
		for _, host := range hosts {
			if err := run(ctx, o, host); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c hostCommands) listCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the hosts", Args: noArguments,
		RunE: asOperator(func(ctx context.Context, o operator, _ []string) error {
			hosts, err := o.hosts(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "PROVIDER", "STATE"}}
			for _, host := range hosts {
				state := "serving"
				if !host.Present {
					state = "away"
				} else if host.Drained {
					state = "drained"
				}
				rows = append(rows, []string{host.ID, host.Provider, state})
			}
			return c.ui.print(map[string][]hostState{"hosts": hosts}, table(rows...))
		}),
	}
}

func (c hostCommands) drainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "drain HOST",
		Short: "Empty a host, and keep new sandboxes off it",
		Long: `Empty a host, and keep new sandboxes off it. Each environment saves its files once its turns have ended,
and wakes on another host at its next use. The command waits until the last has left. It is safe to interrupt and to repeat.`,
		Args: cobra.ExactArgs(1),
		RunE: forHost(c.drain),
	}
}

func (c hostCommands) drain(ctx context.Context, o operator, host hostState) error {
	if err := o.Hosts.Drain(ctx, host.route()); err != nil {
		return err
	}
	environments := workflow.New(o.Store).Environments
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		present, err := o.Hosts.Present(ctx, host.route())
		if err != nil {
			return err
		}
		if !present {
			return fmt.Errorf("host %s has no worker to save its files; start one, or run: agentmesh host give-up %[1]s", host.ID)
		}
		tenancy, err := environments.Vacate(ctx, host.route())
		switch {
		case err != nil:
			return err
		case tenancy.Problem != nil && tenancy.Leaving > 0:
			c.ui.progress.show(fmt.Sprintf("%d environments are still on the host: %s", tenancy.Leaving, tenancy.Problem.Message))
		case tenancy.Leaving > 0:
			c.ui.progress.show(fmt.Sprintf("%d environments are still on the host", tenancy.Leaving))
		case tenancy.Vacated:
			return c.reportDrained(host, tenancy.Staying)
		default:
			c.ui.progress.show("the host's worker is checking that nothing is left; its log says what it cannot save")
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

func (c hostCommands) reportDrained(host hostState, staying []store.RecordID) error {
	if len(staying) == 0 {
		host.Drained = true
		return c.ui.print(host, "host "+host.ID+" is empty; to use it again, run: agentmesh host resume "+host.ID+"\n")
	}
	var names []string
	for _, env := range staying {
		names = append(names, env.ID+" of tenant "+env.Tenant)
	}
	return fmt.Errorf("these environments end with their sandbox, and stay on host %s until they expire or are destroyed:\n  %s",
		host.ID, strings.Join(names, "\n  "))
}

func (c hostCommands) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resume HOST", Short: "Let a drained host take new sandboxes again", Args: cobra.ExactArgs(1),
		RunE: forHost(func(ctx context.Context, o operator, host hostState) error {
			if err := o.Hosts.Resume(ctx, host.route()); err != nil {
				return err
			}
			host.Drained = false
			return c.ui.print(host, "host "+host.ID+" takes new sandboxes\n")
		}),
	}
}

func (c hostCommands) giveUpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "give-up HOST",
		Short: "Stop waiting for a host that will not come back",
		Long: `Stop waiting for a host that will not come back, as the mesh does by itself after --host-timeout.
Its environments wake elsewhere from their latest snapshots. Those that have none end.`,
		Args: cobra.ExactArgs(1),
		RunE: forHost(func(ctx context.Context, o operator, host hostState) error {
			if host.Present {
				return fmt.Errorf("host %s has a worker; to empty it, run: agentmesh host drain %[1]s", host.ID)
			}
			if err := errors.Join(o.Hosts.GiveUp(ctx, host.route()), o.Hosts.Resume(ctx, host.route())); err != nil {
				return err
			}
			return c.ui.print(host, "host "+host.ID+" is given up\n")
		}),
	}
}
