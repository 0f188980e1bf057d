package preview

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
)

// notice is what the bridge says in place of a reply from the sandbox. Anybody who has the URL may read it,
// so it holds nothing from the environment.
type notice struct {
	// code names the notice in the header Agentmesh-Notice, and in metrics.
	code        string
	status      int
	title, text string
	// retryAfter is in seconds.
	retryAfter int
	// passing says that the cause should go away within moments, so that a request may wait for that.
	passing bool
	// final says that only a new URL helps, so that the page need not look again.
	final bool
	// delivered says that the request has reached the server, and may be what that fails on.
	delivered bool
}

func (n notice) Error() string { return n.title + ". " + n.text }

var (
	noticeClosed = notice{
		code: "closed", status: http.StatusNotFound, final: true,
		title: "There is no preview here", text: "Its port has been closed, its environment has ended, or the address is wrong.",
	}
	noticeNoToken = notice{
		code: "unauthenticated", status: http.StatusUnauthorized, final: true,
		title: "This preview is private", text: "The link is wrong or has expired, or the browser has refused its cookie. Get a new link.",
	}
	noticeForeign = notice{
		code: "foreign_origin", status: http.StatusForbidden, final: true,
		title: "This preview is private", text: "Only its own pages may open WebSockets to it, or send it requests that change something.",
	}
	noticeUnsupported = notice{
		code: "unsupported", status: http.StatusNotImplemented, final: true,
		title: "This preview cannot be shown", text: "The sandbox in which the environment runs now does not offer it. See provider.list.",
	}
	noticeWaking = notice{
		code: "waking", status: http.StatusServiceUnavailable, retryAfter: 1, passing: true,
		title: "The environment is waking", text: "The preview appears as soon as it is ready.",
	}
	noticeStarting = notice{
		code: "starting", status: http.StatusServiceUnavailable, retryAfter: 1, passing: true,
		title: "The service is starting", text: "The preview appears as soon as it accepts connections.",
	}
	noticeStopped = notice{
		code: "stopped", status: http.StatusServiceUnavailable,
		title: "The environment is stopped", text: "Reload the page to wake it.",
	}
	noticeCannotWake = notice{
		code: "wake_failed", status: http.StatusServiceUnavailable,
		title: "The environment could not wake", text: "Reload the page to try again. Its owner gets the cause from env.wake.",
	}
	noticeWokenTooOften = notice{
		code: "woken_too_often", status: http.StatusTooManyRequests, retryAfter: 60,
		title: "The environment is stopped", text: "Visitors have woken it too often. Reload the page in a minute.",
	}
	noticeNotListening = notice{
		code: "not_listening", status: http.StatusBadGateway,
		title: "Nothing is listening on this port", text: "Start a server on it. If it is put as a service, it survives a stop.",
	}
	noticeFailing = notice{
		code: "failing", status: http.StatusBadGateway,
		title: "The service keeps dying", text: "It is started again every few seconds. Its owner finds its output with service.logs.",
	}
	noticeBroken = notice{
		code: "no_reply", status: http.StatusBadGateway,
		title: "The server did not answer", text: "It closed the connection, or does not speak plain HTTP.",
	}
	noticeTooSlow = notice{
		code: "no_reply", status: http.StatusBadGateway, delivered: true,
		title: "The server did not answer", text: "It has been silent for five minutes.",
	}
	noticeUnreachable = notice{
		code: "unreachable", status: http.StatusServiceUnavailable, retryAfter: 2,
		title: "The sandbox cannot be reached", text: "Its worker may be restarting. The preview appears as soon as that is over.",
	}
	noticeBusy = notice{
		code: "busy", status: http.StatusServiceUnavailable, retryAfter: 5,
		title: "This preview has too many viewers", text: "It appears as soon as there is room.",
	}
)

//go:embed notice.html
var pageSource string

var page = template.Must(template.New("notice").Parse(pageSource))

// write gives a person a page, and a program one line. The page goes on asking, and reloads once the sandbox's server answers.
func (n notice) write(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Agentmesh-Notice", n.code)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	if n.retryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(n.retryAfter))
	}
	if !isNavigation(r) || r.Header.Get(passiveHeader) != "" {
		header.Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(n.status)
		fmt.Fprintln(w, n.Error())
		return
	}
	nonce := rand.Text()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy",
		fmt.Sprintf("default-src 'none'; connect-src 'self'; script-src 'nonce-%s'; style-src 'nonce-%[1]s'", nonce))
	w.WriteHeader(n.status)
	// This fails only if the viewer has left.
	_ = page.Execute(w, map[string]any{
		"Code": n.code, "Title": n.title, "Text": n.text, "Final": n.final, "Delivered": n.delivered, "Nonce": nonce,
	})
}
