//go:build e2e

package local_test

import (
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// firstHour is what every project goes through. A project's build.sh installs its dependency, builds and tests,
// and its serve.sh answers on port 3000 with the dependency's greeting.
const firstHour = `set -ex
git clone -q "$MIRROR/git/$PROJECT" app
cd app
sh -ex build.sh
sh -e serve.sh > /tmp/server.log 2>&1 &
trap 'cat /tmp/server.log >&2' EXIT
until curl -s -o /dev/null http://localhost:3000/; do kill -0 $!; sleep 0.1; done
for host in localhost 0.0.0.0 "$(hostname)"; do [ "$(curl -sS "http://$host:3000/")" = hello ]; done
echo done > NOTES
git add NOTES
git commit -qm 'Take notes'
git push -q`

// Each folder of testdata/firsthour is a toolchain. Its publish.sh runs outside the sandbox, and puts a package into the
// mirror. Its app is the repository that the sandbox clones.
func TestE2EFirstHour(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	mirror, repositories := t.TempDir(), t.TempDir()
	git, err := exec.LookPath("git")
	testkit.Must(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(mirror)))
	mux.Handle("/git/", &cgi.Handler{Path: git, Root: "/git", Args: []string{"http-backend"}, Env: []string{
		"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=developer",
	}})
	behindCompanyProxy(t, mux)
	dir := sandboxtest.Dir(t)
	provider := likeAWorker(t, local.Config{Dir: dir, Share: toolchainsOutsideTheSystem(t)})

	projects, err := os.ReadDir("testdata/firsthour")
	testkit.Must(t, err)
	t.Run("projects", func(t *testing.T) {
		for _, project := range projects {
			t.Run(project.Name(), func(t *testing.T) {
				t.Parallel()
				publish(t, project.Name(), mirror, repositories)
				fresh := spec()
				fresh.Input.Egress = &contract.Egress{Mode: contract.EgressStrict, AllowDomains: []string{companyHost}}
				fresh.Input.Env = map[string]string{"MIRROR": "https://" + companyHost, "PROJECT": project.Name()}
				b := create(t, provider, dir, fresh)
				reply, err := b.Exec(t.Context(), b.id, providers.Command{Script: firstHour, Timeout: contract.ToMillis(5 * time.Minute)})
				testkit.Must(t, err)
				if reply.ExitCode != 0 {
					t.Errorf("exit code %d:\n%s\n%s", reply.ExitCode, reply.Stdout, reply.Stderr)
				}
				testkit.Must(t, b.Destroy(testkit.Context(t), b.id))
			})
		}
	})
}

// toolchainsOutsideTheSystem returns what an operator would share on this machine: a Go or a Node that is not under /usr.
func toolchainsOutsideTheSystem(t *testing.T) (dirs []string) {
	for _, program := range []string{"go", "node"} {
		path, err := exec.LookPath(program)
		testkit.Must(t, err)
		path, err = filepath.EvalSymlinks(path)
		testkit.Must(t, err)
		if !strings.HasPrefix(path, "/usr/") {
			dirs = append(dirs, filepath.Dir(filepath.Dir(path)))
		}
	}
	return dirs
}

func publish(t *testing.T, project, mirror, repositories string) {
	scratch := t.TempDir()
	testkit.Must(t, os.CopyFS(scratch, os.DirFS(filepath.Join("testdata/firsthour", project))))
	cmd := exec.CommandContext(t.Context(), "sh", "-exc", `
		mkdir "$OUT"
		sh -ex publish.sh
		cd app
		git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Start
		git clone -q --bare . "$REPOSITORY"`)
	cmd.Dir = scratch
	cmd.Env = []string{
		"PATH=/usr/bin:/bin:" + os.Getenv("PATH"), "HOME=" + scratch, "GIT_CONFIG_NOSYSTEM=1", "MIRROR=https://" + companyHost,
		"OUT=" + filepath.Join(mirror, project), "REPOSITORY=" + filepath.Join(repositories, project),
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
}

func TestE2EGitHasAnIdentityThatTheUserCanChange(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		reply := b.exec(t, `set -e; git init -qb main
			HOME=/nowhere git commit -q --allow-empty -m one; GIT_CONFIG_NOSYSTEM=1 git commit -q --allow-empty -m one
			git config --global user.name Ada; git config user.email ada@example.com; git commit -q --allow-empty -m two
			git log --format='%an %ae %cn'`)
		want := "Ada ada@example.com Ada\n" + strings.Repeat("agent agent@sandbox.invalid agent\n", 2)
		testkit.Equal(t, "authors", reply, contract.ExecReply{Stdout: want})
	})
}

func TestE2EGlobalInstallsGoBelowTheHome(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	for _, unconfined := range []bool{false, true} {
		dir := sandboxtest.Dir(t)
		provider := likeAWorker(t, local.Config{Dir: dir, Share: toolchainsOutsideTheSystem(t), Unconfined: unconfined})
		create(t, provider, dir, spec()).holds(t, map[string]string{"npm installs a tool on " + provider.Describe().Name: `set -e
			[ "$(npm prefix -g)" = "$HOME/.local" ]
			mkdir tool; echo '{"name": "tool", "version": "1.0.0", "bin": "tool.sh"}' > tool/package.json
			printf '#!/bin/sh\necho ran\n' > tool/tool.sh
			npm install --offline -g ./tool
			[ "$(tool)" = ran ]
			npm config set prefix ~/mine
			[ "$(npm prefix -g)" = "$HOME/mine" ]`})
	}
}
