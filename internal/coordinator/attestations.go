package coordinator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	verifierTimeout = 10 * time.Second
	// maxVerifiers bounds how many runs of the verifier are in progress.
	maxVerifiers = 8
)

// attestationHandler answers attestation.verify. It checks that an attestation is bound to its fork,
// and has the operator's program check the provider's signature.
type attestationHandler struct {
	environments store.Records[model.Environment]
	verifier     string
	running      *semaphore.Weighted
}

func newAttestationHandler(environments store.Records[model.Environment], verifier string) attestationHandler {
	return attestationHandler{environments: environments, verifier: verifier, running: semaphore.NewWeighted(maxVerifiers)}
}

func (h attestationHandler) addRoutes(r routes) {
	r[events.AttestationVerify] = decoded(h.verify)
}

func (h attestationHandler) verify(ctx context.Context, cmd command, request contract.VerifyRequest) (contract.VerifyReply, error) {
	if request.EnvironmentID == "" {
		asked, fork, problem := request.Decode()
		if problem != nil {
			return notVerified(problem.Error())
		}
		return h.verifyFork(ctx, asked, fork)
	}
	row, err := h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err != nil {
		return contract.VerifyReply{}, err
	}
	fork := row.Value.Fork
	if fork == nil || fork.Confidential == nil {
		return h.verifyFork(ctx, contract.ConfidentialRequest{}, contract.Fork{})
	}
	return h.verifyFork(ctx, *fork.Confidential, fork.Ref)
}

func notVerified(reason string) (contract.VerifyReply, error) {
	return contract.VerifyReply{Reason: reason}, nil
}

func (h attestationHandler) verifyFork(
	ctx context.Context, asked contract.ConfidentialRequest, fork contract.Fork,
) (contract.VerifyReply, error) {
	if problem := fork.CheckBindings(asked); problem != nil {
		return notVerified(problem.Error())
	}
	if h.verifier == "" {
		return notVerified("the mesh has no verifier, so nothing is verified; an operator can set --attestation-verifier")
	}
	return h.runVerifier(ctx, *fork.ConfidentialAttestation)
}

// runVerifier gives an attestation to the operator's program, which exits with 0 for yes and 1 for no.
func (h attestationHandler) runVerifier(ctx context.Context, attestation contract.Attestation) (contract.VerifyReply, error) {
	ctx, cancel := context.WithTimeout(ctx, verifierTimeout)
	defer cancel()
	if err := h.running.Acquire(ctx, 1); err != nil {
		return contract.VerifyReply{}, err
	}
	defer h.running.Release(1)
	verifier := exec.CommandContext(ctx, h.verifier)
	verifier.Stdin = bytes.NewReader(jsonx.MustMarshal(attestation))
	verifier.WaitDelay = time.Second
	verifier.Env = []string{"PATH=" + os.Getenv("PATH")} // This process's own environment holds the deployment key.
	err := verifier.Run()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.ExitCode() == 1 {
		return notVerified("the verifier does not accept the provider's signature")
	}
	if err != nil {
		failure := contract.Errorf(contract.Unavailable, "the verifier failed, so nothing is verified; the coordinator's log has the cause")
		return contract.VerifyReply{}, fmt.Errorf("%w (%w)", failure, err)
	}
	return contract.VerifyReply{Verified: true}, nil
}
