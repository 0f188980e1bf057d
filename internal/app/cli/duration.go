package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

const day = 24 * time.Hour

// duration is a flag's length of time. Unlike a time.Duration, it can also be given in days.
type duration time.Duration

var errDuration = errors.New("it must be a duration such as 90s, 30m, 2h or 30d")

// Set implements pflag.Value.
func (d *duration) Set(text string) error {
	number, inDays := strings.CutSuffix(text, "d")
	if inDays {
		text = number + "h"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errDuration
	}
	if inDays {
		if strings.Trim(number, "0123456789.") != "" || parsed > math.MaxInt64/24 {
			return errDuration
		}
		parsed *= 24
	}
	*d = duration(parsed)
	return nil
}

// String implements pflag.Value. It leaves out the units that are zero.
func (d *duration) String() string {
	length := time.Duration(*d)
	switch {
	case length == 0:
		return "0"
	case length%day == 0:
		return fmt.Sprintf("%dd", length/day)
	case length%time.Hour == 0:
		return fmt.Sprintf("%dh", length/time.Hour)
	case length%time.Minute == 0:
		return fmt.Sprintf("%dm", length/time.Minute)
	default:
		return length.String()
	}
}

// Type implements pflag.Value.
func (*duration) Type() string { return "duration" }

func (d *duration) millis() contract.Millis { return contract.ToMillis(time.Duration(*d)) }

func describeMillis(length contract.Millis) string { return new(duration(length.Duration())).String() }
