package daytona

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// The ports of Daytona's daemon. The token of any port opens these too, and three of them give a shell.
const toolboxPort, sshPort, terminalPort, recordingsPort = 2280, 22220, 22222, 33333

// LinkPort implements [providers.PortLinker]. The link's token changes when the sandbox starts after a stop.
// Daytona removes it from each request, and sets no cookie for it.
func (p *Provider) LinkPort(ctx context.Context, instance providers.Instance, port int) (providers.Link, error) {
	if err := p.Describe().CheckPort(port); err != nil {
		return providers.Link{}, err
	}
	// Daytona gives out a link to a stopped sandbox too.
	found, err := p.get(ctx, instance.SandboxID)
	if err != nil {
		return providers.Link{}, err
	}
	if found.down() {
		return providers.Link{}, providers.ErrNotFound
	}
	var preview struct {
		URL   string `json:"url"`
		Token string `json:"token"`
	}
	request := rest.Request{Method: http.MethodGet, Path: fmt.Sprintf("%s/ports/%d/preview-url", pathOf(instance.SandboxID), port)}
	if _, err := p.api.Do(ctx, request, &preview); err != nil {
		return providers.Link{}, rest.AboutSandbox(err)
	}
	if !rest.IsWebURL(preview.URL) || preview.Token == "" {
		return providers.Link{}, errors.New("the reply about a port lacks its URL or its token")
	}
	return providers.Link{URL: preview.URL, Host: fmt.Sprint("localhost:", port), Header: http.Header{
		"X-Daytona-Preview-Token":        {preview.Token},
		"X-Daytona-Skip-Preview-Warning": {"true"},
		// The proxy would otherwise let every origin read the replies, with credentials.
		"X-Daytona-Disable-Cors": {"true"},
		// The mesh decides what is use. An open WebSocket would otherwise put off the auto-stop for ever.
		"X-Daytona-Skip-Last-Activity-Update": {"true"},
	}}, nil
}
