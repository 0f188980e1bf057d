package tangle

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// linkTimeout bounds the wait for a preview link. The next call goes on with the same link.
const linkTimeout = time.Minute

type previewLink struct {
	ID     string `json:"previewId"`
	Status string `json:"status"`
	URL    string `json:"url"`
}

func (l previewLink) failed() bool { return l.Status == "error" || l.Status == "disabled" }

// linker is the part of the provider that is a [providers.PortLinker].
type linker struct {
	provider *Provider
	// ids has the id of the preview link of each sandbox and port.
	ids rest.Cache[string]
}

// LinkPort implements [providers.PortLinker]. Anyone who knows the link can open it, for as long as the sandbox lasts.
func (l *linker) LinkPort(ctx context.Context, instance providers.Instance, port int) (providers.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	link, err := l.linkFor(ctx, instance.SandboxID, port)
	if err == nil && link.Status != "ready" {
		id := link.ID
		err = rest.Await(ctx, "getting a preview link", func() (_ bool, err error) {
			link, err = l.getLink(ctx, instance.SandboxID, id)
			return link.Status == "ready" || link.failed(), err
		})
	}
	switch {
	case err != nil:
		return providers.Link{}, rest.OrRefused(err, l.provider.config.Name, nil)
	case link.failed():
		return providers.Link{}, contract.Errorf(contract.ProviderFailed,
			"Tangle's link to the port has the status %s; see that the server listens on 0.0.0.0, and try again",
			link.Status).WithRetry()
	case !rest.IsWebURL(link.URL):
		return providers.Link{}, errors.New("the preview link has no URL")
	}
	return providers.Link{URL: link.URL}, nil
}

// linkFor returns the link that this worker last got for a port, or asks for one if that has gone or failed.
func (l *linker) linkFor(ctx context.Context, sandboxID string, port int) (previewLink, error) {
	key := fmt.Sprint(sandboxID, ":", port)
	if id, known := l.ids.Get(key); known {
		link, err := l.getLink(ctx, sandboxID, id)
		if rest.StatusOf(err) != http.StatusNotFound && !link.failed() {
			return link, err
		}
	}
	link, err := l.callLinks(ctx, sandboxID, "", map[string]any{"port": port, "protocol": "tcp"})
	if err == nil {
		l.ids.Put(key, link.ID)
	}
	return link, err
}

func (l *linker) getLink(ctx context.Context, sandboxID, id string) (previewLink, error) {
	return l.callLinks(ctx, sandboxID, "/"+url.PathEscape(id), nil)
}

func (l *linker) callLinks(ctx context.Context, sandboxID, path string, body any) (previewLink, error) {
	var reply struct {
		Link previewLink `json:"previewLink"`
	}
	err := l.provider.callRuntime(ctx, sandboxID, "/preview-links"+path, body, &reply)
	if err == nil && reply.Link.ID == "" {
		err = errors.New("the reply names no preview link")
	}
	return reply.Link, err
}
