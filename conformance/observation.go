package conformance

import (
	"context"
	"errors"
	"reflect"

	"github.com/agentmesh/agentmesh/contract"
)

// observer is the part of a client that the check of observation needs.
type observer interface {
	Observe(ctx context.Context, id string) (contract.Observation, error)
	Placement(ctx context.Context, id string) (contract.Placement, error)
}

func (s claimChecks) observation(ctx context.Context) error {
	mesh, env, err := extendedAndShared[observer](ctx, s.suite)
	if err != nil {
		return err
	}
	o, err := mesh.Observe(ctx, env.ID)
	if err != nil {
		return err
	}
	placement, err := mesh.Placement(ctx, env.ID)
	if err != nil {
		return err
	}
	use, claimed := o.ResourceUse.Current, s.claims.Capabilities.Observation
	measures, known := claimed != nil && claimed.ResourceUse, use.State == contract.StateKnown
	return errors.Join(
		expect(o.Subject.EnvironmentID == env.ID && o.Subject.Provider == s.Provider, "the subject is %+v", o.Subject),
		expect(reflect.DeepEqual(o.Placement.Verified.Value, &placement),
			"the placement is %+v, and is observed as %+v", placement, o.Placement.Verified.Value),
		expect(known == measures, "the use of resources is %s, and the claim to measure it is %v", use.State, measures),
		expect(known == (use.Value != nil), "the use of resources is %s, with the value %+v", use.State, use.Value),
	)
}
