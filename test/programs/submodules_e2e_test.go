//go:build e2e

package programs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

const largeFile = "the content of a large file\n"

// gitServer serves the repositories in a directory, and one object of Git LFS. Those whose
// names begin with "private" need its token. It is on the host's loopback.
type gitServer struct {
	*httptest.Server
	// offered counts the requests that came with any credentials.
	offered atomic.Int64
}

func newGitServer(t *testing.T, root, token string) *gitServer {
	git, err := exec.LookPath("git")
	testkit.Must(t, err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "HOME=" + root, "REMOTE_USER=whoever-pushes"},
	}
	s := &gitServer{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, offered := r.BasicAuth()
		if offered {
			s.offered.Add(1)
		}
		switch {
		case strings.HasPrefix(r.URL.Path, "/private") && password != token:
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "who are you?", http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "/objects/batch"):
			w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
			fmt.Fprintf(w, `{"objects":[{"oid":"%x","size":%d,"actions":{"download":{"href":"http://%s%s%[1]x"}}}]}`,
				sha256.Sum256([]byte(largeFile)), len(largeFile), r.Host, strings.TrimSuffix(r.URL.Path, "batch"))
		case strings.Contains(r.URL.Path, "/lfs/objects/"):
			fmt.Fprint(w, largeFile)
		default:
			body, _ := io.ReadAll(r.Body) // CGI needs a length, which a large push does not have.
			r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
			backend.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(s.Close)
	s.URL = strings.Replace(s.URL, "127.0.0.1", local.HostLoopback, 1) // git-lfs would not take a loopback address to the proxy.
	return s
}

// repositories builds private-app. Its branch main has submodules by a relative URL, by SSH and on another origin,
// one of which has a submodule of its own. Its other branches need the token on that other origin.
const repositories = `
export GIT_CONFIG_NOSYSTEM=1
begin() { cd "$HOME"; git init -qb main $1; cd $1; echo $1 > name; git add name; }
commit() { git -c user.name=test -c user.email=test@example.com commit -qm commit; }
submodule() {
	git config -f .gitmodules submodule.$1.path $1; git config -f .gitmodules submodule.$1.url $3; git add .gitmodules
	git update-index --add --cacheinfo 160000,$(git -C ../$2 rev-parse HEAD),$1
}
large() { echo 'large filter=lfs -text' > .gitattributes; printf %s "$POINTER" > large; git add large .gitattributes; }
begin public; commit
begin private-inner; commit
begin private-lib; submodule inner private-inner ../private-inner; large; commit
begin private-app; large
submodule lib private-lib ../private-lib; submodule ssh private-inner git@$HOST:private-inner; submodule other public $OTHER/public
commit
git checkout -qb foreign-submodule; submodule foreign private-inner $OTHER/private-inner; commit
git checkout -qb foreign-lfs main; git config -f .lfsconfig lfs.url $OTHER/private-lfs; git add .lfsconfig; commit
git checkout -q main`

const gitToken = "planted-git-token"

// serveRepositories builds the repositories in root, and serves them at two origins.
func serveRepositories(t *testing.T, root string) (own, other *gitServer) {
	own, other = newGitServer(t, root, gitToken), newGitServer(t, root, gitToken)
	pointer := fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n",
		sha256.Sum256([]byte(largeFile)), len(largeFile))
	build := exec.Command("sh", "-ec", repositories)
	build.Env = []string{
		"HOME=" + root, "PATH=" + os.Getenv("PATH"), "OTHER=" + other.URL,
		"POINTER=" + pointer, "HOST=" + local.HostLoopback,
	}
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return own, other
}

// It needs git and git-lfs.
func TestE2ECloneFetchesSubmodulesAndLFS(t *testing.T) {
	t.Parallel()
	own, other := serveRepositories(t, t.TempDir())
	d := startDev(t, "--egress-allow-private", own.Listener.Addr().String()+","+other.Listener.Addr().String())
	d.putSecret(t, "GIT", gitToken)
	create := func(ref, options string) (string, error) {
		reply, err := d.SendCreate(t, fmt.Sprintf(
			`{"input":{"workspace":{"repoUrl":"%s/private-app","gitRef":%q,"providerOptions":{"gitSecret":"GIT"%s}}}}`,
			own.URL, ref, options))
		return reply.Environment.ID, err
	}

	id, err := create("main", "")
	testkit.Must(t, err)
	files := d.Shell(t, id, "cat lib/name lib/inner/name ssh/name other/name large lib/large; git status -s")
	testkit.Equal(t, "the files, and no changes", files,
		"private-lib\nprivate-inner\nprivate-inner\npublic\n"+largeFile+largeFile)
	d.Shell(t, id, "! grep -rs plante[d] . /tmp ~")

	for ref, option := range map[string]string{"foreign-submodule": "gitSubmodules", "foreign-lfs": "gitLfs"} {
		_, err := create(ref, "")
		testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.ProviderFailed).Message, option+" to false")
		_, err = create(ref, `,"`+option+`":false`)
		testkit.Must(t, err)
	}
	testkit.Equal(t, "credentials that another origin got", other.offered.Load(), 0)
}
