package supervisor

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// UploadFile is [providers.Transferrer] for one sandbox.
func (c Client) UploadFile(ctx context.Context, upload contract.Upload, content io.Reader) error {
	return c.push(ctx, pathTransfer+"?upload="+url.QueryEscape(string(jsonx.MustMarshal(upload))), content)
}

// DownloadFile is [providers.Transferrer] for one sandbox.
func (c Client) DownloadFile(ctx context.Context, path string) (info contract.FileInfo, _ io.ReadCloser, _ error) {
	response, err := c.socket.send(ctx, http.MethodGet, pathTransfer+"?path="+url.QueryEscape(path), nil)
	if err != nil {
		return info, nil, err
	}
	if err := jsonx.Unmarshal([]byte(response.Header.Get(infoHeader)), &info); err != nil {
		response.Body.Close()
		return info, nil, err
	}
	return info, streamed{c.socket.sandbox, response}, nil
}

// Restore is [providers.Restorer] for one sandbox.
func (c Client) Restore(ctx context.Context, archive io.Reader) error {
	return c.push(ctx, pathArchive, archive)
}

func (c Client) push(ctx context.Context, path string, content io.Reader) error {
	response, err := c.socket.send(ctx, http.MethodPut, path, io.NopCloser(content))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// streamed is the body of a streamed reply. If the reply has a refusal in its trailer, the last read returns that.
type streamed struct {
	sandbox  Sandbox
	response *http.Response
}

func (s streamed) Close() error { return s.response.Body.Close() }

func (s streamed) Read(into []byte) (int, error) {
	n, err := s.response.Body.Read(into)
	if err == nil {
		return n, nil
	}
	if !errors.Is(err, io.EOF) {
		return n, s.sandbox.explain(err)
	}
	if text := s.response.Trailer.Get(refusalTrailer); text != "" {
		refusal := new(contract.Error)
		if err := jsonx.Unmarshal([]byte(text), refusal); err != nil {
			return n, err
		}
		return n, refusal
	}
	return n, io.EOF
}
