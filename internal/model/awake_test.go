package model

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAnEnvironmentIsAwakeFromReadyUntilStoppedOrEnding(t *testing.T) {
	for _, c := range []struct {
		statuses string
		metered  uint64
		want     string
	}{
		{"pending provisioning unknown failed destroying expired", 0, ""},
		{"pending provisioning running", 0, "3-"},
		{"pending provisioning running destroying destroyed", 0, "3-4"},
		{"pending provisioning unknown running unknown running unknown stopped", 0, "4-5 5-6 6-7 7-8"},
		{"pending provisioning running stopping stopped stopping stopped waking stopped", 0, "3-4 4-5"},
		{"pending provisioning running stopping stopped waking running stopping", 4, "7-8 8-"},
		{"pending provisioning running stopping stopped", 3, "4-5"},
	} {
		env := Environment{Metered: c.metered}
		for i, status := range strings.Fields(c.statuses) { // Each transition is at the second of its number.
			testkit.Must(t, env.History.advance(contract.EnvironmentStatus(status), nil, time.Unix(int64(i+1), 0)))
		}
		var got []string
		over, present := UnmeteredStretches(env)
		for _, stretch := range over {
			got = append(got, fmt.Sprintf("%d-%d", stretch.From.Unix(), stretch.Until.Unix()))
		}
		if present != nil {
			got = append(got, fmt.Sprintf("%d-", present.From.Unix()))
		}
		testkit.Equal(t, c.statuses, strings.Join(got, " "), c.want)
	}
}
