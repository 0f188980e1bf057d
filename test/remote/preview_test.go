//go:build integration || e2e

package remote

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sitetest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// withSite puts the server of package sitetest on the PATH of a stand-in's sandboxes.
func withSite(t *testing.T, service standin.Service) standin.Service {
	program, err := os.Executable()
	testkit.Must(t, err)
	dir := t.TempDir()
	testkit.Must(t, os.Symlink(program, filepath.Join(dir, sitetest.Name)))
	service.Path = append(service.Path, dir)
	return service
}

// putSite has the mesh keep that server running, and returns its port.
func (w *vendorMesh) putSite(t *testing.T, id string) int {
	t.Helper()
	port := testkit.ReservePort(t)
	request := contract.PutServiceRequest{EnvironmentID: id, Name: "web", Command: "site 127.0.0.1:$PORT", Port: port}
	_, err := w.PutService(testkit.Context(t), request)
	testkit.Must(t, err)
	return port
}

// vendorPreview is a mesh with one environment, in which the server runs.
type vendorPreview struct {
	*vendorMesh
	viewer sitetest.Viewer
	id     string
	port   int
}

func (p vendorPreview) tryExpose(t *testing.T, port int, access contract.PortAccess) (string, error) {
	exposed, err := p.ExposePort(testkit.Context(t), contract.ExposeRequest{EnvironmentID: p.id, Port: port, Access: access})
	return exposed.URL, err
}

func (p vendorPreview) expose(t *testing.T, port int, access contract.PortAccess) string {
	t.Helper()
	link, err := p.tryExpose(t, port, access)
	testkit.Must(t, err)
	return link
}

// requireDiscreet fails if a reply has a vendor's address, or a sandbox's id, which is also part of each of the stand-ins' tokens.
func (p vendorPreview) requireDiscreet(t *testing.T, reply sitetest.Reply) {
	t.Helper()
	for _, hidden := range []string{p.Made()[0].ID, "127.0.0.1", standin.APIKey} {
		if strings.Contains(fmt.Sprint(reply), hidden) {
			t.Errorf("the viewer is shown %s: %v", hidden, reply)
		}
	}
}

// requireServed checks a page, a redirect, a stream and a WebSocket.
func (p vendorPreview) requireServed(t *testing.T, link string) {
	t.Helper()
	origin := sitetest.Origin(link)
	seen := p.viewer.Send(t, http.MethodPost, sitetest.At(link, "/a%2Fb?c"), strings.NewReader("body"), "User-Agent", "Mozilla/5.0").Seen(t)
	testkit.Equal(t, "the request", []string{seen.URI, seen.Body}, []string{"/a%2Fb?c", sitetest.Digest(strings.NewReader("body"))})
	testkit.Equal(t, "the server gets the account's key", strings.Contains(fmt.Sprint(seen), standin.APIKey), false)

	moved := p.viewer.Get(t, sitetest.At(link, "/reply?status=302&Location="+url.QueryEscape("http://"+seen.Host+"/next")))
	testkit.Equal(t, "a redirect to the server's own host", moved.Header.Get("Location"), origin+"/next")
	p.requireDiscreet(t, moved)

	_, events := p.viewer.Open(t, http.MethodGet, sitetest.At(link, "/events"), nil)
	first, err := bufio.NewReader(events).ReadString('\n')
	testkit.Must(t, err)
	testkit.Equal(t, "the first line of a stream", first, "data: first\n")
	events.Close()

	socket, status := p.viewer.Socket(t, sitetest.At(link, "/socket"), "Origin", origin)
	testkit.Equal(t, "the WebSocket echoes", status == http.StatusSwitchingProtocols && sitetest.Echoes(t, socket), true)
}

func TestPreviewsOnAVendor(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, withSite(t, vendors.Start(t, name, standin.Settle)))
		w.HTTPURL, _ = w.StartBridge(t)
		p := vendorPreview{vendorMesh: w, viewer: sitetest.NewViewer(t, w.HTTPURL), id: w.NewEnvironment(t)}
		p.port = w.putSite(t, p.id)

		// From here on, the only worker is one that has seen neither the create nor its tokens.
		w.stopWorker()
		w.StartWorker(t, w.Open())

		t.Run("private", func(t *testing.T) {
			link, err := p.tryExpose(t, p.port, contract.PortPrivate)
			if name == tangle.Name {
				testkit.Refused(t, err, contract.Unsupported)
				testkit.Equal(t, "links at the vendor", w.Made()[0].Network().Links, 0)
				return
			}
			testkit.Must(t, err)
			p.requireServed(t, link)
			testkit.Equal(t, "the status without the token", p.viewer.Get(t, sitetest.Origin(link)).Status, http.StatusUnauthorized)
		})
		link := p.expose(t, p.port, contract.PortPublic)
		t.Run("public", func(t *testing.T) {
			p.requireServed(t, link)
			testkit.Equal(t, "public at the vendor", w.Made()[0].Network().PublicPorts, false)
			own := p.viewer.Get(t, sitetest.At(link, "/reply?status=502"))
			testkit.Equal(t, "the server's own 502", fmt.Sprint(own.Status, own.Notice()), "502")
		})
		t.Run("a request wakes it", func(t *testing.T) {
			_, err := w.Stop(testkit.Context(t), p.id)
			testkit.Must(t, err)
			testkit.Equal(t, "stopped at the vendor", w.Made()[0].Stopped(), true)
			p.requireServed(t, link)
			testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 1})
		})
		t.Run("reserved ports and forwarding are refused", func(t *testing.T) {
			for _, port := range w.Open().Describe().ReservedPorts {
				_, err := p.tryExpose(t, port, contract.PortPublic)
				testkit.Refused(t, err, contract.InvalidArgument)
			}
			forward := fmt.Sprintf("%s/v1/environments/%s/ports/%d", w.HTTPURL, p.id, p.port)
			refusal := p.viewer.Get(t, forward, "Authorization", "Bearer "+meshtest.Token(w.Tenant), "Upgrade", "websocket")
			testkit.Contains(t, "the refusal", refusal.Body, `"unsupported"`)
		})
		t.Run("a turn announces only its own port", func(t *testing.T) { requireOwnPorts(t, w, p.id, p.port) })
		t.Run("nothing listens", func(t *testing.T) {
			testkit.Must(t, w.DeleteService(testkit.Context(t), p.id, "web"))
			for _, closed := range []string{link, p.expose(t, testkit.ReservePort(t), contract.PortPublic)} {
				var page sitetest.Reply
				testkit.Eventually(t, "the bridge no longer goes by its last report", func() bool {
					page = p.viewer.Navigate(t, closed)
					return page.Notice() == "not_listening"
				})
				p.requireDiscreet(t, page)
			}
		})
	})
}

// requireOwnPorts has a turn start a second server beside a service, and checks what is announced and listed.
func requireOwnPorts(t *testing.T, w *vendorMesh, id string, servicePort int) {
	port := testkit.ReservePort(t)
	prompt := fmt.Sprintf("setsid site 127.0.0.1:%d </dev/null >port 2>&1 & until [ -s port ]; do sleep 0.01; done", port)
	transcript, _ := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: prompt}))
	// A turn does not wait for a look that is slow, so on a busy machine its own port may go unannounced.
	if opened := transcript.OpenedPorts(); len(opened) > 0 {
		testkit.Equal(t, "announced", opened, []int{port})
	}
	listed, err := w.Ports(testkit.Context(t), id)
	testkit.Must(t, err)
	var listening []int
	for _, found := range listed {
		if found.Listening {
			listening = append(listening, found.Port)
		}
	}
	testkit.Equal(t, "listening", listening, slices.Sorted(slices.Values([]int{port, servicePort})))
}
