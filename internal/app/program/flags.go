package program

import (
	"time"

	"github.com/spf13/pflag"
)

// DefaultHTTPPort is where a bridge listens unless told otherwise.
const DefaultHTTPPort = 8080

// LogLevelFlag defines --log-level.
func LogLevelFlag(flags *pflag.FlagSet) *string {
	return flags.String("log-level", "info", "debug, info, warn or error")
}

// DefaultDrainTimeout is within the 30 s that Kubernetes allows.
const DefaultDrainTimeout = 25 * time.Second

// DrainFlag defines --drain-timeout.
func DrainFlag(flags *pflag.FlagSet, into *time.Duration, byDefault time.Duration) {
	flags.DurationVar(into, "drain-timeout", byDefault, "how long a SIGTERM waits for work that no other process could take over")
}
