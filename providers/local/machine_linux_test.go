package local_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// writeFiles writes files that all users can read, below dir.
func writeFiles(t *testing.T, dir string, files map[string]string) {
	for name, content := range files {
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
}

func TestSandboxSeesToolsSettingsAndNothingPrivate(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	for _, dir := range []string{"/etc", "/usr/local"} {
		testkit.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m,mode=0755"))
	}
	files := map[string]string{"etc/services": "public", "etc/java-21/security/java.security": "public", "etc/maven/m2.conf": "public"}
	for _, private := range []string{
		"etc/npmrc", "etc/pip.conf", "etc/gitconfig", "etc/wgetrc", "etc/environment", "etc/machine-id", "etc/hosts", "etc/resolv.conf",
		"etc/ssl/private/server.key", "etc/maven/settings.xml", "etc/profile.d/proxy.sh", "etc/apt/auth.conf", "etc/unknown/app.conf",
		"etc/java-21/management/jmxremote.password", "etc/java-21/net.properties", "usr/local/etc/npmrc",
	} {
		files[private] = "a-private-word"
	}
	files["etc/php/8.2/mods-available/monitor.ini"] = "extension=monitor.so\nmonitor.license=a-private-word\n"
	files["etc/R/Renviron"] = "R_PAPERSIZE=a4\nGITHUB_PAT=a-private-word\n"
	writeFiles(t, "/", files)
	testkit.Must(t, os.MkdirAll("/usr/local/openjdk/conf", 0o755))
	testkit.Must(t, os.Symlink("/etc/java-21/net.properties", "/usr/local/openjdk/conf/net.properties"))

	confined(t).holds(t, map[string]string{
		"tools find their settings": `[ "$(cat /etc/services /etc/java-21/security/java.security /etc/maven/m2.conf)" \
			= publicpublicpublic ]`,
		"and the lines that they need": `[ "$(cat /etc/php/8.2/mods-available/monitor.ini /etc/R/Renviron | xargs)" \
			= "extension=monitor.so R_PAPERSIZE=a4" ]`,
		"nothing private is shown": `! grep -r a-private-word /etc /usr/local`,
		"a JDK is told the proxy":  `grep https.proxyPort=61080 /usr/local/openjdk/conf/net.properties`,
		"the settings are sealed":  `! touch /etc/agentmesh/gitconfig && ! touch /usr/local/etc/npmrc && ! touch /etc/new`,
	})
}

func TestDirectoryBelowVarTmpCanBeShared(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	testkit.Must(t, unix.Mount("tmpfs", "/var/tmp", "tmpfs", 0, "size=64k"))
	writeFiles(t, "/var/tmp", map[string]string{"shared/file": "shared", "other": "private"})
	dir := sandboxtest.Dir(t)
	create(t, sandboxtest.Confined(t, local.Config{Dir: dir, Share: []string{"/var/tmp/shared"}}), dir, spec()).holds(t, map[string]string{
		"it is shown, and nothing beside it": `[ "$(cat /var/tmp/shared/file)" = shared ] && [ ! -e /var/tmp/other ]`,
		"the rest is the sandbox's /tmp":     `touch /var/tmp/new && [ -e /tmp/new ]`,
	})
}

func TestOwnAddressesBypassTheProxy(t *testing.T) {
	t.Parallel()
	confined(t).holds(t, map[string]string{
		"the host name resolves": `grep "^127.0.0.1 .* $(uname -n)" /etc/hosts`,
		"no own address is sent to the proxy": `for name in localhost 127.0.0.1 0.0.0.0 ::1 "$(uname -n)"; do
			case ",$NO_PROXY," in *,$name,*) ;; *) exit 1;; esac; done; [ "$no_proxy" = "$NO_PROXY" ]`,
	})
}

func TestVersionManagersToolchainsAreShownWithoutTheirCredentials(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	install(t, filepath.Join(home, ".rustup/toolchains/stable"), "cargo", "rustup")
	install(t, filepath.Join(home, ".pyenv/versions/3.13.1"), "python3", "pyenv")
	install(t, filepath.Join(home, ".nvm/versions/node/v22.1.0"), "node", "nvm")
	install(t, filepath.Join(home, ".cargo"), "cargo", "launcher")
	install(t, home, "private-script", "private")
	writeFiles(t, home, map[string]string{
		".rustup/settings.toml": "default_toolchain = \"stable\"\n", ".pyenv/version": "3.13.1\n", ".cargo/credentials.toml": "token",
		".pyenv/versions/3.13.1/envs/work/pip.conf": "token", ".nvm/versions/node/v22.1.0/etc/npmrc": "token",
	})
	path := fmt.Sprintf("%s/bin:%[1]s/.cargo/bin:%[1]s/.pyenv/shims:%[1]s/.nvm/versions/node/v22.1.0/bin:/usr/bin:/bin", home)

	for _, unconfined := range []bool{false, true} {
		if unconfined && local.CheckHostConfinement() != nil {
			continue
		}
		dir := sandboxtest.Dir(t)
		provider := sandboxtest.Configured(t, local.Config{Dir: dir, Unconfined: unconfined, Getenv: variables{"PATH": path}.get})
		create(t, provider, dir, spec()).holds(t, map[string]string{
			"each toolchain runs": `[ "$(cargo) $(python3) $(node)" = "rustup pyenv nvm" ]`,
			"their settings hide": fmt.Sprintf(`! cat '%s/.pyenv/versions/3.13.1/envs/work/pip.conf' \
				'%[1]s/.nvm/versions/node/v22.1.0/etc/npmrc' | grep token`, home),
			"the rest of the home hides": fmt.Sprintf(`! cat '%s/.cargo/credentials.toml' && ! private-script`, home),
		})
	}
}

func TestUninstalledToolchainDoesNotStopCreates(t *testing.T) {
	t.Parallel()
	dir, node := sandboxtest.Dir(t), filepath.Join(t.TempDir(), ".nvm/versions/node/v22.1.0")
	install(t, node, "node", "nvm")
	provider := sandboxtest.Confined(t, local.Config{Dir: dir, Getenv: variables{"PATH": filepath.Join(node, "bin")}.get})
	testkit.Must(t, os.RemoveAll(node))
	testkit.Equal(t, "output", create(t, provider, dir, spec()).exec(t, "echo ok").Stdout, "ok\n")
}

func TestSettingsAreHiddenInAToolchainButNotInASharedDirectory(t *testing.T) {
	t.Parallel()
	dir, shared, node := sandboxtest.Dir(t), t.TempDir(), filepath.Join(t.TempDir(), ".nvm/versions/node/v22.1.0")
	install(t, node, "node", "nvm")
	writeFiles(t, node, map[string]string{"etc/npmrc": "private"})
	writeFiles(t, shared, map[string]string{"etc/npmrc": "shared"})
	config := local.Config{Dir: dir, Share: []string{shared}, Getenv: variables{"PATH": filepath.Join(node, "bin")}.get}
	b := create(t, sandboxtest.Confined(t, config), dir, spec())
	reply := b.exec(t, fmt.Sprintf("cat '%s/etc/npmrc' '%s/etc/npmrc'", node, shared))
	testkit.Equal(t, "both files", reply, contract.ExecReply{Stdout: "shared"})
}

func TestImageGetsAnIdentityAndKeepsItsOwnInstalls(t *testing.T) {
	t.Parallel()
	dir, onImage := sandboxtest.Dir(t), spec()
	provider := sandboxtest.Confined(t, local.Config{Dir: dir})
	testkit.Must(t, provider.LoadImage(testkit.Context(t), imageDigest, bytes.NewReader(shellImage(t))))
	onImage.Input.Workspace.Image = imageDigest
	create(t, provider, dir, onImage).holds(t, map[string]string{
		"git has an identity":           `read -r section < "$GIT_CONFIG_SYSTEM" && [ "$section" = '[user]' ]`,
		"Java is told the proxy":        `case "$JAVA_TOOL_OPTIONS" in *https.proxyPort=61080*) ;; *) false;; esac`,
		"installs go to its own system": `[ -z "$GEM_HOME$NPM_CONFIG_GLOBALCONFIG" ]`,
	})
}
