//go:build integration || e2e

package remote

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sitetest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// serve leaves a web server running in the background, and returns its port once the adapter lists that with its program.
func (b *lastingBox) serve() int {
	port := testkit.ReservePort(b.t)
	b.shell(fmt.Sprintf("setsid site 127.0.0.1:%d </dev/null >/dev/null 2>&1 &", port))
	testkit.Eventually(b.t, "the port is listed", func() bool { return slices.Contains(b.ownPorts(), port) })
	return port
}

func (b *lastingBox) ownPorts() (ports []int) {
	found, err := b.lastingAdapter.(providers.PortLister).ListeningPorts(b.ctx, b.id)
	testkit.Must(b.t, err)
	for _, listener := range found {
		if listener.Program != "" {
			ports = append(ports, listener.Port)
		}
	}
	return ports
}

func (b *lastingBox) link(through providers.Provider, port int) providers.Link {
	b.t.Helper()
	link, err := through.(providers.PortLinker).LinkPort(b.ctx, b.instance(), port)
	testkit.Must(b.t, err)
	return link
}

// follow sends a browser's request along a link.
func follow(t *testing.T, link providers.Link) sitetest.Reply {
	t.Helper()
	headers := []string{"User-Agent", "Mozilla/5.0", "Origin", "https://other.example"}
	for name := range link.Header {
		headers = append(headers, name, link.Header.Get(name))
	}
	reply := sitetest.NewViewer(t, link.URL).Get(t, link.URL, headers...)
	testkit.Equal(t, "origins that the vendor allows", reply.Header.Get("Access-Control-Allow-Origin"), "")
	return reply
}

func TestVendorListsAndLinksPorts(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		service := withSite(t, vendors.Start(t, name, standin.Settle))
		b := newLastingBox(t, service, contract.CreateInput{})
		port, sandbox := b.serve(), service.Made()[0]
		testkit.Equal(t, "the sandbox's own ports", b.ownPorts(), []int{port})

		stopsAt, other := sandbox.StopsAt(), service.Open()
		link := b.link(other, port)
		seen := follow(t, link).Seen(t)
		testkit.Equal(t, "the account's key is in the link", strings.Contains(fmt.Sprint(link), standin.APIKey), false)
		testkit.Equal(t, "the link once more", b.link(other, port), link)
		if name != tangle.Name {
			testkit.Equal(t, "the vendor's stop has moved", !sandbox.StopsAt().Equal(stopsAt), false)
			testkit.Equal(t, "the Host", []string{link.Host, seen.Host}, slices.Repeat([]string{fmt.Sprint("localhost:", port)}, 2))
			link.Header.Del("E2b-Traffic-Access-Token")
			link.Header.Del("X-Daytona-Preview-Token")
			refusal := map[string]int{e2b.Name: http.StatusForbidden, daytona.Name: http.StatusTemporaryRedirect}[name]
			testkit.Equal(t, "the status without a token", follow(t, link).Status, refusal)
		}

		stranger := httptest.NewServer(http.NotFoundHandler())
		defer stranger.Close()
		toStranger := b.link(other, stranger.Listener.Addr().(*net.TCPAddr).Port)
		testkit.Equal(t, "the status of a port that is not the sandbox's", follow(t, toStranger).Status, http.StatusBadGateway)

		testkit.Must(t, b.Stop(b.ctx, b.instance()))
		for _, adapter := range []providers.Provider{other, service.Open()} {
			_, linked := adapter.(providers.PortLinker).LinkPort(b.ctx, b.instance(), port)
			_, listed := adapter.(providers.PortLister).ListeningPorts(b.ctx, b.id)
			if !errors.Is(linked, providers.ErrNotFound) || !errors.Is(listed, providers.ErrNotFound) {
				t.Errorf("a stopped sandbox gave %v and %v", linked, listed)
			}
		}
		testkit.Equal(t, "it is still stopped", sandbox.Stopped() && sandbox.Stretch().Number == 1, true)
	})
}

func TestVendorRefusesToLinkItsDaemon(t *testing.T) {
	reserved := map[string][]int{e2b.Name: {49983}, daytona.Name: {2280, 22220, 22222, 33333}}
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		linker := vendors.Start(t, name, standin.Settle).Open().(providers.PortLinker)
		for _, port := range reserved[name] {
			_, err := linker.LinkPort(t.Context(), providers.Instance{SandboxID: "any"}, port)
			testkit.Equal(t, fmt.Sprint("the code for ", port), contract.CodeOf(err), contract.InvalidArgument)
		}
	})
}

func TestTangleReusesALinkUnlessItFailed(t *testing.T) {
	t.Parallel()
	service := vendors.Start(t, tangle.Name, standin.Settle)
	b, port := newLastingBox(t, service, contract.CreateInput{}), testkit.ReservePort(t)
	service.Set(func(traps *standin.Traps) { traps.FailLinks = 1 })
	_, err := b.lastingAdapter.(providers.PortLinker).LinkPort(b.ctx, b.instance(), port)
	testkit.Equal(t, "the code for a link that fails", contract.CodeOf(err), contract.ProviderFailed)
	for range 3 {
		b.link(b.lastingAdapter, port)
	}
	testkit.Equal(t, "links", service.Made()[0].Network().Links, 2)
}
