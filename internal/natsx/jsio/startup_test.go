package jsio

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAwaitOutlastsOnlyAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outage, wrongKey := contract.Errorf(contract.Unavailable, "no quorum"), errors.New("wrong key")
		outcomes := []error{outage, errors.Join(nil, outage), wrongKey, nil}
		err := Await(t.Context(), func() (err error) {
			err, outcomes = outcomes[0], outcomes[1:]
			return err
		})
		testkit.Equal(t, "it ends at the first other outcome", errors.Is(err, wrongKey), true)

		stopped, stop := context.WithCancel(t.Context())
		testkit.Refused(t, Await(stopped, func() error { stop(); return outage }), contract.Unavailable)
	})
}
