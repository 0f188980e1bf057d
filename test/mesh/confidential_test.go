//go:build integration

package mesh

import (
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

const verifierName = "attestation-verifier"

var signingKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func signedBytes(attestation contract.Attestation) []byte {
	attestation.ProviderSignature = ""
	return jsonx.MustMarshal(attestation)
}

// The test's executable is also the operator's verifier.
func init() {
	if filepath.Base(os.Args[0]) != verifierName {
		return
	}
	var attestation contract.Attestation
	if json.NewDecoder(os.Stdin).Decode(&attestation) != nil {
		syscall.Exit(2)
	}
	signature, _ := hex.DecodeString(attestation.ProviderSignature)
	if !ed25519.Verify(signingKey.Public().(ed25519.PublicKey), signedBytes(attestation), signature) {
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// signingProvider attests ordinary sandboxes, and signs each attestation after alter has changed it.
type signingProvider struct {
	*meshtest.Provider
	alter atomic.Pointer[func(*contract.Attestation)]
}

func (p *signingProvider) Describe() providers.Descriptor {
	descriptor := p.Provider.Describe()
	descriptor.Capabilities.Confidential, descriptor.Capabilities.Branching.Confidential = true, true
	return descriptor
}

func (p *signingProvider) Attest(
	_ context.Context, _ string, fork contract.Fork, request contract.ConfidentialRequest,
) (contract.Attestation, error) {
	attestation := contract.Attestation{
		Provider: fork.Provider, Requested: true, TEE: "tdx", Sealed: new(true),
		Nonce: request.Nonce, Measurement: someDigest("a"), EnvironmentID: fork.EnvironmentID,
		Source: fork.Source, RequestDigest: fork.RequestDigest, ProfileDigest: request.ProfileDigest, Policy: request.Policy,
		Quote: "quote", ProviderKeyID: "key-1", VerifiedAt: contract.Timestamp(time.Now()),
	}
	if alter := p.alter.Load(); alter != nil {
		(*alter)(&attestation)
	}
	attestation.ProviderSignature = hex.EncodeToString(ed25519.Sign(signingKey, signedBytes(attestation)))
	return attestation, nil
}

func someDigest(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }

var alteredBindings = map[string]func(*contract.Attestation){
	"provider":      func(a *contract.Attestation) { a.Provider = "other" },
	"environmentId": func(a *contract.Attestation) { a.EnvironmentID = "other" },
	"source":        func(a *contract.Attestation) { a.Source.RunID = "other" },
	"requestDigest": func(a *contract.Attestation) { a.RequestDigest = someDigest("b") },
	"nonce":         func(a *contract.Attestation) { a.Nonce = "other" },
	"policy":        func(a *contract.Attestation) { a.Policy = "other" },
	"profileDigest": func(a *contract.Attestation) { a.ProfileDigest = someDigest("b") },
	"tee":           func(a *contract.Attestation) { a.TEE = "nitro" },
	"sealed":        func(a *contract.Attestation) { a.Sealed = nil },
}

// confidentialMesh returns a request for a confidential fork, on a mesh that has the given verifier.
func confidentialMesh(t *testing.T, verifier string) (*meshtest.Mesh, *signingProvider, contract.ForkRequest) {
	m := meshtest.New(t, natstest.Start(t, 1))
	provider := &signingProvider{Provider: m.Provider}
	m.CoordinatorConfig.Providers, m.CoordinatorConfig.AttestationVerifier = []providers.Descriptor{provider.Describe()}, verifier
	m.StartCoordinator(t)
	m.StartWorker(t, provider)
	return m, provider, contract.ForkRequest{
		Checkpoint: m.CheckpointAfter(t, m.NewEnvironment(t), "echo private > f"),
		Confidential: &contract.ConfidentialRequest{
			Requested: true, TEE: "Intel_TDX", Sealed: new(true),
			Nonce: "nonce", Policy: "policy", ProfileDigest: someDigest("c"),
		},
	}
}

func installVerifier(t *testing.T) string {
	self, err := os.Executable()
	testkit.Must(t, err)
	path := filepath.Join(t.TempDir(), verifierName)
	testkit.Must(t, os.Symlink(self, path))
	return path
}

func TestConfidentialForkIsVerifiedOnlyAsSigned(t *testing.T) {
	t.Parallel()
	m, _, request := confidentialMesh(t, installVerifier(t))
	ctx := testkit.Context(t)
	forked, err := m.Fork(ctx, request)
	testkit.Must(t, err)
	id := forked.Environment.EnvironmentID
	testkit.Equal(t, "the fork's file", m.Shell(t, id, "cat f"), "private\n")
	verify := func(request contract.VerifyRequest) contract.VerifyReply {
		reply, err := m.VerifyAttestation(ctx, request)
		testkit.Must(t, err)
		return reply
	}
	verifyAltered := func(alter func(*contract.Attestation)) contract.VerifyReply {
		ref, attestation := *forked.Environment, *forked.Environment.ConfidentialAttestation
		alter(&attestation)
		ref.ConfidentialAttestation = &attestation
		return verify(contract.VerifyRequest{Request: jsonx.MustMarshal(request.Confidential), Environment: jsonx.MustMarshal(ref)})
	}
	testkit.Equal(t, "by id", verify(contract.VerifyRequest{EnvironmentID: id}), contract.VerifyReply{Verified: true})
	testkit.Equal(t, "by ref", verifyAltered(func(*contract.Attestation) {}), contract.VerifyReply{Verified: true})
	testkit.Equal(t, "its source", verify(contract.VerifyRequest{EnvironmentID: request.Checkpoint.Source.EnvironmentID}).Verified, false)
	for member, alter := range alteredBindings {
		want := contract.VerifyReply{Reason: "the attestation's " + member + " is not what was asked for"}
		testkit.Equal(t, member, verifyAltered(alter), want)
	}
	testkit.Equal(t, "a member that only the signature covers",
		verifyAltered(func(a *contract.Attestation) { a.Measurement = someDigest("d") }),
		contract.VerifyReply{Reason: "the verifier does not accept the provider's signature"})

	source, _ := m.Ran(t, id, "true")
	_, err = m.Checkpoint(ctx, contract.CheckpointRequest{Source: source})
	testkit.Refused(t, err, contract.Unsupported)
}

func TestForkThatAttestsSomethingElseGetsNoFiles(t *testing.T) {
	t.Parallel()
	m, provider, request := confidentialMesh(t, installVerifier(t))
	for member, alter := range alteredBindings {
		provider.alter.Store(&alter)
		_, err := m.Fork(testkit.Context(t), request)
		contains(t, testkit.Refused(t, err, contract.ProviderFailed).Message, member)
	}
	testkit.Equal(t, "restores and sandboxes", []int{m.Provider.Calls(meshtest.BeforeRestore), m.Sandboxes(t)}, []int{0, 1})
}

func TestNothingIsVerifiedWithoutAVerifier(t *testing.T) {
	t.Parallel()
	m, _, request := confidentialMesh(t, "")
	forked, err := m.Fork(testkit.Context(t), request)
	testkit.Must(t, err)
	reply, err := m.VerifyAttestation(testkit.Context(t), contract.VerifyRequest{EnvironmentID: forked.Environment.EnvironmentID})
	testkit.Must(t, err)
	testkit.Equal(t, "verified", reply.Verified, false)
	contains(t, reply.Reason, "--attestation-verifier")
}
