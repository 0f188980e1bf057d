package contract_test

import (
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestThePeriodOfASummary(t *testing.T) {
	t.Parallel()
	now := time.Date(2027, time.March, 10, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct{ from, to, want string }{
		{"", "", "2026-02-03T00:00:00Z 2027-03-11T00:00:00Z"},
		{"2027-01-31", "2027-01-31", "2027-01-31T00:00:00Z 2027-02-01T00:00:00Z"},
		{"2027-01-01T00:00:00-08:00", "2027-02-01 00:00:00.0019z", "2027-01-01T08:00:00Z 2027-02-01T00:00:00.001Z"},
		{"2020-01-01", "2020-12-31", "2026-02-03T00:00:00Z 2026-02-03T00:00:00Z"},
		{"2030-01-01", "", "2030-01-01T00:00:00Z 2030-01-01T00:00:00Z"},
		{"2027-01-01", "9999-12-31", "2027-01-01T00:00:00Z 9999-12-31T00:00:00Z"},
	} {
		from, to, err := contract.UsageSummaryRequest{From: c.from, To: c.to}.Period(now)
		testkit.Must(t, err)
		testkit.Equal(t, c.from+" to "+c.to, from.Format(time.RFC3339Nano)+" "+to.Format(time.RFC3339Nano), c.want)
	}
	for _, c := range []struct{ from, to, field string }{
		{"01/02/2027", "", "from"}, {"2027-02-30", "", "from"}, {"9999-12-31T23:00:00-08:00", "", "from"},
		{"", "2027-01-31T09:00:00", "to"}, {"2027-02-01", "2027-01-31", "to"},
	} {
		request := jsonx.MustMarshal(contract.UsageSummaryRequest{From: c.from, To: c.to})
		refusal := testkit.Refused(t, contract.Decode(request, new(contract.UsageSummaryRequest)), contract.InvalidArgument)
		testkit.Equal(t, string(request), refusal.Field, c.field)
	}
}
