package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// previews checks each kind of access.
func (s portChecks) previews(ctx context.Context, mesh porter, id string) (err error) {
	var l listener
	for _, access := range []contract.PortAccess{contract.PortPrivate, contract.PortPublic} {
		if !s.claims.Capabilities.Previews(access) {
			_, err := mesh.ExposePort(ctx, contract.ExposeRequest{EnvironmentID: id, Port: unusedPort, Access: access})
			if err := refused(fmt.Sprintf("a %s preview, which is not claimed,", access), err, contract.Unsupported); err != nil {
				return err
			}
			continue
		}
		if l.port == 0 {
			if l, err = s.listen(ctx, id); err != nil {
				return err
			}
			s.removeAfterCheck("a preview", func(ctx context.Context) error { return mesh.ClosePort(ctx, id, l.port) })
		}
		if err := checkPreview(ctx, mesh, l, access); err != nil {
			return fmt.Errorf("a %s preview: %w", access, err)
		}
	}
	return nil
}

func checkPreview(ctx context.Context, mesh porter, l listener, access contract.PortAccess) error {
	request := contract.ExposeRequest{EnvironmentID: l.environmentID, Port: l.port, Access: access, TTL: contract.ToMillis(lifetime)}
	exposed, err := mesh.ExposePort(ctx, request)
	if contract.CodeOf(err) == contract.Unsupported && strings.Contains(err.Error(), "--preview-domain") {
		return skip("the mesh has no --preview-domain")
	}
	if err != nil {
		return err
	}
	if err := awaitPage(ctx, "its URL", exposed.URL, http.StatusOK); err != nil {
		return err
	}
	if access == contract.PortPrivate {
		withoutToken, _, _ := strings.Cut(exposed.URL, "?")
		if err := checkPage(ctx, "its URL without the token", withoutToken, http.StatusUnauthorized); err != nil {
			return err
		}
	}
	if err := mesh.ClosePort(ctx, l.environmentID, l.port); err != nil {
		return err
	}
	return awaitPage(ctx, "its URL after a close", exposed.URL, http.StatusNotFound)
}

// awaitPage is checkPage for a bridge that may not have heard of a change yet.
func awaitPage(ctx context.Context, what, address string, status int) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return eventually(ctx, func() error { return checkPage(ctx, what, address, status) })
}

// checkPage requires a GET to give a status, and the listener's greeting exactly if that is 200.
func checkPage(ctx context.Context, what, address string, status int) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return fmt.Errorf("%s is malformed", what)
	}
	response, err := (&http.Transport{Proxy: previewProxy, DialContext: dialPreview, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("open %s: %w", what, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 200))
	return errors.Join(err, expect(response.StatusCode == status && (string(body) == greeting) == (status == http.StatusOK),
		"%s gave the status %d and %q, where %d was due", what, response.StatusCode, body, status))
}

// belowLocalhost reports whether a browser would take a name for loopback, although Go's resolver does not.
func belowLocalhost(host string) bool { return strings.HasSuffix(host, ".localhost") }

func previewProxy(request *http.Request) (*url.URL, error) {
	if belowLocalhost(request.URL.Hostname()) {
		return nil, nil //nolint:nilnil // This is how a transport is told to use no proxy.
	}
	return http.ProxyFromEnvironment(request)
}

func dialPreview(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && belowLocalhost(host) {
		address = net.JoinHostPort("localhost", port)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
