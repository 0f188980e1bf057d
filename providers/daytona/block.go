package daytona

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

// connectTimeout ends an attempt whose packets are dropped. It leaves a probe time for its other calls.
const connectTimeout = 1500 * time.Millisecond

// confirmBlock returns nil once the sandbox cannot connect to Daytona's own API, which is reachable on every tier otherwise.
// Daytona applies the block in the background, after it has reported the sandbox as started, and never says when it is done.
func (p *Provider) confirmBlock(ctx context.Context, sandboxID string) error {
	api, err := url.Parse(p.api.Base)
	if err != nil {
		return err
	}
	port := cmp.Or(api.Port(), "443")
	if api.Port() == "" && api.Scheme == "http" {
		port = "80"
	}
	script := shellword.Join("bash", "-c", `echo trying; exec 3<>"/dev/tcp/$0/$1"`, api.Hostname(), port)
	reply, err := p.Exec(ctx, sandboxID, providers.Command{Script: script, Timeout: contract.ToMillis(connectTimeout)})
	const commandNotFound = 127
	switch {
	case err != nil:
		return err
	case reply.ExitCode == commandNotFound:
		return contract.Errorf(contract.ProviderFailed,
			"the sandbox lacks bash, which confirms blocked egress; choose an image that has it")
	case reply.ExitCode == 0 || reply.Stdout == "":
		return errors.New("the sandbox's egress is not yet known to be blocked")
	}
	return nil
}
