package workspace

import (
	"net/url"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// The clone's credentials are in variables of its own, which no later command has.
const (
	usernameVariable = "AGENTMESH_GIT_USERNAME"
	passwordVariable = "AGENTMESH_GIT_PASSWORD"
	tokenVariable    = "AGENTMESH_GIT_TOKEN"
)

// GitLogin is how a clone gets into a private repository: with its password, or through the gateway, which then has that.
type GitLogin struct {
	Password   string
	Gateway    agents.Endpoint
	CloneToken string
}

func (l GitLogin) variables(options Options) map[string]string {
	switch {
	case l.Gateway.URL != "":
		return map[string]string{tokenVariable: l.Gateway.Token, passwordVariable: l.CloneToken}
	case l.Password != "":
		return map[string]string{usernameVariable: options.username(), passwordVariable: strings.TrimSpace(l.Password)}
	default:
		return nil
	}
}

// cloneScript returns a script that clones the repository. It runs in a subshell with a
// temporary global git configuration, so that none of its settings outlast the clone.
func cloneScript(w contract.Workspace, login GitLogin) string {
	git, _ := Check(w)
	repository, _ := url.Parse(w.RepoURL)
	lines := []string{
		"command -v git >/dev/null || " +
			shellword.Fail("the sandbox has no git; install it on the worker's machine, or in the sandbox's template"),
		"(",
		// A new sandbox has no server of its own, so every address goes through the proxy, loopback included.
		`export GIT_TERMINAL_PROMPT=0 GIT_LFS_SKIP_SMUDGE=1 NO_PROXY= no_proxy= GIT_CONFIG_GLOBAL="$(mktemp)"`,
		// On the provider host, a repository could otherwise have its submodules fetched with the keys of the worker's user.
		`export GIT_SSH_COMMAND=false`,
		`trap 'rm -f "$GIT_CONFIG_GLOBAL"' EXIT`,
		configure("safe.directory", "*"),
	}
	server := originOf(repository)
	if login.Gateway.URL != "" {
		server = login.Gateway.URL
		header := "git config --global --add " + shellword.Quote("http."+server+"/.extraHeader")
		lines = append(lines, configure("url."+server+"/.insteadOf", originOf(repository)+"/"),
			header+` "`+gateway.TokenHeader+`: ${`+tokenVariable+`:-none}"`, header+` "`+gateway.CloneHeader+`: $`+passwordVariable+`"`)
	} else if git.Secret != "" {
		// The helper answers for this origin alone, wherever a redirect, a submodule or .lfsconfig leads.
		helper := `!f() { printf 'username=%s\npassword=%s\n' "$` + usernameVariable + `" "$` + passwordVariable + `"; }; f`
		lines = append(lines, configure("credential."+originOf(repository)+".helper", helper))
	}
	if ref := shellword.Quote(w.GitRef); w.GitRef == "" {
		lines = append(lines, "git clone --quiet -- "+shellword.Quote(w.RepoURL)+" .")
	} else {
		lines = append(lines, "git clone --quiet --no-checkout -- "+shellword.Quote(w.RepoURL)+" .",
			"git checkout --quiet "+ref+" -- 2>/dev/null || "+
				"{ git fetch --quiet origin "+ref+" && git checkout --quiet --detach FETCH_HEAD; } || exit")
	}
	if git.Submodules == nil || *git.Submodules {
		lines = append(lines, "if [ -f .gitmodules ]; then", fetchSubmodules(repository, server), "fi")
	}
	if git.LFS == nil || *git.LFS {
		lines = append(lines, fetchLFS)
	}
	if login.Gateway.URL != "" {
		lines = append(lines, "git config --local include.path '~/"+gatewaySettings+"'")
	}
	return strings.Join(append(lines, ")\n"), "\n")
}

func configure(name, value string) string {
	return "git config --global --add " + shellword.Join(name, value)
}

func originOf(repository *url.URL) string { return repository.Scheme + "://" + repository.Host }

// fetchSubmodules returns a script for a repository whose origin is reached at the URL server.
func fetchSubmodules(repository *url.URL, server string) string {
	var lines []string
	// SSH cannot pass a sandbox's proxy, but a host serves the same repositories over HTTP. The first rule for a host wins.
	overHTTP := func(hostname, origin string) {
		for _, prefix := range []string{"git@" + hostname + ":", "ssh://git@" + hostname + "/"} {
			lines = append(lines, configure("url."+origin+"/.insteadOf", prefix))
		}
	}
	if repository.Scheme == "http" || repository.Scheme == "https" {
		overHTTP(repository.Hostname(), server)
	} else { // The submodules of a repository on the sandbox's disk may lie beside it.
		lines = append(lines, configure("protocol.file.allow", "always"))
	}
	for _, hostname := range []string{"github.com", "gitlab.com", "bitbucket.org"} {
		overHTTP(hostname, "https://"+hostname)
	}
	update := "git submodule --quiet update --init --recursive || " + shellword.Fail(
		"a submodule could not be fetched; gitSecret goes only to the repository's own origin, and the egress policy must allow "+
			"any other; to go without submodules, set workspace.providerOptions.gitSubmodules to false")
	return strings.Join(append(lines, update), "\n")
}

// pullLFS replaces the pointer files of the repository in the working directory, if it uses Git LFS.
const pullLFS = `! git grep -q filter=lfs -- ':(glob)**/.gitattributes' || { git lfs install --local >/dev/null && git lfs pull; }`

// fetchLFS leaves the pointer files as they are in a sandbox that lacks git-lfs, as git does on any machine.
var fetchLFS = `if command -v git-lfs >/dev/null; then
{ ` + pullLFS + `; } && git submodule --quiet foreach --recursive ` + shellword.Quote(pullLFS) + ` || ` +
	shellword.Fail("the files in Git LFS could not be fetched; the egress policy must allow the hosts that store them; "+
		"to go without them, set workspace.providerOptions.gitLfs to false") + `
fi`
