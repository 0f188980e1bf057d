//go:build integration

package mesh

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sitetest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestPreviewsSayWhyTheyDoNotAnswer(t *testing.T) {
	t.Parallel()
	p := startPreviews(t)

	t.Run("nothing listens", func(t *testing.T) {
		t.Parallel()
		link := p.expose(t, public(contract.ExposeRequest{EnvironmentID: p.NewEnvironment(t), Port: 1}))
		page := p.viewer.Navigate(t, link)
		noticed(t, page, http.StatusBadGateway, "not_listening")
		testkit.Contains(t, "page", page.Body, "<h1>Nothing is listening on this port</h1>")
		testkit.Equal(t, "lines for a program", strings.Count(p.viewer.Get(t, link).Body, "\n"), 1)
	})

	t.Run("the service keeps dying", func(t *testing.T) {
		t.Parallel()
		request := contract.PutServiceRequest{EnvironmentID: p.NewEnvironment(t), Name: "web", Command: "echo private; exit 1", Port: 1}
		_, err := p.PutService(testkit.Context(t), request)
		testkit.Refused(t, err, contract.FailedPrecondition)
		page := p.viewer.Navigate(t, p.expose(t, public(contract.ExposeRequest{EnvironmentID: request.EnvironmentID, Port: 1})))
		noticed(t, page, http.StatusBadGateway, "failing")
		testkit.Equal(t, "the page has the service's output", strings.Contains(page.Body, "private"), false)
	})

	t.Run("the server drops the connection", func(t *testing.T) {
		t.Parallel()
		_, link := p.site(t, p.NewEnvironment(t))
		noticed(t, p.viewer.Get(t, sitetest.At(link, "/cut")), http.StatusBadGateway, "no_reply")
		noticed(t, p.viewer.Get(t, sitetest.At(link, "/reply?status=502")), http.StatusBadGateway, "")
	})

	t.Run("the service is starting, for which a program waits", func(t *testing.T) {
		t.Parallel()
		id := p.NewEnvironment(t)
		p.Shell(t, id, "touch go")
		link := p.expose(t, public(contract.ExposeRequest{EnvironmentID: id, Port: p.serve(t, id, meshtest.Gate("go")+"; site :%d")}))
		p.Shell(t, id, "rm go")
		mustStop(t, p.Mesh, id)
		_, err := p.Wake(testkit.Context(t), id)
		testkit.Must(t, err)
		waited := make(chan sitetest.Reply, 1)
		go func() { waited <- p.viewer.Send(t, http.MethodPost, link, strings.NewReader("once")) }()
		noticed(t, p.viewer.Navigate(t, link), http.StatusServiceUnavailable, "starting")
		p.Shell(t, id, "touch go")
		testkit.Equal(t, "body", (<-waited).Seen(t).Body, sitetest.Digest(strings.NewReader("once")))
	})
}

func TestPreviewsWake(t *testing.T) {
	t.Parallel()
	p := startPreviews(t)
	db := p.Store(t)

	t.Run("open connections keep nothing awake, and a request wakes it", func(t *testing.T) {
		t.Parallel()
		id := p.NewEnvironmentFor(t, contract.CreateRequest{Idle: 3000})
		_, link := p.site(t, id)
		own := []string{"Origin", sitetest.Origin(link)}
		socket, _ := p.viewer.Socket(t, sitetest.At(link, "/socket"))
		p.viewer.Open(t, http.MethodGet, sitetest.At(link, "/events"), nil)
		testkit.Eventually(t, "the socket ends", func() bool { return !sitetest.Echoes(t, socket) })
		testkit.Equal(t, "reason", p.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonIdle)

		_, status := p.viewer.Socket(t, sitetest.At(link, "/socket"), own...)
		testkit.Equal(t, "status of the page's own socket", status, http.StatusServiceUnavailable)
		noticed(t, p.viewer.Get(t, link, "Agentmesh-Passive", "1"), http.StatusServiceUnavailable, "stopped")
		noticed(t, p.viewer.Get(t, sitetest.Origin(link)), http.StatusUnauthorized, "unauthenticated")
		testkit.Equal(t, "status", storetest.Environment(t, db, id).Value.Status(), contract.EnvironmentStopped)

		replies, _ := race(20, func(int) (sitetest.Reply, error) { return p.viewer.Get(t, link), nil })
		for _, reply := range replies {
			reply.Seen(t)
		}
	})

	t.Run("requests are use", func(t *testing.T) {
		t.Parallel()
		id := p.NewEnvironmentFor(t, contract.CreateRequest{Idle: 2000})
		_, link := p.site(t, id)
		before := storetest.Environment(t, db, id).Value
		testkit.Eventually(t, "use is recorded", func() bool {
			p.viewer.Get(t, link).Seen(t)
			now := storetest.Environment(t, db, id).Value
			return now.UsedAt.After(before.UsedAt) && now.Instance.Generation == before.Instance.Generation
		})
	})

	t.Run("an upload is use, and is cut when its port closes", func(t *testing.T) {
		t.Parallel()
		id := p.NewEnvironmentFor(t, contract.CreateRequest{Idle: 8000})
		request, link := p.site(t, id)
		began, hasEnded := time.Now(), p.viewer.Trickle(t, link)
		testkit.Eventually(t, "later use is recorded", func() bool {
			return storetest.Environment(t, db, id).Value.UsedAt.Sub(began) > 3*time.Second
		})
		testkit.Equal(t, "it has ended by itself", hasEnded(), false)
		testkit.Must(t, p.ClosePort(testkit.Context(t), id, request.Port))
		testkit.Eventually(t, "it is cut", hasEnded)
	})

	t.Run("the public wakes it only so often", func(t *testing.T) {
		t.Parallel()
		request, private := p.site(t, p.NewEnvironment(t))
		link := p.expose(t, public(request))
		for range model.PublicWakeBurst {
			mustStop(t, p.Mesh, request.EnvironmentID)
			replies, _ := race(4, func(int) (sitetest.Reply, error) { return p.viewer.Get(t, link), nil })
			for _, reply := range replies {
				reply.Seen(t)
			}
		}
		mustStop(t, p.Mesh, request.EnvironmentID)
		noticed(t, p.viewer.Get(t, link), http.StatusTooManyRequests, "woken_too_often")
		p.viewer.Get(t, private).Seen(t)
	})

	t.Run("a forwarded connection wakes it, and each direction ends by itself", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), p.NewEnvironment(t)
		port := p.serve(t, id, "site 127.0.0.1:%d tcp")
		mustStop(t, p.Mesh, id)
		conn, err := p.DialPort(ctx, id, port)
		testkit.Must(t, err)
		defer conn.Close()
		_, err = io.Copy(conn, sitetest.Noise(5<<20))
		testkit.Must(t, err)
		testkit.Must(t, conn.CloseWrite())
		answer, err := io.ReadAll(conn)
		testkit.Must(t, err)
		testkit.Equal(t, "answer", string(answer), sitetest.Digest(sitetest.Noise(5<<20)))

		_, err = p.DialPort(ctx, id, 1)
		testkit.Refused(t, err, contract.FailedPrecondition)
	})
}

func TestPreviewsOutlastTheirRoles(t *testing.T) {
	t.Parallel()
	p, ctx := newPreviews(t), testkit.Context(t)
	p.StartCoordinator(t)
	stopWorker := p.StartWorker(t, p.Provider)
	firstURL, stopFirst := p.StartBridge(t)
	secondURL, _ := p.StartBridge(t)
	first, second := sitetest.NewViewer(t, firstURL), sitetest.NewViewer(t, secondURL)
	request, link := p.site(t, p.NewEnvironment(t))
	origin, cookie := sitetest.Origin(link), []string{"Cookie", cookieOf(first.Navigate(t, link))}

	// A bridge that stops does not wait for its viewers, not even for one that has stalled.
	first.Open(t, http.MethodGet, origin+"/bytes", nil, cookie...)
	socket, _ := first.Socket(t, origin+"/socket", cookie...)
	stopFirst()
	testkit.Equal(t, "echo without a bridge", sitetest.Echoes(t, socket), false)

	_, download := second.Open(t, http.MethodGet, origin+"/bytes", nil, cookie...)
	stopWorker()
	_, err := io.Copy(io.Discard, download)
	testkit.Equal(t, "end of a download", fmt.Sprint(err), io.ErrUnexpectedEOF.Error())
	noticed(t, second.Navigate(t, origin, cookie...), http.StatusServiceUnavailable, "unreachable")
	p.StartWorker(t, p.Provider)
	second.Get(t, origin, cookie...).Seen(t)

	mustStop(t, p.Mesh, request.EnvironmentID)
	release := p.Provider.Hold(meshtest.BeforeWake)
	page := second.Navigate(t, origin, cookie...)
	noticed(t, page, http.StatusServiceUnavailable, "waking")
	testkit.Contains(t, "page", page.Body, "<h1>The environment is waking</h1>")
	release()
	second.Get(t, origin, cookie...).Seen(t)

	mustStop(t, p.Mesh, request.EnvironmentID)
	p.Provider.On(meshtest.BeforeWake, func(context.Context) error { return contract.Errorf(contract.ProviderFailed, "no") })
	noticed(t, second.Get(t, origin, cookie...), http.StatusServiceUnavailable, "wake_failed")
	p.Provider.On(meshtest.BeforeWake, nil)

	// The record says that the instance is over while its sandbox still runs, as on a host that has been given up.
	socket, _ = second.Socket(t, origin+"/socket", cookie...)
	testkit.Equal(t, "echo", sitetest.Echoes(t, socket), true)
	_, err = p.Store(t).Environments.Update(ctx, p.Tenant, request.EnvironmentID, func(env *model.Environment) error {
		env.Instance.Generation++
		return nil
	})
	testkit.Must(t, err)
	testkit.Eventually(t, "the earlier instance's socket ends", func() bool { return !sitetest.Echoes(t, socket) })
}
