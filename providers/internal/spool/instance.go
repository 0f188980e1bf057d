package spool

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// secretNames is the variable that lists the secrets of a create, so that a wake can take away one that has been deleted since.
const secretNames = "AGENTMESH_SECRETS"

// BeginInstance is the last part of a wake. From then on the sandbox refuses calls that are meant for
// an earlier generation, and new commands get the secrets' present values.
func (s Spool) BeginInstance(ctx context.Context, sandboxID string, spec providers.Spec) error {
	secrets := spec.Input.Secrets.Values
	if err := checkNames(secrets); err != nil {
		return err
	}
	begin := shellcall.Begin(providers.Instance{SandboxID: sandboxID, Generation: spec.Generation})
	script := `[ -z "$` + secretNames + `" ] || unset $` + secretNames + "; " + exports(secrets)
	_, err := s.call(ctx, sandboxID, []byte(script), begin, shellcall.Step("keep_secrets", shellcall.FileName(sandboxID), len(script)))
	return shellcall.WhileWaking(err)
}

// HasBegun reports whether a running sandbox has been woken for an instance, or for a later one.
func (s Spool) HasBegun(ctx context.Context, instance providers.Instance) (bool, error) {
	_, err := s.call(ctx, instance.SandboxID, nil, shellcall.Step("fence", shellcall.FileName(instance.SandboxID), instance.Generation-1))
	if errors.Is(err, shellcall.ErrSuperseded) {
		return true, nil
	}
	return false, err
}

// CheckBeforeStop returns an error only if the sandbox says that it has been woken for a later instance.
func (s Spool) CheckBeforeStop(ctx context.Context, instance providers.Instance) error {
	return shellcall.CheckBeforeStop(ctx, func(ctx context.Context) error {
		_, err := s.call(ctx, instance.SandboxID, nil, shellcall.Fence(instance))
		return err
	})
}
