// Package workspace prepares a new sandbox: it clones the repository, writes the profile's files and runs the setup command.
package workspace

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// Options holds a create's workspace.providerOptions.
type Options struct {
	// Setup is a shell command that runs in the working directory before the environment is ready.
	Setup string `json:"setup"`
	// Secret names the password or token of a private repository. Only the clone gets it, or with Push only the gateway.
	Secret   string `json:"gitSecret" is:"id"`
	Username string `json:"gitUsername" is:"id"`
	// Push lists the branches that the sandbox may push to. Unless it is nil, origin goes through the gateway.
	Push []string `json:"gitPush" is:"id"`
	// Submodules and LFS can be set to false, to leave out what the sandbox cannot or need not fetch.
	Submodules *bool `json:"gitSubmodules"`
	LFS        *bool `json:"gitLfs"`
}

// Check refuses a workspace that cannot be prepared, and returns its options.
func Check(w contract.Workspace) (Options, error) {
	const prefix = "input.workspace."
	refuse := func(code contract.Code, member, rule string) (Options, error) {
		return Options{}, contract.Errorf(code, "%s%s %s", prefix, member, rule).WithField(prefix + member)
	}
	var options Options
	if given, _ := jsonx.Parse(w.ProviderOptions); given.Present() {
		if _, err := jsonx.Decode(given, &options); err != nil {
			return refuse(contract.Unsupported, "providerOptions",
				"takes only the strings setup, gitSecret and gitUsername, the list gitPush, and the booleans gitSubmodules and gitLfs")
		}
	}
	repository, err := url.Parse(w.RepoURL)
	overHTTP := err == nil && repository.Host != "" && (repository.Scheme == "https" || repository.Scheme == "http")
	usableLogin := options.Secret != "" && !strings.ContainsFunc(options.Username, unicode.IsControl)
	switch {
	case strings.Contains(options.Setup, "\x00"):
		return refuse(contract.InvalidArgument, "providerOptions.setup", "must be a shell command, without NUL")
	case (options.Secret+options.Username != "" || options.Push != nil) && (!overHTTP || !usableLogin):
		return refuse(contract.InvalidArgument, "providerOptions", "needs gitSecret, and an http or https repoUrl")
	case len(options.Push) > maxBranches || slices.ContainsFunc(options.Push, isNoBranch):
		return refuse(contract.InvalidArgument, "providerOptions.gitPush",
			`must list at most 64 names of branches, such as "agent/*", without refs/heads/`)
	case w.RepoURL == "" && (options.Submodules != nil || options.LFS != nil):
		return refuse(contract.InvalidArgument, "providerOptions", "needs a repoUrl for its options of git")
	case w.RepoURL == "":
	case err != nil || (!overHTTP && repository.Scheme != "file" && !strings.HasPrefix(w.RepoURL, "/")):
		return refuse(contract.Unsupported, "repoUrl",
			"must be an http or https URL, or a path in the sandbox; SSH cannot pass a sandbox's proxy")
	case repository.User != nil:
		return refuse(contract.InvalidArgument, "repoUrl",
			"must not hold credentials; store the token with secret.put, and name it in workspace.providerOptions.gitSecret")
	case strings.HasPrefix(w.GitRef, "-") || strings.ContainsFunc(w.GitRef, func(r rune) bool { return r <= ' ' || r == ':' }):
		return refuse(contract.InvalidArgument, "gitRef", "must be a branch, a tag, a ref or a commit")
	}
	return options, nil
}

// fillScript returns what puts the repository and the profile's files in the workspace, or "" if there are none.
func fillScript(in contract.CreateInput, login GitLogin) string {
	var script strings.Builder
	dir := shellword.Quote("./" + agents.WorkingDir(in))
	if in.Workspace.RepoURL != "" {
		script.WriteString(cloneScript(in.Workspace, login))
	} else if in.Workspace.Cwd != nil {
		fmt.Fprintf(&script, "mkdir -p %s\n", dir)
	}
	for _, file := range cmp.Or(in.Profile.Inline, &contract.Profile{}).Resources.Files {
		target := shellword.Quote("./" + file.Path)
		// Removing it first means that a link in the repository is replaced, not followed.
		fmt.Fprintf(&script, "mkdir -p %s\nrm -f %s\n%s >%[2]s\n",
			shellword.Quote("./"+path.Dir(file.Path)), target, shellword.Print(file.Resource.Content))
		if file.Executable {
			fmt.Fprintf(&script, "chmod +x %s\n", target)
		}
	}
	if in.Workspace.Cwd != nil {
		fmt.Fprintf(&script, "[ -d %s ] || %s\n", dir, shellword.Fail("workspace.cwd is not a directory of the repository"))
	}
	return script.String()
}
