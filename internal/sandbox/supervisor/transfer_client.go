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
func (s Sandbox) UploadFile(ctx context.Context, upload contract.Upload, content io.Reader) error {
	return s.push(ctx, pathTransfer+"?upload="+url.QueryEscape(string(jsonx.MustMarshal(upload))), content)
}

// DownloadFile is [providers.Transferrer] for one sandbox.
func (s Sandbox) DownloadFile(ctx context.Context, path string) (info contract.FileInfo, _ io.ReadCloser, _ error) {
	response, err := s.send(ctx, socketFile, http.MethodGet, pathTransfer+"?path="+url.QueryEscape(path), nil)
	if err != nil {
		return info, nil, err
	}
	if err := jsonx.Unmarshal([]byte(response.Header.Get(infoHeader)), &info); err != nil {
		response.Body.Close()
		return info, nil, err
	}
	return info, streamed{s, response}, nil
}

// Archive is [providers.Archiver] for one sandbox.
func (s Sandbox) Archive(ctx context.Context) (io.ReadCloser, error) {
	response, err := s.send(ctx, socketFile, http.MethodGet, pathArchive, nil) //nolint:bodyclose // The caller closes it.
	if err != nil {
		return nil, err
	}
	return streamed{s, response}, nil
}

// Restore is [providers.Archiver] for one sandbox.
func (s Sandbox) Restore(ctx context.Context, archive io.Reader) error {
	return s.push(ctx, pathArchive, archive)
}

func (s Sandbox) push(ctx context.Context, path string, content io.Reader) error {
	response, err := s.send(ctx, socketFile, http.MethodPut, path, io.NopCloser(content))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// streamed is a reply's body, which ends in its refusal if it has one.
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
