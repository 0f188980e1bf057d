package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestHostConfinesFiles(t *testing.T) {
	if err := local.CheckHostConfinement(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if !sandboxtest.Isolated(t) {
		return
	}
	// A private mount gives the test a directory of its own in /etc.
	const settings = "/etc/ssl"
	testkit.Must(t, unix.Mount("tmpfs", settings, "tmpfs", 0, "size=64k,mode=0755"))
	testkit.Must(t, os.WriteFile(settings+"/public", nil, 0o644))
	testkit.Must(t, os.WriteFile(settings+"/secret", nil, 0o600))

	// The data directory lies in a shared one, and must be hidden all the same.
	shared, private := t.TempDir(), t.TempDir()
	install(t, shared, "tool", "shared")
	testkit.Must(t, os.WriteFile(filepath.Join(private, "key"), []byte("private"), 0o644))
	config := local.Config{Dir: filepath.Join(shared, "data"), Share: []string{shared}, Unconfined: true}
	b := create(t, sandboxtest.Configured(t, config), config.Dir, spec())
	defer func() { testkit.Must(t, b.Destroy(testkit.Context(t), b.id)) }()
	neighbour := create(t, b.Provider, b.dir, spec())
	defer func() { testkit.Must(t, b.Destroy(testkit.Context(t), neighbour.id)) }()
	theirs := neighbour.exec(t, `echo theirs > file; printf %s "$PWD/file"`).Stdout

	b.holds(t, map[string]string{
		"the user's files cannot be read":    fmt.Sprintf(`! cat '%s/key' && ! ls '%[1]s'`, private),
		"nor changed":                        fmt.Sprintf(`! touch '%s/new' && ! rm '%[1]s/key'`, private),
		"the data directory is closed":       fmt.Sprintf(`! cat '%s/host-id' && ! cat ../label`, b.dir),
		"a neighbour's files are closed":     fmt.Sprintf(`! cat '%s'`, theirs),
		"the worker's variables are closed":  fmt.Sprintf(`! cat /proc/%d/environ`, os.Getpid()),
		"the system's secrets are closed":    `! cat ` + settings + `/secret`,
		"the system's settings can be read":  `cat /etc/hosts ` + settings + `/public`,
		"a shared directory is read-only":    fmt.Sprintf(`[ "$(tool)" = shared ] && ! touch '%s/bin/new'`, shared),
		"the agents directory is read-only":  `ls "$AGENTMESH_AGENTS" && ! touch "$AGENTMESH_AGENTS/new"`,
		"its own directories are writable":   `mkdir d && echo > d/a && mv d/a ~/a && ln ~/a "$TMPDIR/a" && mktemp`,
		"devices and descriptors are usable": `echo > /dev/null && head -c 1 /dev/urandom && echo > /dev/stdout`,
	})
}

func TestHostRunsWithoutLandlock(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	failSyscall(t, unix.SYS_LANDLOCK_CREATE_RULESET, syscall.ENOSYS)
	if local.CheckHostConfinement() == nil {
		t.Error("confinement is claimed")
	}
	dir := sandboxtest.Dir(t)
	b := create(t, sandboxtest.Configured(t, local.Config{Dir: dir, Unconfined: true}), dir, spec())
	testkit.Equal(t, "output", b.exec(t, "echo ok").Stdout, "ok\n")
}
