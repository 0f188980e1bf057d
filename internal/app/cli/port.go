package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// portNumber is a TCP port in a flag or an argument.
type portNumber int

var errPort = errors.New("a port is a number from 1 to 65535")

// Set implements pflag.Value.
func (p *portNumber) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return errPort
	}
	*p = portNumber(number)
	return nil
}

// String implements pflag.Value.
func (p *portNumber) String() string { return strconv.Itoa(int(*p)) }

// Type implements pflag.Value.
func (*portNumber) Type() string { return "port" }

// environmentAnd accepts the arguments ENV and one more, which it gives to parse.
func environmentAnd(parse func(string) error) cobra.PositionalArgs {
	return cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error { return parse(args[1]) })
}

// portCommands is the group port.
type portCommands struct{ *connector }

func (c portCommands) group() *cobra.Command {
	return group("port", "List an environment's ports, and give them preview URLs", c.listCommand(), c.exposeCommand(), c.closeCommand())
}

func (c portCommands) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls ENV",
		Aliases: []string{"list"},
		Short:   "List the ports that listen, are exposed or belong to a service",
		Args:    cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			ports, err := mesh.Ports(ctx, env.ID)
			if err != nil {
				return err
			}
			return c.ui.print(contract.ListPortsReply{Ports: ports}, portTable(ports))
		}),
	}
}

func portTable(ports []contract.Port) string {
	rows := [][]string{{"PORT", "LISTENING", "PROGRAM", "PREVIEW", "CLOSES", "URL"}}
	for _, port := range ports {
		listening := "no"
		if port.Listening {
			listening = "yes"
		}
		rows = append(rows, []string{
			strconv.Itoa(port.Port), listening, cmp.Or(cell(port.Program), "-"),
			cmp.Or(string(port.Access), "-"), timestamp(port.ExpiresAt), cmp.Or(escaped(port.URL), "-"),
		})
	}
	return table(rows...)
}

func (c portCommands) exposeCommand() *cobra.Command {
	var port portNumber
	var public bool
	var ttl duration
	command := &cobra.Command{
		Use:   "expose ENV PORT",
		Short: "Print a URL at which a browser reaches a port",
		Long: `Print a URL at which a browser reaches a port. A private URL carries a token, so treat it as a password.
Without --public, a port that was public becomes private.`,
		Example: `  open "$(agentmesh port expose demo 5173)"` + "\n  agentmesh port expose demo 5173 --public --ttl 2h",
		Args:    environmentAnd(port.Set),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			request := contract.ExposeRequest{EnvironmentID: env.ID, Port: int(port), TTL: ttl.millis()}
			if public {
				request.Access = contract.PortPublic
			}
			c.ui.mayTakeEffect("port ls " + env.ID)
			reply, err := mesh.ExposePort(ctx, request)
			if err != nil {
				return err
			}
			if err := c.ui.print(reply, reply.URL+"\n"); err != nil {
				return err
			}
			switch {
			case !public:
				c.ui.note("This private URL can be opened until %s.", timestamp(reply.ExpiresAt))
			case reply.ExpiresAt.IsZero():
				c.ui.note("Anybody can open this URL until you close it: agentmesh port close %s %d", env.ID, port)
			default:
				c.ui.note("Anybody can open this URL until %s.", timestamp(reply.ExpiresAt))
			}
			return nil
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&public, "public", false, "let in anybody who has the URL, without a token")
	flags.Var(&ttl, "ttl", "how long the URL gives access, up to 30d (default: 15m to open a private URL, and no limit on a public one)")
	return command
}

func (c portCommands) closeCommand() *cobra.Command {
	var port portNumber
	return &cobra.Command{
		Use:   "close ENV PORT",
		Short: "End a port's preview, and all the tokens for it",
		Args:  environmentAnd(port.Set),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			c.ui.mayTakeEffect("port ls " + env.ID)
			if err := mesh.ClosePort(ctx, env.ID, int(port)); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
}
