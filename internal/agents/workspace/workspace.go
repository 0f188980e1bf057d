// Package workspace prepares a new sandbox: it clones the repository and writes the profile's files.
package workspace

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"
	"unicode"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

// Git holds a create's workspace.providerOptions.
type Git struct {
	// Secret names the password or token of a private repository. Only the clone gets it.
	Secret   string `json:"gitSecret" is:"id"`
	Username string `json:"gitUsername" is:"id"`
	// Submodules and LFS can be set to false, to leave out what the sandbox cannot or need not fetch.
	Submodules *bool `json:"gitSubmodules"`
	LFS        *bool `json:"gitLfs"`
}

// Check refuses a workspace that cannot be prepared, and returns its options.
func Check(w contract.Workspace) (Git, error) {
	const prefix = "input.workspace."
	refuse := func(code contract.Code, member, rule string) (Git, error) {
		return Git{}, contract.Errorf(code, "%s%s %s", prefix, member, rule).WithField(prefix + member)
	}
	var git Git
	if options, _ := jsonx.Parse(w.ProviderOptions); options.Present() {
		if _, err := jsonx.Decode(options, &git); err != nil {
			return refuse(contract.Unsupported, "providerOptions",
				"takes only the strings gitSecret and gitUsername, and the booleans gitSubmodules and gitLfs")
		}
	}
	repository, err := url.Parse(w.RepoURL)
	overHTTP := err == nil && repository.Host != "" && (repository.Scheme == "https" || repository.Scheme == "http")
	switch {
	case git.Secret+git.Username != "" && (!overHTTP || git.Secret == "" || strings.ContainsFunc(git.Username, unicode.IsControl)):
		return refuse(contract.InvalidArgument, "providerOptions", "needs gitSecret, and an http or https repoUrl")
	case w.RepoURL == "" && git != Git{}:
		return refuse(contract.InvalidArgument, "providerOptions", "needs a repoUrl")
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
	return git, nil
}

// Script returns what prepares the workspace of an accepted create, or "" if nothing does.
func Script(in contract.CreateInput) string {
	var script strings.Builder
	dir := shellword.Quote("./" + agents.WorkingDir(in))
	if in.Workspace.RepoURL != "" {
		script.WriteString(cloneScript(in.Workspace))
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

// processName is the same for every worker, so that the script runs once.
const processName = "prepare-workspace"

// Prepare runs a script in a sandbox, or waits for the run that another worker
// began. If the script fails, the error is a *contract.Error that says why, with the secrets that ctx knows masked.
func Prepare(
	ctx context.Context, runner providers.ProcessRunner, sandboxID, script string, in contract.CreateInput, gitPassword string,
) error {
	command := providers.Command{Script: "set -e\n" + script}
	if gitPassword != "" {
		git, _ := Check(in.Workspace)
		command.Env = map[string]string{
			usernameVariable: cmp.Or(git.Username, "x-access-token"),
			passwordVariable: strings.TrimSpace(gitPassword),
		}
	}
	if err := runner.StartProcess(ctx, sandboxID, processName, command); err != nil {
		return err
	}
	var tail redact.Tail
	for output, err := range runner.ProcessOutput(ctx, sandboxID, processName, "") {
		switch {
		case err != nil:
			return err
		case output.Warning != nil:
			tail.Add([]byte(output.Warning.Message + "\n"))
		case output.Exit == nil:
			tail.Add(output.Data)
		case output.Exit.Code == 0:
			return nil
		default:
			reason := tail.Text(redact.Known(ctx)...)
			return contract.Errorf(contract.ProviderFailed,
				"the sandbox could not be prepared, and was deleted: %s", reason).WithRetry()
		}
	}
	return io.ErrUnexpectedEOF
}
