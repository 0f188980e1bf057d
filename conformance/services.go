package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// serviceKeeper is the part of a client that the check of services needs.
type serviceKeeper interface {
	PutService(context.Context, contract.PutServiceRequest) (contract.Service, error)
	Services(ctx context.Context, environmentID string) ([]contract.Service, error)
	ServiceLogs(ctx context.Context, environmentID, name string) (string, error)
	DeleteService(ctx context.Context, environmentID, name string) error
}

func (s claimChecks) services(ctx context.Context) error {
	mesh, env, err := extendedAndShared[serviceKeeper](ctx, s.suite)
	if err != nil {
		return err
	}
	// The first run ends, and the second stays.
	const name, text = "conformance", `it's "$HOME" é`
	const command = `mkdir service.ran 2>/dev/null && exit 3; printf '[%s]\n' "$TEXT" >&2; exec sleep 600`
	request := contract.PutServiceRequest{EnvironmentID: env.ID, Name: name, Command: command, Env: map[string]string{"TEXT": text}}
	if !s.claims.Capabilities.HasServices() {
		_, err := mesh.PutService(ctx, request)
		return refused("a service, which is not claimed,", err, contract.Unsupported)
	}
	s.removeAfterCheck("the service "+name, func(ctx context.Context) error { return mesh.DeleteService(ctx, env.ID, name) })
	if _, err := mesh.PutService(ctx, request); err != nil {
		return err
	}
	var output string
	if err := eventually(ctx, func() (err error) {
		output, err = mesh.ServiceLogs(ctx, env.ID, name)
		return errors.Join(err, expect(strings.Contains(output, "]\n"), "a service has not run again; its log has %.200q", output))
	}); err != nil {
		return err
	}
	if err := expect(strings.Contains(output, "["+text+"]"), "a service printed its variable as %.200q", output); err != nil {
		return err
	}
	if err := eventually(ctx, func() error {
		list, err := mesh.Services(ctx, env.ID)
		return errors.Join(err, expect(slices.ContainsFunc(list, runsAfterOneFailure), "a service that ended once is listed as %+v", list))
	}); err != nil {
		return err
	}
	again, err := mesh.PutService(ctx, request)
	if err != nil {
		return fmt.Errorf("repeat the put: %w", err)
	}
	if err := mesh.DeleteService(ctx, env.ID, name); err != nil {
		return err
	}
	left, err := mesh.Services(ctx, env.ID)
	return errors.Join(err,
		expect(runsAfterOneFailure(again), "a repeated put did not leave the service alone, but gave %+v", again),
		expect(len(left) == 0, "after a delete the services are %+v", left),
	)
}

func runsAfterOneFailure(service contract.Service) bool {
	return service.Status == contract.ServiceRunning && service.Restarts == 1 && service.ExitCode != nil && *service.ExitCode == 3
}
