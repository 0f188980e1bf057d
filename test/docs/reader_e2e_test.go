//go:build e2e

package docs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// cloneURL is where the tutorial clones from. Git is set to fetch it from a snapshot of this checkout.
const cloneURL = "https://github.com/agentmesh/agentmesh.git"

// buildTimeout allows for a build with cold caches.
const buildTimeout = 10 * time.Minute

// snapshot returns a new git repository with this checkout's files, including changes that are not committed.
// The programs are built in it.
func snapshot(t *testing.T) string {
	const script = `
		git init -q "$0"
		git --git-dir "$0/.git" --work-tree . add -A
		cd "$0"
		git -c user.name=test -c user.email=test@invalid commit -qm snapshot
		git reset -q --hard
		make build`
	ctx, cancel := context.WithTimeout(t.Context(), buildTimeout)
	defer cancel()
	repository := t.TempDir()
	shell := exec.CommandContext(ctx, "sh", "-ec", script, repository)
	shell.Dir, shell.WaitDelay = root, time.Second
	shell.Env = append(goCaches(t), "HOME="+t.TempDir(), "PATH="+os.Getenv("PATH"))
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("take a snapshot of the checkout and build it: %v\n%s", err, output)
	}
	return repository
}

// reader follows a page from top to bottom, as a new user with an empty home would.
//
// A block of the kind "sh" holds commands. A block of the kind "text" after it shows their whole output,
// in which "…" stands for any text. The test fails if it ends before it has used every block.
type reader struct {
	t      *testing.T
	blocks []block
	// origin is the snapshot that stands for cloneURL.
	origin string
	// dir is the folder that the reader's terminals are in, and env holds all their variables.
	dir string
	env []string
	// data is the data directory of the reader's mesh.
	data string
}

func newReader(t *testing.T, origin, path string) *reader {
	r := &reader{t: t, blocks: readPage(t, path).blocks, origin: origin, dir: t.TempDir()}
	r.data = filepath.Join(r.dir, ".local/state/agentmesh")
	// The link lets sandboxtest find the sandboxes under the reader's home, and remove them.
	testkit.Must(t, os.MkdirAll(filepath.Dir(r.data), 0o700))
	testkit.Must(t, os.Symlink(sandboxtest.Dir(t), r.data))
	r.env = append(goCaches(t), "HOME="+r.dir, "PATH="+os.Getenv("PATH"),
		fmt.Sprint("AGENTMESH_HTTP_PORT=", testkit.ReservePort(t)), fmt.Sprint("AGENTMESH_NATS_PORT=", testkit.ReservePort(t)),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+origin+".insteadOf", "GIT_CONFIG_VALUE_0="+cloneURL)
	t.Cleanup(func() {
		if len(r.blocks) > 0 && !t.Failed() {
			t.Errorf("the test of %s has not used this block:\n%s", path, r.blocks[0].text)
		}
	})
	return r
}

// goCaches returns the variables that let a build in another home use this machine's caches and module proxy.
func goCaches(t *testing.T) []string {
	var variables []string
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOPROXY"} {
		value, err := exec.Command("go", "env", name).Output()
		testkit.Must(t, err)
		variables = append(variables, name+"="+strings.TrimSpace(string(value)))
	}
	return variables
}

// enterClone changes to the folder that "git clone" has made. It copies the built programs there,
// so that the page's "make run" finds them up to date and need not link them again.
func (r *reader) enterClone() {
	r.dir = filepath.Join(r.dir, "agentmesh")
	r.open(`cp -R "$BUILT" .`, "BUILT="+filepath.Join(r.origin, "bin")).finish(0)
}

// take returns the next block, which must be of the given kind and begin with the given text.
func (r *reader) take(kind, beginning string) string {
	r.t.Helper()
	if len(r.blocks) == 0 || r.blocks[0].kind != kind || !strings.HasPrefix(r.blocks[0].text, beginning) {
		r.t.Fatalf("expected a block of the kind %q that begins with %q, but the page has left: %.200q", kind, beginning, r.blocks)
	}
	text := r.blocks[0].text
	r.blocks = r.blocks[1:]
	return text
}

// start types the next block of commands into a new terminal.
func (r *reader) start(beginning string, variables ...string) *terminal {
	r.t.Helper()
	term := r.open(r.take("sh", beginning), variables...)
	if len(r.blocks) > 0 && r.blocks[0].kind == "text" {
		term.shown = r.take("text", "")
	}
	return term
}

// run types the next block of commands, checks that they succeed as the page shows, and returns their output.
func (r *reader) run(beginning string, variables ...string) string {
	r.t.Helper()
	return r.start(beginning, variables...).finish(0)
}

// open runs a script in a new terminal. The script stops at its first command that fails.
func (r *reader) open(script string, variables ...string) *terminal {
	r.t.Helper()
	screen, err := os.Create(filepath.Join(r.t.TempDir(), "screen"))
	testkit.Must(r.t, err)
	defer screen.Close()
	shell := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
	shell.Dir, shell.Stdout, shell.Stderr = r.dir, screen, screen
	shell.Env = slices.Concat(r.env, variables)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testkit.Must(r.t, shell.Start())

	term := &terminal{t: r.t, script: script, shown: "…", shell: shell, screen: screen.Name(), ended: make(chan struct{})}
	go func() {
		defer close(term.ended)
		_ = shell.Wait() // The status is read from ProcessState.
	}()
	r.t.Cleanup(func() {
		if !term.hasEnded() {
			term.stop(syscall.SIGKILL)
		}
		if r.t.Failed() {
			r.t.Logf("$ %s\n%.4000s", script, term.output())
		}
	})
	return term
}
