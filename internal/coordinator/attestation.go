package coordinator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const verifierTimeout = 10 * time.Second

func (c *Coordinator) verifyAttestation(ctx context.Context, cmd call, request contract.VerifyRequest) (reply contract.VerifyReply, _ error) {
	var (
		asked   contract.ConfidentialRequest
		fork    contract.Fork
		problem error
	)
	if request.EnvironmentID == "" {
		asked, fork, problem = request.Decode()
	} else if row, err := c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID); err != nil {
		return reply, err
	} else if origin := row.Value.Fork; origin != nil && origin.Confidential != nil {
		asked, fork = *origin.Confidential, origin.Ref
	}
	if problem == nil {
		problem = fork.CheckBindings(asked)
	}
	if problem != nil {
		return contract.VerifyReply{Reason: problem.Error()}, nil //nolint:nilerr // A binding that fails is the verdict.
	}
	if c.config.AttestationVerifier == "" {
		return contract.VerifyReply{Reason: "the mesh has no verifier, so nothing is verified; an operator can set --attestation-verifier"}, nil
	}
	return c.askVerifier(ctx, *fork.ConfidentialAttestation)
}

// askVerifier gives the operator's program an attestation. It exits with 0 for yes and 1 for no.
func (c *Coordinator) askVerifier(ctx context.Context, attestation contract.Attestation) (contract.VerifyReply, error) {
	ctx, cancel := context.WithTimeout(ctx, verifierTimeout)
	defer cancel()
	if err := c.verifiers.Acquire(ctx, 1); err != nil {
		return contract.VerifyReply{}, err
	}
	defer c.verifiers.Release(1)
	verifier := exec.CommandContext(ctx, c.config.AttestationVerifier)
	verifier.Stdin, verifier.WaitDelay = bytes.NewReader(jsonx.MustMarshal(attestation)), time.Second
	verifier.Env = []string{"PATH=" + os.Getenv("PATH")} // This process's own holds the deployment key.
	err := verifier.Run()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.ExitCode() == 1 {
		return contract.VerifyReply{Reason: "the verifier does not accept the provider's signature"}, nil
	}
	if err != nil {
		return contract.VerifyReply{}, fmt.Errorf("%w (%w)", contract.Errorf(contract.Unavailable, "the verifier failed, so nothing is verified; the coordinator's log has the cause"), err)
	}
	return contract.VerifyReply{Verified: true}, nil
}
