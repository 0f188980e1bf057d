package daytona

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// toolbox is the [spool.Shell] of Daytona's daemon. Its sessions are not used,
// since they pass output through a line reader and cannot close a command's input.
type toolbox struct{ *Provider }

func (t toolbox) call(ctx context.Context, sandboxID string, request rest.Request, reply any) error {
	proxy, known := t.proxies.Get(sandboxID)
	if !known {
		found, err := t.get(ctx, sandboxID)
		if err != nil {
			return err
		}
		proxy = strings.TrimRight(found.ProxyURL, "/")
		t.proxies.Put(sandboxID, proxy)
	}
	client := t.api
	client.Base = proxy + "/" + url.PathEscape(sandboxID)
	_, err := client.Do(ctx, request, reply)
	return rest.FromProxy(ctx, err, t, sandboxID)
}

func (t toolbox) Upload(ctx context.Context, sandboxID, path string, content []byte) error {
	return t.call(ctx, sandboxID, rest.Upload("/files/bulk-upload", "files[0].file", content, "files[0].path", path), nil)
}

type executeRequest struct {
	Command string            `json:"command"`
	Env     map[string]string `json:"envs"`
	Seconds int               `json:"timeout"`
}

func (t toolbox) Run(ctx context.Context, sandboxID, command string, env map[string]string) ([]byte, error) {
	const seconds = 60 // The default of 10 is less than the spool may wait for output.
	var reply struct {
		Output string `json:"result"`
	}
	request := rest.Request{Method: http.MethodPost, Path: "/process/execute", JSON: executeRequest{command, env, seconds}}
	err := t.call(ctx, sandboxID, request, &reply)
	return []byte(reply.Output), err
}
