package bridge

import "github.com/spf13/pflag"

// Flags defines the flags that a bridge has both in its own program and in dev. They fill the returned Config.
func Flags(flags *pflag.FlagSet, defaultOrigins ...string) *Config {
	c := DefaultConfig()
	flags.DurationVar(&c.Heartbeat, "heartbeat", c.Heartbeat, "longest silence on an SSE or WebSocket connection")
	flags.StringSliceVar(&c.AllowedOrigins, "allowed-origins", defaultOrigins,
		"other pages that may use the bridge, as https://app.example.com, comma-separated")
	return &c
}
