package sandboxtest

import (
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Repository is a private git repository on the host's loopback. It needs the program git.
//
// Its file app/version.txt holds "1" at the tag v1, which is First; "2" on the
// default branch; "3" on the branch next; and "4" at refs/pull/7/head.
type Repository struct {
	// Address is for local.Config.EgressAllowPrivate.
	Address, URL, First string
}

// NewRepository serves a repository, to those who give the token as their password, until the test ends.
func NewRepository(t testing.TB, token string) Repository {
	git, err := exec.LookPath("git")
	testkit.Must(t, err)
	root := t.TempDir()
	build := exec.Command("sh", "-ec", `
		commit() { echo $1 > app/version.txt; git add .; git -c user.name=test -c user.email=test@example.com commit -qm $1; }
		git init -qb main repo; cd repo; mkdir app
		commit 1; git tag v1; git rev-parse HEAD; commit 2
		git checkout -qb next; commit 3
		git checkout -q --detach; commit 4; git update-ref refs/pull/7/head HEAD; git checkout -q main`)
	build.Dir, build.Env = root, []string{"HOME=" + root, "PATH=" + os.Getenv("PATH")}
	first, err := build.Output()
	testkit.Must(t, err)

	backend := &cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "HOME=" + root},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "the token "+password+" is wrong", http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return Repository{server.Listener.Addr().String(), server.URL + "/repo", strings.TrimSpace(string(first))}
}
