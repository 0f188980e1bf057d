package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	trialPrefix  = "trial-"
	trialTimeout = 30 * time.Second
)

// check finds out whether sandboxes can run on this machine, also if the data directory has no room for one.
func (p *Provider) check(ctx context.Context) error {
	err := p.trial(ctx)
	if contract.CodeOf(err) == contract.ResourceExhausted {
		zerolog.Ctx(ctx).Warn().Msg(p.diskName() + " is full; creates fail until space is freed, as by destroying an environment")
		err = p.trialInMemory(ctx)
	}
	if p.confinement != nil && contract.CodeOf(err) == contract.ProviderFailed {
		return fmt.Errorf("%w: %s", ErrNoNamespaces, contract.Public(err).Message)
	}
	return err
}

// trialInMemory runs the trial on the machine's shared memory. If that has no room either, the provider goes untried.
func (p *Provider) trialInMemory(ctx context.Context) error {
	scratch, err := os.MkdirTemp("/dev/shm", "agentmesh-trial")
	if err != nil {
		return nil // A worker must be able to start in order to free the disk.
	}
	defer os.RemoveAll(scratch)
	elsewhere := *p
	elsewhere.sandboxes = scratch
	if err := elsewhere.trial(ctx); contract.CodeOf(err) != contract.ResourceExhausted {
		return err
	}
	return nil
}

func (p *Provider) trial(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	token := trialPrefix + rand.Text()
	_, err := p.Create(ctx, providers.Spec{Token: token, Deadline: time.Now().Add(trialTimeout)})
	if err == nil {
		err = p.Probe(ctx, token)
	}
	return errors.Join(err, p.Destroy(ctx, token))
}
