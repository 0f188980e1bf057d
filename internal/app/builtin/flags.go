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
	flags.Int64Var(&c.MemoryMB, "sandbox-memory", 0,
		"MB of memory for a local sandbox whose create asks for none, or -1 for no limit (default three quarters of the host's)")
	flags.Int64Var(&c.Processes, "sandbox-processes", 0,
		"processes and threads that a local sandbox may have, or -1 for no limit (default 4096, or 128 for each core if that is more)")
	flags.Int64Var(&c.DiskFloorMB, "disk-floor", 0,
		"MB of free disk below which local sandboxes may not grow, or -1 for no floor (default 2048, and less on a small or full disk)")
	return &c
}
