package gateway

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

const gitPassword = "the-token-of-git"

var gitLogin = "Basic " + base64.StdEncoding.EncodeToString([]byte("user:"+gitPassword))

func gitRig(t *testing.T, handler http.HandlerFunc) *rig {
	access := &providers.GitAccess{Branches: []string{"agent/*", "fix.1"}, CloneToken: "cloning"}
	return newRig(t, providers.Route{URL: "/org/app", Header: map[string]string{"Authorization": gitLogin}, Git: access}, nil, handler)
}

func pushOf(capabilities string, refs ...string) string {
	var lines string
	for _, ref := range refs {
		lines += packet(strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " " + ref + capabilities + "\n")
		capabilities = ""
	}
	return lines + "0000PACK"
}

func TestAPushChangesOnlyItsBranches(t *testing.T) {
	r := gitRig(t, func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		fmt.Fprint(w, request.Header.Get("Authorization") == gitLogin, string(body))
	})
	push := func(body string, header ...string) string {
		return r.send(t, http.MethodPost, "/org/app.git/git-receive-pack", body, header...)
	}
	const report = "\x00 report-status"
	for _, allowed := range []string{
		pushOf(report, "refs/heads/agent/fix"), pushOf(report, "refs/heads/agent/a/b", "refs/heads/fix.1"),
		packet("shallow "+strings.Repeat("b", 40)) + pushOf(report, "refs/heads/agent/é"), "0000",
	} {
		testkit.Equal(t, "the reply", push(allowed), "200 true"+allowed)
	}

	sent := r.requests.Load()
	for _, ref := range []string{
		"refs/heads/main", "refs/heads/agent", "refs/heads/agent/", "refs/heads/my/agent/fix", "refs/heads/fixx1", "refs/tags/agent/fix",
		"agent/fix", "HEAD", "refs/heads/agent/../main", "refs/heads/agent//fix", "refs/heads/agent/fix%submit", "refs/for/agent/fix",
	} {
		testkit.Contains(t, ref, push(pushOf(report, "refs/heads/agent/fix", ref)),
			"ng "+ref+" agentmesh: gitPush lets this environment push only to these branches: agent/*, fix.1",
			"ng refs/heads/agent/fix agentmesh: another ref")
	}
	testkit.Contains(t, "with options", push(pushOf(report+" push-options", "refs/heads/agent/fix")), "push options are not passed on")
	testkit.Contains(t, "in a band", push(pushOf(report+" side-band-64k", "refs/heads/main")), "200 0013\x01000eunpack ok\n")
	for _, unreadable := range []string{
		"", "00", "0001", "zzzz", "00ffshort", packet("push-cert\x00 report-status") + "0000",
		pushOf("\nrefs/heads/main", "refs/heads/agent/a"),
	} {
		testkit.Contains(t, unreadable, push(unreadable), "403")
	}
	testkit.Contains(t, "compressed", push("0000", "Content-Encoding", "gzip"), "403")
	testkit.Equal(t, "refused pushes that reached the server", r.requests.Load()-sent, 0)
}

func TestOnlyTheCloneFetchesOtherRepositories(t *testing.T) {
	r := gitRig(t, func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, request.Header.Get("X-Http-Method-Override"))
	})
	for request, want := range map[[2]string]string{
		{"GET /org/app/info/refs?service=git-receive-pack", ""}:         "200",
		{"POST /org/app.git/git-upload-pack", ""}:                       "200",
		{"PUT /org/app.git/info/lfs/objects/abc/12", ""}:                "200",
		{"GET /org/lib/info/refs?service=git-upload-pack", "cloning"}:   "200",
		{"GET /org/lib/info/refs?service=git-upload-pack", "guessed"}:   "403",
		{"GET /org/app2/info/refs?service=git-upload-pack", ""}:         "403",
		{"GET /org/lib/info/refs?service=git-receive-pack", "cloning"}:  "403",
		{"POST /org/lib/git-receive-pack", "cloning"}:                   "403",
		{"POST /org/app/info/lfs/objects/x/git-receive-pack", ""}:       "403",
		{"GET /org/app/../lib/info/refs?service=git-upload-pack", ""}:   "400",
		{"GET /org/app/settings", ""}:                                   "403",
		{"GET /api/user", "cloning"}:                                    "403",
		{"PUT /org/app/HEAD", ""}:                                       "403",
		{"DELETE /org/app/info/lfs/objects/abc", ""}:                    "403",
		{"POST /org/app/info/refs?service=git-upload-pack&_method=PUT"}: "403",
	} {
		method, path, _ := strings.Cut(request[0], " ")
		reply := r.send(t, method, path, "", CloneHeader, request[1], "X-Http-Method-Override", "DELETE")
		testkit.Equal(t, request[0], []any{reply[:3], strings.Contains(reply, "DELETE")}, []any{want, false})
	}
}

func TestGitsTokenIsInNoReply(t *testing.T) {
	r := gitRig(t, func(w http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/org/app/info/refs":
			http.Redirect(w, request, "/org/moved/info/refs", http.StatusMovedPermanently)
		case "/org/app/git-upload-pack":
			http.Error(w, "no such token: "+gitPassword, http.StatusUnauthorized)
		case "/org/app/HEAD":
			http.Error(w, "no such token: "+gitPassword, http.StatusNotFound)
		default:
			fmt.Fprintf(w, `{"objects":[{"size":3,"actions":{"upload":{"href":"http://%s/org/app.git/gitlab-lfs/objects/abc/3",`+
				`"header":{"Authorization":%q}}}},{"actions":{"download":{"href":"https://store.test/abc","header":{"A":%[2]q}}}}]}`,
				request.Host, gitLogin)
		}
	})
	testkit.Contains(t, "moved", r.send(t, http.MethodGet, "/org/app/info/refs", ""),
		`403 agentmesh: the repository's server redirects to "/org/moved"`)
	testkit.Contains(t, "refused", r.send(t, http.MethodPost, "/org/app/git-upload-pack", ""), "403", "refused the token")
	testkit.Equal(t, "quoted", r.send(t, http.MethodGet, "/org/app/HEAD", ""), "404 no such token: [redacted]\n")
	testkit.Contains(t, "a batch", r.send(t, http.MethodPost, "/org/app.git/info/lfs/objects/batch", "{}"),
		`{"href":"`+r.url+`/org/app.git/gitlab-lfs/objects/abc/3","header":{}}},"size":3`,
		`{"href":"https://store.test/abc","header":{"A":"[redacted]"}}`)
}
