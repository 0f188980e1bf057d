package e2b

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

const envdPort = 49983

// endpoint is the address of one sandbox's daemon, and the token that it requires. The token of the other ports may be unknown.
type endpoint struct{ url, accessToken, trafficToken string }

func (p *Provider) cacheEndpoint(s sandbox) endpoint {
	d := endpoint{p.urlOf(s, envdPort), s.AccessToken, s.TrafficToken}
	p.endpoints.Put(s.ID, d)
	return d
}

// urlOf returns the address of the proxy in front of a sandbox's port. A request to it needs the header of [routeTo].
func (p *Provider) urlOf(s sandbox, port int) string {
	if p.config.SandboxURL != "" {
		return strings.TrimRight(p.config.SandboxURL, "/")
	}
	api, _ := url.Parse(p.api.Base)
	domain := cmp.Or(s.Domain, strings.TrimPrefix(api.Host, "api."))
	if domain == "e2b.app" && port == envdPort {
		return "https://sandbox.e2b.app"
	}
	return fmt.Sprintf("https://%d-%s.%s", port, s.ID, domain)
}

// routeTo returns the header by which a proxy that all sandboxes share finds a port.
func routeTo(sandboxID string, port int) http.Header {
	return http.Header{"E2b-Sandbox-Id": {sandboxID}, "E2b-Sandbox-Port": {strconv.Itoa(port)}}
}

// envd is the [spool.Shell] of E2B's daemon. The account's key is never sent there, since the sandbox could read it.
type envd struct{ *Provider }

// send returns the body of a response, which the caller must close.
func (e envd) send(ctx context.Context, sandboxID string, request rest.Request) (io.ReadCloser, error) {
	d, known := e.endpoints.Get(sandboxID)
	if !known {
		found, err := e.running(ctx, sandboxID)
		if err != nil {
			return nil, err
		}
		d = e.cacheEndpoint(found)
	}
	header := routeTo(sandboxID, envdPort)
	header.Set("X-Access-Token", d.accessToken)
	response, err := rest.Client{Base: d.url, Header: header, HTTP: e.api.HTTP}.Send(ctx, request)
	if err != nil {
		// Another worker may have woken the sandbox at another address, or with another token. The resend looks them up.
		e.endpoints.Forget(sandboxID)
		return nil, rest.FromProxy(ctx, err, e, sandboxID)
	}
	return response.Body, nil
}

func filesPath(path string) string { return "/files?path=" + url.QueryEscape(path) }

func (e envd) Upload(ctx context.Context, sandboxID, path string, content []byte) error {
	body, err := e.send(ctx, sandboxID, rest.Upload(filesPath(path), "file", content))
	if err != nil {
		return err
	}
	return body.Close()
}

func (e envd) Download(ctx context.Context, sandboxID, path string) (io.ReadCloser, error) {
	return e.send(ctx, sandboxID, rest.Request{Method: http.MethodGet, Path: filesPath(path)})
}

type startRequest struct {
	Process processConfig `json:"process"`
	// Stdin must be sent, since it defaults to true.
	Stdin bool `json:"stdin"`
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
}

// frame is a message of the stream that Start returns, or the stream's trailer.
type frame struct {
	Event struct {
		Data struct {
			Stdout []byte `json:"stdout"`
			Stderr []byte `json:"stderr"`
		} `json:"data"`
		End *struct{} `json:"end"`
	} `json:"event"`
	Error struct {
		Code string `json:"code"`
	} `json:"error"`
}

// A Connect stream is made of frames: a byte of flags, a length in four bytes, and JSON.
const (
	frameHeaderBytes = 5
	trailerFlag      = 2
	maxStreamBytes   = 16 << 20
)

func (e envd) Run(ctx context.Context, sandboxID, command string, env map[string]string) (output []byte, _ error) {
	message := jsonx.MustMarshal(startRequest{Process: processConfig{Cmd: "/bin/sh", Args: []string{"-c", command}, Envs: env}})
	request := rest.Request{
		Method: http.MethodPost, Path: "/process.Process/Start",
		Header: http.Header{"Content-Type": {"application/connect+json"}, "Connect-Protocol-Version": {"1"}},
		Body:   append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...),
	}
	body, err := e.send(ctx, sandboxID, request)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	stream, err := io.ReadAll(io.LimitReader(body, maxStreamBytes))
	if err == nil {
		output, err = outputOf(stream)
	}
	return output, rest.FromProxy(ctx, err, e, sandboxID)
}

// outputOf returns a process's standard output, then its standard error. The HTTP status of a stream is 200 even if it fails.
func outputOf(stream []byte) ([]byte, error) {
	var stdout, stderr []byte
	for len(stream) >= frameHeaderBytes {
		flags, size, rest := stream[0], int64(binary.BigEndian.Uint32(stream[1:])), stream[frameHeaderBytes:]
		var f frame
		if size > int64(len(rest)) || jsonx.Unmarshal(rest[:size], &f) != nil {
			break
		}
		if flags&trailerFlag != 0 {
			return nil, fmt.Errorf("the sandbox's daemon did not finish a command: %.64q", f.Error.Code)
		}
		if f.Event.End != nil {
			return append(stdout, stderr...), nil
		}
		stdout = append(stdout, f.Event.Data.Stdout...)
		stderr = append(stderr, f.Event.Data.Stderr...)
		stream = rest[size:]
	}
	return nil, errors.New("the stream from the sandbox's daemon is cut short or damaged")
}
