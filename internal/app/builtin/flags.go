package builtin

import (
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/providers/local"
)

// LocalFlags defines the flags of the providers local and host. They fill the returned Config.
func LocalFlags(flags *pflag.FlagSet) *local.Config {
	var c local.Config
	flags.IntVar(&c.SpareID, "sandbox-uid", local.DefaultSpareID, "uid and gid of local sandboxes when running as root")
	flags.StringVar(&c.AgentsDir, "agents-dir", "",
		"directory of agent programs, which sandboxes see at /opt/agents (default <data>/agents)")
	flags.StringSliceVar(&c.Share, "share", nil, "more directories that sandboxes see, read-only and at the same path")
	flags.StringSliceVar(&c.EgressAllowPrivate, "egress-allow-private", nil,
		"private addresses that local sandboxes may reach: address, address:port or CIDR")
	return &c
}
