// Command bridge serves the mesh over HTTP, server-sent events and WebSocket.
package main

import (
	"context"
	"net"
	"os"
	"strconv"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/bridge"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/store"
)

func main() {
	program.HeapGrowth = 25 // Most of a bridge's memory belongs to its viewers and lasts, so there is little garbage to collect.
	program.Main("bridge", "Serves the mesh over HTTP, SSE and WebSocket. Run any number.", func(flags *pflag.FlagSet) program.Role {
		host := flags.String("http-host", "127.0.0.1", "address to listen on")
		port := flags.Int("http-port", program.DefaultHTTPPort, "port to listen on; 0 picks one")
		config := bridge.Flags(flags)
		config.PreviewDomain.Flag(flags)
		program.DrainFlag(flags, &config.DrainTimeout, program.DefaultDrainTimeout)
		flags.StringSliceVar(&config.Tokens, "tokens", nil,
			"bearer tokens besides those of \"agentmesh tenant\", as tenant:token, comma-separated (prefer the variable)")
		flags.Var(&config.Gateway.AllowPrivate, "egress-allow-private",
			"private `addresses` of models and repositories that sandboxes may reach through the gateway, comma-separated")
		flags.DurationVar(&config.CreateWait, "create-wait", config.CreateWait, "the coordinators' --create-wait")

		return func(ctx context.Context, db *store.Store, ready func()) (err error) {
			if config.Gateway.Upstream, err = egress.ReadUpstream(os.Getenv); err != nil {
				return err
			}
			listener, err := net.Listen("tcp", net.JoinHostPort(*host, strconv.Itoa(*port)))
			if err != nil {
				return err
			}
			zerolog.Ctx(ctx).Info().Str("url", "http://"+listener.Addr().String()).Msg("listening")
			return bridge.Run(ctx, db, listener, *config, ready)
		}
	})
}
