package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/natsio"
)

// ErrNoBridge refuses a transfer by a client that only knows NATS.
var ErrNoBridge = contract.Errorf(contract.FailedPrecondition, "files and images travel over HTTP; give the client a bridge's URL and a token")

// Upload streams a file, or a folder's tar archive, into an environment, which never sees half of it.
// It is retried only if content can seek and read at an offset, as a file can.
func (c *Client) Upload(ctx context.Context, environmentID string, upload contract.Upload, content io.Reader) error {
	query := url.Values{"path": {upload.Path}, "unpack": {strconv.FormatBool(upload.Unpack)}}
	if upload.Mode != nil {
		query.Set("mode", strconv.FormatInt(int64(*upload.Mode), 8))
	}
	_, err := put[contract.Empty](ctx, c, filesPath(environmentID, query), content)
	return err
}

// Download streams a file, or a folder as a tar archive. The caller closes the content, whose reading fails if it is cut short.
func (c *Client) Download(ctx context.Context, environmentID, path string) (contract.FileInfo, io.ReadCloser, error) {
	request, err := c.transferRequest(ctx, http.MethodGet, filesPath(environmentID, url.Values{"path": {path}}), nil)
	if err != nil {
		return contract.FileInfo{}, nil, err
	}
	request.Header.Set("Accept-Encoding", "identity") // So that the length is known.
	response, err := persist(ctx, c, func() (*http.Response, error) { return c.bridge.do(request) })
	if err != nil {
		return contract.FileInfo{}, nil, err
	}
	mode, _ := strconv.ParseUint(response.Header.Get(contract.ModeHeader), 8, 12)
	return contract.FileInfo{Folder: response.Header.Get("Content-Type") == contract.ArchiveType, Mode: int(mode), Bytes: response.ContentLength}, response.Body, nil
}

// ImportImage stores a root file system's tarball, plain or compressed with gzip or zstd. The name may be empty. It is retried as Upload is.
func (c *Client) ImportImage(ctx context.Context, name string, tarball io.Reader) (contract.Image, error) {
	return put[contract.Image](ctx, c, "/v1/images?"+url.Values{"name": {name}}.Encode(), tarball)
}

// Images lists the tenant's images.
func (c *Client) Images(ctx context.Context) ([]contract.Image, error) {
	reply, err := call[contract.ListImagesReply](ctx, c, events.ImageList, contract.Empty{})
	return reply.Images, err
}

// DeleteImage removes an image, if it is stored. Environments that run on it go on.
func (c *Client) DeleteImage(ctx context.Context, digest string) error {
	return c.do(ctx, events.ImageDelete, contract.DeleteImageRequest{Digest: digest})
}

func filesPath(environmentID string, query url.Values) string {
	return "/v1/environments/" + url.PathEscape(environmentID) + "/files?" + query.Encode()
}

func (c *Client) transferRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	if c.bridge.base == "" {
		return nil, ErrNoBridge
	}
	return http.NewRequestWithContext(ctx, method, c.bridge.base+path, body)
}

func put[Reply any](ctx context.Context, c *Client, path string, content io.Reader) (Reply, error) {
	if file, ok := content.(interface {
		io.ReaderAt
		io.Seeker
	}); ok {
		start, startErr := file.Seek(0, io.SeekCurrent)
		if end, err := file.Seek(0, io.SeekEnd); err == nil && startErr == nil { // A pipe is an *os.File too.
			return persist(ctx, c, func() (Reply, error) {
				return putOnce[Reply](ctx, c, path, io.NewSectionReader(file, start, end-start), end-start)
			})
		}
	}
	return putOnce[Reply](ctx, c, path, content, -1)
}

func putOnce[Reply any](ctx context.Context, c *Client, path string, content io.Reader, size int64) (reply Reply, _ error) {
	body := &source{Reader: content}
	request, err := c.transferRequest(ctx, http.MethodPut, path, body)
	if err != nil {
		return reply, err
	}
	request.ContentLength = size
	request.Header.Set("Expect", "100-continue") // So that a refusal comes before the bytes go.
	response, err := c.bridge.do(request)
	if failure := body.failure.Load(); err != nil && failure != nil {
		err = *failure
	}
	if err != nil {
		return reply, cmp.Or(ctx.Err(), err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if err != nil {
		return reply, natsio.ErrNoReply
	}
	err = jsonx.Unmarshal(text, &reply)
	return reply, err
}

// source keeps a body's own error apart from the network's.
type source struct {
	io.Reader
	failure atomic.Pointer[error]
}

func (s *source) Read(into []byte) (int, error) {
	n, err := s.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		s.failure.Store(&err)
	}
	return n, err
}
