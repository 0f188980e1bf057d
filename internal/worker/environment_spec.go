package worker

import (
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/providers"
)

// input returns the environment's input as it applies to the instance that is starting. One that wakes has its files,
// and must not have its repository cloned again by a provider that does that itself.
func (j *environmentJob) input() contract.CreateInput {
	if j.record.Status() == contract.EnvironmentWaking {
		return j.record.InputForWake()
	}
	input := j.record.Input
	if j.record.Fork != nil {
		input.Workspace.RepoURL, input.Workspace.GitRef = "", ""
	}
	return input
}

// spec returns what the provider is told of the instance, at a create and at a wake.
func (j *environmentJob) spec() providers.Spec {
	env := j.record
	spec := providers.Spec{
		Token: j.sandboxes.token(env), Installation: j.sandboxes.installation, Tenant: env.Tenant, EnvironmentID: env.ID,
		Generation: env.Instance.Generation, Input: catalog.ForProvider(j.sandboxes.descriptor, j.input(), env.GatewayHost),
		Deadline: env.Instance.ProviderDeadline(), Lifetime: env.Instance.Lifetime.Duration(), Lasting: env.Keeping != nil,
	}
	if env.Fork != nil && env.Status() != contract.EnvironmentWaking {
		spec.Snapshot, spec.Confidential = env.Fork.Content.ProviderSnapshot, env.Fork.Confidential
	}
	if env.Exact != nil {
		spec.Exact = &env.Exact.Resources
	}
	return spec
}
