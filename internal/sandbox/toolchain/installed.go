package toolchain

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// versionedBin matches the bin of one version that nvm, fnm, mise, pyenv, rbenv, rustup or SDKMAN has installed.
var versionedBin = regexp.MustCompile(
	`/(nvm/versions/node|\.nvm/versions/node|node-versions/[^/]+|mise/installs/(node|python|ruby|go|java)|` +
		`\.(pyenv|rbenv)/versions|\.rustup/toolchains|\.sdkman/candidates/java)/[^/]+/bin$`)

var rustupDefault = regexp.MustCompile(`(?m)^default_toolchain = "([^"/]+)"`)

// Installed returns the directory of the toolchain that a version manager has put on PATH as entry, or "".
// That is the directory of one version, and never the manager's own, which can hold credentials.
// [PrivateFiles] and [PrivateDirs] list what must be hidden even in that.
func Installed(entry string) string {
	bin, err := filepath.EvalSymlinks(selectedBin(filepath.Clean(entry)))
	if err != nil || !filepath.IsAbs(bin) || !versionedBin.MatchString(bin) {
		return ""
	}
	return filepath.Dir(bin)
}

// selectedBin returns the bin to which a manager's launchers lead by default. Any other entry is returned as it is.
func selectedBin(entry string) string {
	root := filepath.Dir(entry)
	switch {
	case strings.HasSuffix(entry, "/.pyenv/shims"), strings.HasSuffix(entry, "/.rbenv/shims"):
		text, _ := os.ReadFile(filepath.Join(root, "version")) // Without it, the system's version is selected.
		if versions := strings.Fields(string(text)); len(versions) > 0 {
			return filepath.Join(root, "versions", versions[0], "bin")
		}
	case strings.HasSuffix(entry, "/.cargo/bin"):
		rustup := filepath.Join(filepath.Dir(root), ".rustup")
		text, _ := os.ReadFile(filepath.Join(rustup, "settings.toml"))
		if match := rustupDefault.FindSubmatch(text); match != nil {
			return filepath.Join(rustup, "toolchains", string(match[1]), "bin")
		}
	}
	return entry
}

// HomeVariables name the directories of toolchains. A sandbox gets the worker's value if it can see that directory.
func HomeVariables() []string { return []string{"JAVA_HOME", "DOTNET_ROOT", "RUSTUP_HOME"} }
