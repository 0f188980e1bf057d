package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	trialPrefix  = "trial-"
	trialTimeout = 30 * time.Second
)

// checkMachine finds out whether sandboxes can run on this machine, even if the data directory has no room for one.
func (l lifecycle) checkMachine(ctx context.Context) error {
	err := l.trial(ctx)
	if contract.CodeOf(err) == contract.ResourceExhausted {
		zerolog.Ctx(ctx).Warn().Msg(l.disk + " is full; creates fail until space is freed, as by destroying an environment")
		err = l.trialInMemory(ctx)
	}
	if l.template.confinement != nil && contract.CodeOf(err) == contract.ProviderFailed {
		return fmt.Errorf("%w: %s", ErrNoNamespaces, contract.Public(err).Message)
	}
	return err
}

// trialInMemory runs the trial in the machine's shared memory. If that has no room either, the trial is skipped.
func (l lifecycle) trialInMemory(ctx context.Context) error {
	scratch, err := os.MkdirTemp("/dev/shm", "agentmesh-trial")
	if err != nil {
		return nil // A worker must be able to start in order to free the disk.
	}
	defer os.RemoveAll(scratch)
	elsewhere := l
	elsewhere.sandboxes.dir = supervisor.Dir(filepath.Join(scratch, sandboxesDir))
	if err := elsewhere.trial(ctx); contract.CodeOf(err) != contract.ResourceExhausted {
		return err
	}
	return nil
}

// trial creates, probes and destroys one sandbox.
func (l lifecycle) trial(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	token := trialPrefix + rand.Text()
	_, err := l.Create(ctx, providers.Spec{Token: token, Deadline: time.Now().Add(trialTimeout)})
	if err == nil {
		err = l.Probe(ctx, token)
	}
	return errors.Join(err, l.Destroy(ctx, token))
}
