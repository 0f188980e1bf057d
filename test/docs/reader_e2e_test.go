//go:build e2e

package docs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// cloneURL is where the tutorial clones from. Git is set to fetch it from a snapshot of this checkout.
const cloneURL = "https://github.com/agentmesh/agentmesh.git"

// reader follows a page from top to bottom, as a new user with an empty home would.
//
// A block of the kind "sh" holds commands. A block of the kind "text" after it shows their whole output,
// in which "…" stands for any text. The test fails if it ends before it has used every block.
type reader struct {
	t      *testing.T
	blocks []block
	// dir is the folder that the reader's terminals are in, and env holds all their variables.
	dir string
	env []string
	// data is the data directory of the reader's mesh.
	data string
}

func newReader(t *testing.T, path string) *reader {
	r := &reader{t: t, blocks: readPage(t, path).blocks, dir: t.TempDir()}
	r.data = filepath.Join(r.dir, ".local/state/agentmesh")
	// The link lets sandboxtest find the sandboxes under the reader's home, and remove them.
	testkit.Must(t, os.MkdirAll(filepath.Dir(r.data), 0o700))
	testkit.Must(t, os.Symlink(sandboxtest.Dir(t), r.data))
	r.env = append(goCaches(t), "HOME="+r.dir, "PATH="+os.Getenv("PATH"),
		fmt.Sprint("AGENTMESH_HTTP_PORT=", testkit.ReservePort(t)), fmt.Sprint("AGENTMESH_NATS_PORT=", testkit.ReservePort(t)),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+snapshot(t)+".insteadOf", "GIT_CONFIG_VALUE_0="+cloneURL)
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

// snapshot returns a new git repository that holds this checkout's files, with any changes that are not committed.
func snapshot(t *testing.T) string {
	repository := t.TempDir()
	git := exec.Command("sh", "-ec", "git init -q; git add -A; git -c user.name=test -c user.email=test@invalid commit -qm snapshot")
	git.Dir = root
	git.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_DIR=" + repository, "GIT_WORK_TREE=."}
	if output, err := git.CombinedOutput(); err != nil {
		t.Fatalf("take a snapshot of the checkout: %v\n%s", err, output)
	}
	return repository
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

// terminal is a running script, with all the processes that Ctrl-C would reach.
type terminal struct {
	t      *testing.T
	script string
	// shown is the output as the page shows it.
	shown  string
	shell  *exec.Cmd
	screen string
	ended  chan struct{}
}

func (term *terminal) output() string {
	text, err := os.ReadFile(term.screen)
	testkit.Must(term.t, err)
	return strings.TrimSpace(string(text))
}

func (term *terminal) hasEnded() bool {
	select {
	case <-term.ended:
		return true
	default:
		return false
	}
}

// shows reports whether the whole output so far fits a pattern, in which "…" stands for any text.
func (term *terminal) shows(pattern string) bool {
	return regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*") + "$").MatchString(term.output())
}

// await waits until the output fits a pattern.
func (term *terminal) await(pattern string) *terminal {
	term.t.Helper()
	testkit.Eventually(term.t, fmt.Sprintf("%q prints %q", term.script, pattern), func() bool {
		if term.hasEnded() && !term.shows(pattern) {
			term.t.Fatalf("%q ended, and its output is not:\n%s", term.script, pattern)
		}
		return term.shows(pattern)
	})
	return term
}

// awaitShown waits until a script that keeps running has printed what the page shows.
func (term *terminal) awaitShown() *terminal {
	term.t.Helper()
	return term.await(term.shown)
}

// finish waits for the end, checks the exit status and that the output is as the page shows, and returns the output.
func (term *terminal) finish(status int) string {
	term.t.Helper()
	testkit.Eventually(term.t, fmt.Sprintf("%q ends", term.script), term.hasEnded)
	if got := term.shell.ProcessState.ExitCode(); got != status {
		term.t.Fatalf("%q exited with %d, not %d", term.script, got, status)
	}
	return term.awaitShown().output()
}

// stop sends a signal to the terminal's processes, and waits until the shell has ended.
func (term *terminal) stop(signal syscall.Signal) {
	term.t.Helper()
	if err := syscall.Kill(-term.shell.Process.Pid, signal); !errors.Is(err, syscall.ESRCH) {
		testkit.Must(term.t, err)
	}
	testkit.Eventually(term.t, fmt.Sprintf("%q ends", term.script), term.hasEnded)
}
