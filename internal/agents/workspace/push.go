package workspace

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// GitRouteName is the name of an environment's route to its repository.
	GitRouteName = "git"
	maxBranches  = 64

	// gatewaySettings is a file in the home that sends origin through the gateway. The repository's own settings only include it.
	// It belongs to one sandbox, and so lies where no snapshot has it. A fork or a template therefore gets the real origin.
	gatewaySettings = agents.TurnsFolder + "/.origin"
)

func isNoBranch(pattern string) bool {
	return strings.HasPrefix(pattern, "refs/") || !gateway.ValidBranch(strings.ReplaceAll(pattern, "*", "x"))
}

func (o Options) username() string { return cmp.Or(o.Username, "x-access-token") }

// CheckHidden refuses a create that asks the gateway to hold git's token, and also gives that token to the sandbox.
func (o Options) CheckHidden(in contract.CreateInput) error {
	if o.Push == nil || !slices.Contains(in.Secrets.WithoutValues().Names, o.Secret) {
		return nil
	}
	return contract.Errorf(contract.InvalidArgument,
		"input.secrets gives the sandbox the secret of gitSecret, with which it could push to any branch; take it out of secrets").
		WithField("input.secrets")
}

// GitRoute returns the route to the repository of a workspace that has gitPush. Without a password, the repository's server decides.
func GitRoute(w contract.Workspace, password, cloneToken string) providers.Route {
	options, _ := Check(w)
	route := providers.Route{URL: w.RepoURL, Git: &providers.GitAccess{Branches: options.Push, CloneToken: cloneToken}}
	if password != "" {
		login := base64.StdEncoding.EncodeToString([]byte(options.username() + ":" + strings.TrimSpace(password)))
		route.Header = map[string]string{"Authorization": "Basic " + login}
	}
	return route
}

// RouteOriginScript returns a script that has the workspace's origin go through a route.
func RouteOriginScript(w contract.Workspace, through agents.Endpoint) string {
	repository, _ := url.Parse(w.RepoURL)
	set := func(name, value string) string { return `git config --file "$file.$$" ` + shellword.Join(name, value) }
	lines := []string{
		"set -e",
		fmt.Sprintf(`mkdir -p "$HOME"/%s; file="$HOME"/%s`, path.Dir(gatewaySettings), gatewaySettings),
		set("url."+through.URL+repository.EscapedPath()+".insteadOf", w.RepoURL),
	}
	// That rule matches any URL which begins like the repository's. These longer ones leave its usual neighbours as they are.
	for _, rest := range []string{"-", "_", ".wiki"} {
		lines = append(lines, set("url."+w.RepoURL+rest+".insteadOf", w.RepoURL+rest))
	}
	if through.Token != "" {
		lines = append(lines, set("http."+through.URL+"/.extraHeader", gateway.TokenHeader+": "+through.Token))
	}
	return strings.Join(append(lines, `mv -f "$file.$$" "$file"`), "\n")
}

// UnrouteOriginScript undoes [RouteOriginScript].
const UnrouteOriginScript = `rm -f "$HOME"/` + gatewaySettings
