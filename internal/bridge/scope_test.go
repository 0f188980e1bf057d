package bridge

import (
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The operations that name no turn are decided without the store, so this goes through all of them.
func TestWhatScopedTokensMayDoToAnEnvironment(t *testing.T) {
	t.Parallel()
	allowed := func(scope token.Scope, access contract.Access) (names []string) {
		request := []byte(`{"environmentId":"env","runId":"run","beforeRunId":"run"}`)
		for _, op := range events.Operations() {
			if len(op.Scope.RunFields) > 0 {
				testkit.Equal(t, op.Name+" wakes", op.Wakes, false)
				continue
			}
			if err := new(bridge).authorize(t.Context(), token.Grant{Scope: scope, Access: access}, op, request); err != nil {
				testkit.Refused(t, err, contract.PermissionDenied)
				continue
			}
			names = append(names, op.Name)
		}
		return slices.Sorted(slices.Values(names))
	}
	own := token.Scope{EnvironmentID: "env"}
	testkit.Equal(t, "read", allowed(own, contract.AccessRead), []string{events.EnvGet, events.SessionList, events.TurnList})
	testkit.Equal(t, "control", allowed(own, contract.AccessControl), []string{
		events.EnvDiff, events.EnvFiles, events.EnvGet, events.EnvRestore, events.PortExpose, events.PortList,
		events.SessionList, events.TurnList, events.TurnStart,
	})
	testkit.Equal(t, "control of another environment", allowed(token.Scope{EnvironmentID: "other"}, contract.AccessControl), nil)
	testkit.Equal(t, "control of one of its turns", allowed(token.Scope{RunID: "run"}, contract.AccessControl), nil)
}

func TestAScopedTokenCannotSeeTheTenantsUsage(t *testing.T) {
	t.Parallel()
	grant := token.Grant{Scope: token.Scope{EnvironmentID: "env"}, Access: contract.AccessControl}
	for _, name := range []string{events.UsageList, events.UsageSummary} {
		op, err := events.Lookup(name)
		testkit.Must(t, err)
		testkit.Refused(t, new(bridge).authorize(t.Context(), grant, op, []byte(`{"environmentId":"env"}`)), contract.PermissionDenied)
	}
}

func TestAScopedTokenCannotListTheTenantsTurns(t *testing.T) {
	t.Parallel()
	op, err := events.Lookup(events.TurnList)
	testkit.Must(t, err)
	for _, scope := range []token.Scope{{EnvironmentID: "env"}, {RunID: "run"}} {
		for _, request := range []string{`{}`, `{"status":"running"}`, `{"environmentId":null}`, `{"environmentId":""}`} {
			err := new(bridge).authorize(t.Context(), token.Grant{Scope: scope, Access: contract.AccessControl}, op, []byte(request))
			testkit.Refused(t, err, contract.PermissionDenied)
		}
	}
}
