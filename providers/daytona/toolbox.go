package daytona

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// toolbox is the [spool.Shell] of Daytona's daemon. Its sessions are not used,
// since they pass output through a line reader and cannot close a command's input.
type toolbox struct{ *Provider }

// call calls use with a client for a sandbox's toolbox, and classes its error.
func (t toolbox) call(ctx context.Context, sandboxID string, use func(rest.Client) error) error {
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
	err := use(client)
	if err != nil {
		t.proxies.Forget(sandboxID) // The sandbox may have been started again behind another proxy.
	}
	return rest.FromProxy(ctx, err, t, sandboxID)
}

func (t toolbox) do(ctx context.Context, sandboxID string, request rest.Request, reply any) error {
	return t.call(ctx, sandboxID, func(client rest.Client) error {
		_, err := client.Do(ctx, request, reply)
		return err
	})
}

func (t toolbox) Download(ctx context.Context, sandboxID, path string) (content io.ReadCloser, _ error) {
	err := t.call(ctx, sandboxID, func(client rest.Client) error {
		request := rest.Request{Method: http.MethodGet, Path: "/files/download?path=" + url.QueryEscape(path)}
		response, err := client.Send(ctx, request) //nolint:bodyclose // The caller closes it.
		if err == nil {
			content = response.Body
		}
		return err
	})
	return content, err
}

func (t toolbox) Upload(ctx context.Context, sandboxID, path string, content []byte) error {
	return t.do(ctx, sandboxID, rest.Upload("/files/bulk-upload", "files[0].file", content, "files[0].path", path), nil)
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
	err := t.do(ctx, sandboxID, request, &reply)
	return []byte(reply.Output), err
}
