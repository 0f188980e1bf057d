package sandboxtest

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

const fetchName = "fetch"

// FetchArgument makes the test's executable act as fetch under any name. A URL follows it.
const FetchArgument = "--fetch"

// InstallFetch gives the sandboxes of a data directory the command "fetch URL",
// which prints a reply's status, a space, and its body as that arrives. It is
// the test's own executable, so that tests need no curl.
func InstallFetch(t testing.TB, dir string) { InstallSelf(t, dir, fetchName) }

// InstallSelf gives the sandboxes of a data directory the test's own executable, as a command of the given name.
func InstallSelf(t testing.TB, dir, name string) {
	self, err := os.Executable()
	testkit.Must(t, err)
	path := filepath.Join(local.AgentsDir(local.Config{Dir: dir}), "bin", name)
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	if os.Link(self, path) != nil {
		content, err := os.ReadFile(self)
		testkit.Must(t, err)
		testkit.WriteProgram(t, path, content)
	}
}

func init() {
	if len(os.Args) < 2 || !slices.Contains([]string{fetchName, FetchArgument}, os.Args[len(os.Args)-2]) {
		return
	}
	if err := fetch(os.Args[len(os.Args)-1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

func fetch(target string) error {
	// Unlike http.ProxyFromEnvironment, this exempts loopback only if NO_PROXY does.
	proxy := func(r *http.Request) (*url.URL, error) {
		if slices.Contains(strings.Split(os.Getenv("NO_PROXY"), ","), r.URL.Hostname()) {
			return nil, nil
		}
		return url.Parse(os.Getenv("HTTP_PROXY"))
	}
	response, err := (&http.Client{Transport: &http.Transport{Proxy: proxy}, Timeout: testkit.Timeout}).Get(target)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Print(response.StatusCode, " ")
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
