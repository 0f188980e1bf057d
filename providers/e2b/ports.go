package e2b

import (
	"context"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// portPlaceholder is what E2B replaces with the port's number, in [network.MaskHost].
const portPlaceholder = "${PORT}"

// LinkPort implements [providers.PortLinker]. E2B passes the link's token on to the sandbox's server.
func (p *Provider) LinkPort(ctx context.Context, instance providers.Instance, port int) (providers.Link, error) {
	if err := p.Describe().CheckPort(port); err != nil {
		return providers.Link{}, err
	}
	found, err := p.running(ctx, instance.SandboxID)
	if err != nil {
		return providers.Link{}, err
	}
	token, err := p.trafficToken(ctx, found)
	if err != nil {
		return providers.Link{}, err
	}
	// The route is set even where the URL has it, so that a viewer's own header never chooses another port.
	header := routeTo(found.ID, port)
	header.Set("E2b-Traffic-Access-Token", token)
	host := strings.ReplaceAll(found.Network.MaskHost, portPlaceholder, strconv.Itoa(port))
	return providers.Link{URL: p.urlOf(found, port), Header: header, Host: host}, nil
}

// trafficToken returns the token of a running sandbox's ports. Only the replies to a create and a connect have it.
func (p *Provider) trafficToken(ctx context.Context, s sandbox) (string, error) {
	// E2B derives both tokens from one key, so a look-up that shows the same token of the daemon vouches for the other.
	if known, _ := p.endpoints.Get(s.ID); known.trafficToken != "" && known.accessToken == s.AccessToken {
		return known.trafficToken, nil
	}
	// A connect never shortens a sandbox's life, and this one is too short to lengthen it. If the sandbox has been paused
	// since the look-up, it runs for that second and pauses again by itself. Pausing it here could undo a wake.
	var connected sandbox
	if _, err := p.api.Do(ctx, connectRequest(s.ID, 1), &connected); err != nil {
		return "", rest.AboutSandbox(err)
	}
	return p.cacheEndpoint(connected).trafficToken, nil
}
