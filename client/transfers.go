package client

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ErrNoBridge refuses a transfer or a dial by a client that only knows NATS.
var ErrNoBridge = contract.Errorf(contract.FailedPrecondition,
	"files, attachments, images and forwarded ports travel over HTTP; give the client a bridge's URL and a token")

// Opener returns an upload's content from its first byte. It is called for each attempt, and its result is closed after that.
type Opener func() (io.ReadCloser, error)

// files holds Client's methods for the files of an environment.
type files struct{ caller *caller }

// Upload streams a file, or a folder's tar archive, into an environment, where each file appears whole or not at all.
// It is retried only if content can seek and read at an offset, as a file can. UploadFrom retries any content.
func (c *files) Upload(ctx context.Context, environmentID string, upload contract.Upload, content io.Reader) error {
	_, err := put[contract.Empty](ctx, c.caller, uploadPath(environmentID, upload), content)
	return err
}

// UploadFrom is Upload for content that can be made again, such as the archive of a folder.
func (c *files) UploadFrom(ctx context.Context, environmentID string, upload contract.Upload, open Opener) error {
	_, err := putFrom[contract.Empty](ctx, c.caller, uploadPath(environmentID, upload), open)
	return err
}

func uploadPath(environmentID string, upload contract.Upload) string {
	query := url.Values{"path": {upload.Path}, "unpack": {strconv.FormatBool(upload.Unpack)}}
	if upload.Mode != nil {
		query.Set("mode", strconv.FormatInt(int64(*upload.Mode), 8))
	}
	if !upload.ModTime.IsZero() {
		query.Set("modTime", upload.ModTime.UTC().Format(time.RFC3339Nano))
	}
	return filesPath(environmentID, query)
}

// Download streams a file, or a folder as a tar archive. The caller closes the content, whose reading fails if it is cut short.
func (c *files) Download(ctx context.Context, environmentID, path string) (contract.FileInfo, io.ReadCloser, error) {
	request, err := c.caller.transferRequest(ctx, http.MethodGet, filesPath(environmentID, url.Values{"path": {path}}), nil)
	if err != nil {
		return contract.FileInfo{}, nil, err
	}
	request.Header.Set("Accept-Encoding", "identity") // So that the length is known.
	//nolint:bodyclose // The caller closes it.
	response, err := persist(ctx, c.caller, func() (*http.Response, error) { return c.caller.bridge.do(request) })
	if err != nil {
		return contract.FileInfo{}, nil, err
	}
	// A header that is missing leaves its zero value.
	mode, _ := strconv.ParseUint(response.Header.Get(contract.ModeHeader), 8, 12)
	modified, _ := time.Parse(time.RFC3339, response.Header.Get(contract.ModTimeHeader))
	folder := response.Header.Get("Content-Type") == contract.ArchiveType
	info := contract.FileInfo{Folder: folder, Mode: int(mode), ModTime: modified, Bytes: response.ContentLength}
	return info, downloadBody{response.Body, ctx}, nil
}

// downloadBody gives a broken connection a typed error.
type downloadBody struct {
	io.ReadCloser
	ctx context.Context
}

func (d downloadBody) Read(into []byte) (int, error) {
	n, err := d.ReadCloser.Read(into)
	if err != nil && !errors.Is(err, io.EOF) && d.ctx.Err() == nil {
		err = fmt.Errorf("%w (%w)", contract.Errorf(contract.Unavailable, "the download broke off; start it again"), err)
	}
	return n, err
}

// ReadFile returns a file of up to contract.MaxBulkBytes from the workspace.
func (c *files) ReadFile(ctx context.Context, id, path string) ([]byte, error) {
	request := contract.ReadRequest{EnvironmentID: id, Path: path, Encoding: contract.Base64}
	reply, err := call[contract.ReadReply](ctx, c.caller, events.EnvRead, request)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(reply.Content)
}

// WriteFile writes a file of up to contract.MaxBulkBytes to the workspace, with any missing directories.
func (c *files) WriteFile(ctx context.Context, id, path string, content []byte) error {
	request := contract.WriteRequest{
		EnvironmentID: id, Path: path, Content: base64.StdEncoding.EncodeToString(content), Encoding: contract.Base64,
	}
	if err := request.Check(); err != nil {
		return contract.Refusal(err)
	}
	return c.caller.do(ctx, events.EnvWrite, request)
}

// Files lists a folder of the workspace. The path "" is the workspace itself.
func (c *files) Files(ctx context.Context, id, path string) (contract.FilesReply, error) {
	return call[contract.FilesReply](ctx, c.caller, events.EnvFiles, contract.FilesRequest{EnvironmentID: id, Path: path})
}

func filesPath(environmentID string, query url.Values) string {
	return "/v1/environments/" + url.PathEscape(environmentID) + "/files?" + query.Encode()
}

func (c *caller) transferRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	if err := c.bridge.check(); err != nil {
		return nil, err
	}
	return http.NewRequestWithContext(ctx, method, c.bridge.base+path, body)
}

// put uploads content. It retries only if the content can be read again from where it starts.
func put[Reply any](ctx context.Context, c *caller, path string, content io.Reader) (Reply, error) {
	file, isFile := content.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !isFile {
		return putOnce[Reply](ctx, c, path, content, -1)
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = file.Seek(0, io.SeekEnd)
	}
	if err != nil { // A pipe is an *os.File too.
		return putOnce[Reply](ctx, c, path, content, -1)
	}
	return persist(ctx, c, func() (reply Reply, _ error) {
		end, err := file.Seek(0, io.SeekEnd) // An attempt may have failed because the file shrank.
		if err != nil {
			return reply, err
		}
		size := max(0, end-start)
		return putOnce[Reply](ctx, c, path, io.NewSectionReader(file, start, size), size)
	})
}

func putFrom[Reply any](ctx context.Context, c *caller, path string, open Opener) (Reply, error) {
	return persist(ctx, c, func() (reply Reply, _ error) {
		content, err := open()
		if err != nil {
			return reply, err
		}
		defer content.Close()
		return putOnce[Reply](ctx, c, path, content, -1)
	})
}

func putOnce[Reply any](ctx context.Context, c *caller, path string, content io.Reader, size int64) (reply Reply, _ error) {
	body := &uploadBody{Reader: content}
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
		return reply, unlessCancelled(ctx, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if err != nil {
		return reply, natsio.ErrNoReply
	}
	err = jsonx.Unmarshal(text, &reply)
	return reply, err
}

// uploadBody remembers an error from reading the content, so that it is not reported as a failure of the network.
type uploadBody struct {
	io.Reader
	failure atomic.Pointer[error]
}

func (s *uploadBody) Read(into []byte) (int, error) {
	n, err := s.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		s.failure.Store(&err)
	}
	return n, err
}
