//go:build integration || e2e

package programs

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// printed returns the trimmed output of a command that must succeed.
func (d *devMesh) printed(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(d.expect(t, 0, args...).stdout.String())
}

func writeFile(t *testing.T, path string, content []byte) string {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Must(t, os.WriteFile(path, content, 0o750))
	return path
}

// onTerminal starts the command line on a PTY, and returns the other end. All that it shows is its stdout.
func (d *devMesh) onTerminal(t *testing.T, args ...string) (*process, *os.File) {
	master, slave, err := pty.Open()
	testkit.Must(t, err)
	defer slave.Close()
	testkit.Must(t, pty.Setsize(master, &pty.Winsize{Cols: 100, Rows: 30}))
	cmd := command(t, map[string]string{"AGENTMESH_DATA": d.dir, "TERM": "xterm"}, "agentmesh", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = slave, slave, slave, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	var copying sync.WaitGroup
	t.Cleanup(func() {
		copying.Wait()
		master.Close()
	})
	p := start(t, cmd)
	copying.Go(func() { _, _ = io.Copy(&p.stdout, master) }) // It fails once the program has ended.
	return p, master
}

func TestCopy(t *testing.T) {
	t.Parallel()
	d, dir := startDev(t), t.TempDir()
	id := d.printed(t, "env", "create", "--key", "demo")
	file := writeFile(t, filepath.Join(dir, "app", "a: é.sh"), []byte("echo ran\r\n"))
	for _, args := range [][]string{
		{file, "demo:"}, {file, "demo:renamed"}, {dir + "/app", "demo:"},
		{dir + "/app/.", "demo:flat"}, {dir + "/app", "demo:into/"},
	} {
		d.expect(t, 0, append([]string{"cp"}, args...)...)
	}
	testkit.Equal(t, "from standard input", d.cli(t, "piped", "cp", "-", "demo:piped").wait(t), 0)
	want := "./a: é.sh\n./app/a: é.sh\n./flat/a: é.sh\n./into/app/a: é.sh\n./renamed\n"
	testkit.Equal(t, "the executables", d.Shell(t, id, "find . -type f -perm 750 | LC_ALL=C sort"), want)
	testkit.Equal(t, "to standard output", d.printed(t, "cp", "demo:piped", "-"), "piped")

	out := t.TempDir()
	d.expect(t, 0, "cp", "demo:into", out+"/")
	d.expect(t, 0, "cp", "demo:renamed", out)
	d.expect(t, 1, "cp", "demo:missing", out+"/renamed").awaitOutput(t, "not_found")
	for _, name := range []string{"into/app/a: é.sh", "renamed"} {
		content, err := os.ReadFile(filepath.Join(out, name))
		testkit.Must(t, err)
		testkit.Equal(t, name, string(content), "echo ran\r\n")
	}
	d.expect(t, 1, "cp", file, out).awaitOutput(t, "ENV:PATH")
}

func TestAttach(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	id := d.printed(t, "env", "create")
	typeIn := func(keyboard *os.File, keys string) {
		_, err := keyboard.WriteString(keys)
		testkit.Must(t, err)
	}
	first, keyboard := d.onTerminal(t, "attach", id)
	first.awaitOutput(t, "$")
	typeIn(keyboard, "kept=4$((1+1)); stty size\r")
	first.awaitOutput(t, "30 100")
	testkit.Must(t, pty.Setsize(keyboard, &pty.Winsize{Cols: 61, Rows: 17}))
	typeIn(keyboard, "until [ \"$(stty size)\" != '30 100' ]; do sleep 0.02; done; stty size\r")
	first.awaitOutput(t, "17 61")
	typeIn(keyboard, "\x1d")
	testkit.Equal(t, "the status after a detach", first.wait(t), 0)

	terminal := strings.Fields(d.printed(t, "terminal", "ls", id))[4]
	testkit.Eventually(t, "it says how to return", func() bool { return strings.Contains(first.stdout.String(), "--terminal "+terminal) })
	second, keyboard := d.onTerminal(t, "attach", id, "--terminal", terminal)
	second.awaitOutput(t, "17 61")
	typeIn(keyboard, "exit $kept\r")
	testkit.Equal(t, "the shell's status", second.wait(t), 42)

	piped := d.cli(t, "in\n", "attach", id, "--", "sh", "-c", "tr a-z A-Z; exit 3")
	testkit.Equal(t, "the status without a terminal", piped.awaitOutput(t, "IN").wait(t), 3)
}

func TestExactProcessesOnTheCommandLine(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	digest := d.ExactInput(t).Image
	tarball := writeFile(t, filepath.Join(t.TempDir(), "rootfs.tar"), meshtest.Tarball(t))
	testkit.Equal(t, "the digest", d.printed(t, "image", "import", tarball), digest)
	d.expect(t, 0, "image", "ls").awaitOutput(t, digest)
	id := d.printed(t, "exact", "create", digest, "--key", "grade")
	d.expect(t, 0, "exact", "ls").awaitOutput(t, id)
	testkit.Equal(t, "cp", d.cli(t, `echo "$A"; echo err >&2; exit 3`, "cp", "-", "grade:/work/t.sh").wait(t), 0)
	p := d.expect(t, 3, "exact", "run", "grade", "--env", "A=1 2", "--cwd", "/work", "--", "/bin/sh", "t.sh")
	testkit.Equal(t, "streams", []string{p.stdout.String(), p.stderr.String()}, []string{"1 2\n", "err\n"})
	d.expect(t, 124, "exact", "run", "grade", "--timeout", "50ms", "/bin/sleep", "600")
	pid := d.printed(t, "exact", "run", "grade", "-d", "/bin/sleep", "600")
	d.expect(t, 0, "exact", "kill", "grade", pid)
	d.expect(t, 137, "exact", "logs", "grade", pid)
	d.expect(t, 0, "exact", "ps", "grade").awaitOutput(t, "killed")
	d.expect(t, 0, "env", "exec", d.printed(t, "env", "create", "--image", digest), "test ! -e /usr/bin")
}

func TestHeldOutOnTheCommandLine(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	const a, b = `{"id":"a","kind":"qa","prompt":"é"}`, `{"prompt":"b","id":"b","kind":"qa"}`
	var first string
	for _, form := range []string{
		a + "\n" + b, "\ufeff" + a + "\r\n\r\n" + b + "\r\n",
		"[" + a + ",\n" + b + "]", `{"scenarios":[` + b + "," + a + "]}",
	} {
		p := d.cli(t, form, "heldout", "put", "final").awaitOutput(t, "2 scenarios")
		p.wait(t)
		first = cmp.Or(first, p.stdout.String())
		testkit.Equal(t, "the set", p.stdout.String(), first)
	}
	for form, complaint := range map[string]string{"": "no scenarios", a + "\n{": "line 2", a + "\n3": "scenario 2"} {
		testkit.Equal(t, "exit status", d.cli(t, form, "heldout", "put", "final").awaitOutput(t, complaint).wait(t), 1)
	}
	testkit.Equal(t, "digests after the refusals", len(strings.Fields(d.printed(t, "heldout", "get", "final"))), 2)
	d.cli(t, "{}", "profile", "check", "-", "--held-out", "final").awaitOutput(t, "clean")
	d.expect(t, 1, "env", "create", "--held-out", "missing")
	d.expect(t, 0, "env", "create", "--held-out", "final")
}
