//go:build integration || e2e

package programs

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/agents/install"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/app/doctor"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// fakeNPM logs its arguments and, unless $NPM_FAULT says otherwise, lays out
// an opencode for every platform. That answers one request, and waits.
const fakeNPM = `#!/bin/sh
echo "$*" >>"$HOME/npm.log"
for prefix; do :; done
case $NPM_FAULT in
  fail) touch "$prefix/half"; echo "the network is down" >&2; exit 1;;
  skip) exit 0;;
  broken) agent='echo "bad instruction" >&2; exit 3';;
  *) agent='read request; echo "{\"id\":1,\"result\":{\"protocolVersion\":1}}"; read request';;
esac
for platform in linux-x64 linux-arm64 darwin-x64 darwin-arm64; do
  for program in opencode-$platform/bin/opencode @vscode/ripgrep-$platform/bin/rg; do
    file=$prefix/node_modules/$program
    mkdir -p "${file%/*}"
    case $program in *rg) echo '#!/bin/sh
echo "ripgrep 1"';; *) printf '#!/bin/sh\n%s\n' "$agent";; esac >"$file"
    chmod u+x "$file"
  done
done
`

// installHost is a user's machine with the fake npm, and a umask that hides everything.
type installHost struct{ home, agents string }

func newInstallHost(t *testing.T) installHost {
	home := filepath.Join(t.TempDir(), "a home")
	testkit.Must(t, os.MkdirAll(filepath.Join(home, "tools"), 0o700))
	testkit.WriteProgram(t, filepath.Join(home, "tools", "npm"), []byte(fakeNPM))
	return installHost{home: home, agents: filepath.Join(home, "data", "agents")}
}

func (h installHost) shell(t *testing.T, script string) *process {
	cmd := exec.Command("sh", "-c", "umask 077\n"+script)
	cmd.Dir = h.home
	cmd.Env = []string{"HOME=" + h.home, "AGENTMESH_DATA=data", "PATH=" + h.home + "/tools:" + binDir + ":/usr/bin:/bin"}
	return start(t, cmd)
}

// expect runs a script, checks its exit status, and returns all that it said.
func (h installHost) expect(t *testing.T, status int, script string, said ...string) string {
	t.Helper()
	p := h.shell(t, script)
	testkit.Equal(t, script, p.wait(t), status)
	output := p.stdout.String() + p.stderr.String()
	for _, want := range said {
		if !strings.Contains(output, want) {
			t.Errorf("%s did not say %q:\n%s", script, want, output)
		}
	}
	return output
}

func (h installHost) state() install.State {
	return install.StateOf(h.agents, preset.Named("opencode"))
}

func TestAgentInstall(t *testing.T) {
	t.Parallel()
	h := newInstallHost(t)
	const installIt = "agentmesh agent install opencode"
	h.expect(t, 2, "agentmesh agent install opencode vim", `no preset "vim"`, "claude-code")
	h.expect(t, 1, "PATH="+binDir+" "+installIt, "npm is not on PATH")
	h.expect(t, 1, "NPM_FAULT=fail "+installIt, "the network is down")
	h.expect(t, 1, "NPM_FAULT=skip "+installIt, "try again")
	testkit.Equal(t, "what failures leave", h.expect(t, 0, "rm npm.log; cd data/agents; find bin packages"), "bin\npackages\n")

	for _, p := range []*process{h.shell(t, installIt), h.shell(t, installIt), h.shell(t, installIt)} {
		testkit.Equal(t, "exit status", p.wait(t), 0)
	}
	h.expect(t, 0, installIt, "already installed")
	calls := h.expect(t, 0, "cat npm.log", "--ignore-scripts", "opencode-ai@"+preset.Named("opencode").Package.Version)
	testkit.Equal(t, "runs of npm", strings.Count(calls, "\n"), 1)
	h.expect(t, 0, "agentmesh agent ls --json", `"state":"installed"},{"name":"claude-code"`, `"state":"absent"`)
	testkit.Must(t, filepath.WalkDir(h.agents, func(path string, entry fs.DirEntry, err error) error {
		testkit.Must(t, err)
		info, err := os.Stat(path)
		if err == nil && entry.Name() != ".lock" && info.Mode().Perm() != 0o755 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
	h.expect(t, 0, "ls -ld data", "drwx------")

	h.expect(t, 0, "mv data/agents moved; moved/bin/rg; AGENTMESH_AGENTS_DIR=moved "+installIt+"; mv moved data/agents",
		"ripgrep 1", "already installed")

	for _, damage := range []string{"ln -sf ../packages/opencode@0.1/opencode bin/opencode", "rm -r packages/*/node_modules/@vscode"} {
		h.expect(t, 0, "cd data/agents; mkdir -p packages/opencode@0.1; "+damage)
		testkit.Equal(t, damage, h.state(), install.Outdated)
		h.expect(t, 0, installIt+"; ls data/agents/packages", "opencode@0.1\n")
		testkit.Equal(t, "the state after another install", h.state(), install.Installed)
	}
}

func TestInstallScript(t *testing.T) {
	t.Parallel()
	h := newInstallHost(t)
	script := install.Script(preset.Named("opencode"))
	h.expect(t, 1, "export NPM_FAULT=fail\n"+script, "the network is down")
	h.expect(t, 1, "export NPM_FAULT=skip\n"+script, "try again")
	for _, p := range []*process{h.shell(t, script), h.shell(t, script), h.shell(t, script)} {
		testkit.Equal(t, "exit status", p.wait(t), 0)
	}
	// npm would fail if it were run again.
	again := "export NPM_FAULT=fail\n" + script + install.ScriptBin + "/rg; ls .local/share/agentmesh/*; ls -A .local/bin"
	testkit.Equal(t, "output", h.expect(t, 0, again),
		"ripgrep 1\nnode_modules\nopencode\nrg\n")
}

type doctorReport struct {
	OK     bool
	Checks []doctor.Check
}

func (r doctorReport) check(t *testing.T, name string) doctor.Check {
	t.Helper()
	i := slices.IndexFunc(r.Checks, func(c doctor.Check) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("there is no check of %s", name)
	}
	return r.Checks[i]
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	sandboxtest.Confined(t, local.Config{Dir: sandboxtest.Dir(t)})
	h := newInstallHost(t)
	examine := func(status int, arguments string) (report doctorReport) {
		t.Helper()
		p := h.shell(t, "agentmesh doctor --json "+arguments)
		testkit.Equal(t, "exit status", p.wait(t), status)
		testkit.Must(t, json.Unmarshal([]byte(p.stdout.String()), &report))
		testkit.Equal(t, "ok", report.OK, status == 0)
		for _, check := range report.Checks {
			testkit.Equal(t, check.Name+" has a fix", check.Fix != "", check.Status != doctor.OK)
		}
		return report
	}
	testkit.Equal(t, "a preset that nobody wants", examine(0, "").check(t, "opencode").Status, doctor.Absent)
	missing := examine(1, "opencode").check(t, "opencode")
	h.expect(t, 1, "test -e data")

	h.expect(t, 0, missing.Fix)
	report := examine(0, "opencode")
	got := []doctor.Status{report.check(t, "sandbox").Status, report.check(t, "opencode").Status}
	testkit.Equal(t, "statuses", got, []doctor.Status{doctor.OK, doctor.OK})
	testkit.Equal(t, "the sandbox's ripgrep", report.check(t, "rg").Detail, "ripgrep 1")

	h.expect(t, 0, "rm -r data/agents/packages/opencode@*; NPM_FAULT=broken agentmesh agent install opencode")
	h.expect(t, 1, "agentmesh doctor", "failed  opencode", "exit status 3", "bad instruction", "fix: delete")

	// A Node that the user has and sandboxes lack is found, and the fix works.
	h.expect(t, 0, `mkdir -p node/bin; cat >node/bin/node <<'END'
#!/bin/sh
[ "$1" = -p ] && echo "v99.0.0 $HOME/node/bin/node" || echo v99.0.0
END
chmod -R a+rx node; ln -s ../node/bin/node tools/
printf '#!/bin/sh\necho v8.0.0\n' >data/agents/bin/node; chmod a+rx data/agents/bin/node`)
	h.expect(t, 1, "agentmesh doctor", "v8.0.0 in the sandbox is too old", "--share "+h.home+"/node\n")
	h.expect(t, 0, "rm data/agents/bin/node")
	testkit.Equal(t, "the shared Node", examine(1, `--share "$HOME/node"`).check(t, "node").Detail, "v99.0.0")
}
