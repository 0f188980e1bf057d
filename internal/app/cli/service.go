package cli

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/program"
)

// serviceCommands is the group service.
type serviceCommands struct{ *connector }

func (c serviceCommands) group() *cobra.Command {
	return group("service", "Keep commands running in an environment",
		c.putCommand(), c.listCommand(), c.logsCommand(), c.removeCommand())
}

func (c serviceCommands) putCommand() *cobra.Command {
	var request contract.PutServiceRequest
	var variables []string
	command := &cobra.Command{
		Use:   "put ENV NAME [--] COMMAND...",
		Short: "Start a command, and start it again when it ends and after a wake",
		Long: `Start a command, and start it again when it ends and after a wake or a restore. It must stay in the foreground.
With --port, wait until that port accepts connections. A service that runs with the same definition is left alone.`,
		Example: "  agentmesh service put demo web 'npm run dev' --port 5173\n" +
			"  agentmesh service put demo files --port 8000 -- python3 -m http.server 8000",
		Args: cobra.MinimumNArgs(3),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) (err error) {
			request.EnvironmentID, request.Name, request.Command = env.ID, args[0], script(args[1:])
			if request.Env, err = addPairs(nil, "env", variables); err != nil {
				return err
			}
			c.ui.mayTakeEffect("service ls " + env.ID)
			c.ui.showWaking(env)
			if request.Port != 0 {
				c.ui.progress.show(fmt.Sprintf("waiting for port %d", request.Port))
			}
			service, err := mesh.PutService(ctx, request)
			if err != nil {
				return err
			}
			return c.ui.print(contract.ServiceReply{Service: service}, fmt.Sprintf("%s %s\n", service.Name, service.Status))
		}),
	}
	flags := command.Flags()
	flags.Var((*portNumber)(&request.Port), "port", "the port on which it listens, which it finds in the variable PORT")
	flags.StringVar(&request.Cwd, "cwd", "", "working directory, relative to the workspace")
	flags.StringArrayVar(&variables, "env", nil, "environment variable as NAME=VALUE; repeatable")
	flags.BoolVar(&request.Restart, "restart", false, "start it anew, also if its definition is the same")
	return command
}

func (c serviceCommands) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls ENV",
		Aliases: []string{"list"},
		Short:   "List an environment's services, and how they are doing",
		Args:    cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			services, err := mesh.Services(ctx, env.ID)
			if err != nil {
				return err
			}
			return c.ui.print(contract.ListServicesReply{Services: services}, serviceTable(services))
		}),
	}
}

func serviceTable(services []contract.Service) string {
	rows := [][]string{{"NAME", "STATUS", "PORT", "RESTARTS", "LAST EXIT", "COMMAND"}}
	for _, service := range services {
		port, exit := "-", "-"
		if service.Port != 0 {
			port = strconv.Itoa(service.Port)
		}
		if service.ExitCode != nil {
			exit = strconv.Itoa(*service.ExitCode)
		}
		rows = append(rows, []string{
			escaped(service.Name), escaped(string(service.Status)), port, strconv.Itoa(service.Restarts), exit, cell(service.Command),
		})
	}
	return table(rows...)
}

func (c serviceCommands) logsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logs ENV NAME",
		Short: "Print a service's latest output",
		Args:  cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			output, err := mesh.ServiceLogs(ctx, env.ID, args[0])
			if err != nil {
				return err
			}
			text := output
			if program.IsTerminal(c.ui.stdout) { // A server logs what its visitors send.
				text = logForTerminal(output)
			}
			return c.ui.print(contract.ServiceLogsReply{Output: output}, text)
		}),
	}
}

// colourCode matches the sequences that only change the look of text.
var colourCode = regexp.MustCompile("\x1b\\[[0-9;]*m")

// logForTerminal drops a log's colours, and replaces its other control characters.
func logForTerminal(output string) string {
	return printable(strings.ReplaceAll(colourCode.ReplaceAllString(output, ""), "\r\n", "\n"))
}

func (c serviceCommands) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm ENV NAME",
		Aliases: []string{"delete"},
		Short:   "End a service, and forget it",
		Args:    cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			c.ui.mayTakeEffect("service ls " + env.ID)
			if err := mesh.DeleteService(ctx, env.ID, args[0]); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
}
