package gateway

import (
	"crypto/subtle"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// gitRequest splits a request's method and path into a repository and one of the endpoints of git or Git LFS.
// Each method has only the endpoints that those programs use it for.
var gitRequest = regexp.MustCompile(`^(?:` +
	`GET (/.*?|)/(info/refs|HEAD|objects/(?:info/[\w-]+|[0-9a-f]+/[0-9a-f]+|pack/pack-[0-9a-f]+\.\w+)|` + lfsObject + `)|` +
	`POST (/.*?|)/(git-upload-pack|git-receive-pack|info/lfs/(?:objects/batch|(?:locks/|objects/)?verify))|` +
	`PUT (/.*?|)/(` + lfsObject + `))$`)

// lfsObject matches an object's id. Some servers follow it with a size, or a file's name in base64.
const lfsObject = `(?:info/lfs|gitlab-lfs)/objects/[0-9a-f]+(?:/[\w=-]+)?`

// splitGit returns an empty endpoint for a request that is not one of git's.
func splitGit(method, path string) (repository, endpoint string) {
	parts := gitRequest.FindStringSubmatch(method + " " + path)
	for i := 1; i < len(parts); i += 2 {
		repository, endpoint = repository+parts[i], endpoint+parts[i+1]
	}
	return repository, endpoint
}

// gitHeaders are all that is passed on of a request's headers. Others could make a server take it for another request.
var gitHeaders = []string{"Accept", "Content-Encoding", "Content-Type", "Git-Protocol", "Pragma", "Range", "User-Agent"}

// serveGit lets a sandbox fetch its repository, and push to the branches that it may.
func (g *Gateway) serveGit(w http.ResponseWriter, r *http.Request, route *Route, base, path string) {
	origin := url.URL{Scheme: route.target.Scheme, Host: route.target.Host}
	target := below(origin, path, r.URL.RawQuery)
	endpoint, refusal := admitGit(r, route, target)
	if refusal != "" {
		http.Error(w, "agentmesh: "+refusal, http.StatusForbidden) // Git shows a body of plain text to its user.
		return
	}
	if endpoint == "git-receive-pack" && !admitPush(w, r, route.Git.Branches) {
		return
	}
	g.forward(w, r, exchange{
		route: route, target: target,
		header: func(header http.Header) {
			maps.DeleteFunc(header, func(name string, _ []string) bool { return !slices.Contains(gitHeaders, name) })
		},
		replied: func(response *http.Response) error {
			response.Header.Del("Set-Cookie") // A session would be as good as the token.
			switch status := response.StatusCode; {
			case status == http.StatusUnauthorized: // Git would ask for a password instead of showing why.
				explain(response, "the repository's server refused the token; store a good one under the name in gitSecret")
			case status/100 == 3 && endpoint == "info/refs":
				moved, _, _ := strings.Cut(response.Header.Get("Location"), "/info/refs")
				explain(response, fmt.Sprintf("the repository's server redirects to %.300q; use that as the repoUrl", moved))
			case status == http.StatusOK && strings.HasSuffix(endpoint, "/objects/batch"):
				return rerouteObjects(response, route, origin.String(), base)
			}
			return nil
		},
	})
}

// admitGit returns the endpoint that a request is for, or why it is refused.
func admitGit(r *http.Request, route *Route, target *url.URL) (endpoint, refusal string) {
	repository, endpoint := splitGit(r.Method, target.Path)
	if endpoint == "" {
		return "", "the gateway passes on only fetches, pushes and the objects of Git LFS"
	}
	if repositoryName(repository) == repositoryName(route.target.Path) {
		return endpoint, ""
	}
	pushes := endpoint == "git-receive-pack" || target.Query().Get("service") == "git-receive-pack" || r.Method == http.MethodPut
	given, wanted := []byte(r.Header.Get(CloneHeader)), []byte(route.Git.CloneToken)
	if !pushes && len(wanted) > 0 && subtle.ConstantTimeCompare(given, wanted) == 1 {
		return endpoint, ""
	}
	return "", fmt.Sprintf("this environment can use only the repository %s, which its create names as repoUrl", route.URL)
}

func repositoryName(path string) string {
	return strings.TrimSuffix(strings.TrimRight(path, "/"), ".git")
}

// explain turns a reply into a refusal that git shows.
func explain(response *http.Response, reason string) {
	response.Body.Close()
	response.StatusCode, response.Header = http.StatusForbidden, http.Header{"Content-Type": {"text/plain; charset=utf-8"}}
	replaceBody(response, "agentmesh: "+reason+"\n")
}

var lfsMethods = map[string]string{"download": http.MethodGet, "upload": http.MethodPut, "verify": http.MethodPost}

// rerouteObjects rewrites a reply of Git LFS, which tells the client where each object is and which headers to send there.
// Some servers repeat the token in those. An object on the repository's own server is therefore reached through the gateway.
func rerouteObjects(response *http.Response, route *Route, origin, base string) error {
	const maxBatchBytes = 4 << 20 // A batch has 100 objects.
	defer response.Body.Close()
	type rest = map[string]any
	var batch struct {
		Objects []struct {
			Actions map[string]*struct {
				Href   string            `json:"href"`
				Header map[string]string `json:"header,omitzero"`
				Rest   rest              `json:",embed"`
			} `json:"actions,omitzero"`
			Rest rest `json:",embed"`
		} `json:"objects"`
		Rest rest `json:",embed"`
	}
	if err := json.UnmarshalRead(io.LimitReader(response.Body, maxBatchBytes), &batch); err != nil {
		return fmt.Errorf("read the reply of Git LFS: %w", err)
	}
	for _, object := range batch.Objects {
		for name, action := range object.Actions {
			if action == nil {
				continue
			}
			path, onOrigin := strings.CutPrefix(action.Href, origin+"/")
			bare, _, _ := strings.Cut("/"+path, "?")
			if _, endpoint := splitGit(lfsMethods[name], bare); onOrigin && endpoint != "" {
				action.Href = base + "/" + path
				maps.DeleteFunc(action.Header, func(name, _ string) bool { return strings.EqualFold(name, "Authorization") })
			}
		}
	}
	text, err := json.Marshal(batch)
	replaceBody(response, route.secrets.Replace(string(text)))
	return err
}
