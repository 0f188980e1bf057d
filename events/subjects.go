// Package events defines the mesh's public NATS protocol: its subjects, its
// table of operations, and the CloudEvents that carry commands and replies.
package events

import (
	"fmt"
	"regexp"
	"strings"
)

var tenantPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

// CheckTenant refuses a name that could not serve as a subject token, an
// account name and part of a stream name.
func CheckTenant(tenant string) error {
	if !tenantPattern.MatchString(tenant) {
		return fmt.Errorf("tenant name %.80q must be 1 to 63 lowercase letters, digits, - or _, and start with a letter or digit",
			tenant)
	}
	return nil
}

// CommandSubject is where an operation is requested.
func CommandSubject(tenant, op string) string { return "mesh." + tenant + ".cmd." + op }

// SubmitSubject is where an operation is stored until a coordinator handles it.
func SubmitSubject(tenant, op string) string { return "mesh." + tenant + ".submit." + op }

// LifecycleSubject is where lifecycle events appear live. The topic is
// "env.<id>", "turn.<runId>", "interaction.<runId>", "reply" or a wildcard.
func LifecycleSubject(tenant, topic string) string { return "mesh." + tenant + ".event." + topic }

// TurnSubject is where a turn's log appears live.
func TurnSubject(tenant, runID string) string { return "mesh." + tenant + ".turn." + runID }

// SplitSubject returns the tenant and the operation of a command or submit subject.
func SplitSubject(subject string) (tenant, op string) {
	tokens := strings.SplitN(subject, ".", 4)
	if len(tokens) < 4 {
		return "", ""
	}
	return tokens[1], tokens[3]
}
