package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// A call is sent up to s3Attempts times, but not again once s3RetryFor has passed.
	s3Attempts, s3RetryFor = 5, 10 * time.Second
	// s3ReplyTimeout bounds the wait for the beginning of a reply, and s3Timeout a whole request with its bodies.
	s3ReplyTimeout, s3Timeout = 10 * time.Second, 2 * time.Minute
	// maxListBytes is ample for a page of 1,000 keys.
	maxListBytes = 4 << 20
)

// S3 keeps each blob as one object in an S3-compatible store. It needs four kinds of request, and has them signed by MinIO's library.
type S3 struct {
	config S3Config
	client *http.Client
}

// NewS3 returns a store. It does no I/O.
func NewS3(config S3Config) *S3 {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost, transport.ResponseHeaderTimeout, transport.DisableCompression = 32, s3ReplyTimeout, true
	transport.DialContext = (&net.Dialer{Timeout: s3ReplyTimeout}).DialContext
	return &S3{config: config, client: &http.Client{
		Transport: transport, Timeout: s3Timeout,
		// A redirect could lead anywhere, and the signature would not be valid there.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Location implements [Store].
func (s *S3) Location() string { return s.config.String() }

// Close implements [Store].
func (s *S3) Close() { s.client.CloseIdleConnections() }

// Put implements [Store].
func (s *S3) Put(ctx context.Context, name string, data []byte) error {
	return s.call(ctx, s3Request{method: http.MethodPut, name: name, body: data})
}

// Get implements [Store].
func (s *S3) Get(ctx context.Context, name string, offset int64, into []byte) error {
	span := fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(into))-1)
	return s.call(ctx, s3Request{method: http.MethodGet, name: name, span: span, read: func(reply *http.Response) error {
		skip := int64(0)
		if reply.StatusCode != http.StatusPartialContent {
			skip = offset // The store has sent the whole object.
		}
		if reply.ContentLength >= 0 && reply.ContentLength < skip+int64(len(into)) {
			return ErrMissing
		}
		if _, err := io.CopyN(io.Discard, reply.Body, skip); err != nil {
			return err
		}
		_, err := io.ReadFull(reply.Body, into)
		return err
	}})
}

// List implements [Store].
func (s *S3) List(ctx context.Context, folder string) (names []string, _ error) {
	query := url.Values{"list-type": {"2"}, "prefix": {s.config.Prefix + folder + "/"}}
	for {
		var page s3Page
		err := s.call(ctx, s3Request{method: http.MethodGet, query: query, read: func(reply *http.Response) error {
			page = s3Page{}
			return xml.NewDecoder(io.LimitReader(reply.Body, maxListBytes)).Decode(&page)
		}})
		if err != nil {
			return nil, err
		}
		for _, key := range page.Keys {
			// A sweep deletes what it does not know, so nothing from outside the folder may pass.
			if file, isInFolder := strings.CutPrefix(key, query.Get("prefix")); isInFolder && file != "" && !strings.Contains(file, "/") {
				names = append(names, folder+"/"+file)
			}
		}
		if page.Next == "" || page.Next == query.Get("continuation-token") {
			return names, nil
		}
		query.Set("continuation-token", page.Next)
	}
}

type s3Page struct {
	XMLName xml.Name `xml:"ListBucketResult"`
	Keys    []string `xml:"Contents>Key"`
	Next    string   `xml:"NextContinuationToken"`
}

// Delete implements [Store].
func (s *S3) Delete(ctx context.Context, name string) error {
	if err := s.call(ctx, s3Request{method: http.MethodDelete, name: name}); !errors.Is(err, ErrMissing) {
		return err
	}
	return nil
}

// s3Request is about one blob or, without a name, about the bucket. Each kind is safe to repeat.
type s3Request struct {
	method, name string
	query        url.Values
	span         string
	body         []byte
	// read, if set, takes a successful reply.
	read func(*http.Response) error
}

func (s *S3) call(ctx context.Context, request s3Request) error {
	if s.config.AccessKey == "" || s.config.SecretKey == "" {
		return fmt.Errorf("%w: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for --blob-url", ErrRefused)
	}
	backoff, began := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}, time.Now()
	for attempt := 1; ; attempt++ {
		err := s.send(ctx, request)
		if err == nil || errors.Is(err, ErrMissing) || errors.Is(err, ErrFull) || errors.Is(err, ErrRefused) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if attempt == s3Attempts || time.Since(began) > s3RetryFor || backoff.Wait(ctx) != nil {
			// The cause is only quoted, so that a broken connection's EOF is not taken for the end of a file.
			const message = "the blob store is unreachable; send the request again"
			return fmt.Errorf("%w (%s)", contract.Errorf(contract.Unavailable, message), err.Error())
		}
	}
}

func (s *S3) send(ctx context.Context, r s3Request) error {
	address := s.config.address(r.name)
	address.RawQuery = r.query.Encode()
	request, err := http.NewRequestWithContext(ctx, r.method, address.String(), bytes.NewReader(r.body))
	if err != nil {
		return err
	}
	if r.span != "" {
		request.Header.Set("Range", r.span)
	}
	digest := sha256.Sum256(r.body) // The store checks it, and so refuses a body that was damaged on the way.
	request.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(digest[:]))
	reply, err := s.client.Do(signer.SignV4(*request, s.config.AccessKey, s.config.SecretKey, s.config.SessionToken, s.config.Region))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return errorOf(reply)
	}
	if r.read == nil {
		return nil
	}
	return r.read(reply)
}

func errorOf(reply *http.Response) error {
	var body struct{ Code string }
	_ = xml.NewDecoder(io.LimitReader(reply.Body, 64<<10)).Decode(&body) // Without a code, the status decides.
	said := fmt.Sprintf("it answered %d %.60q", reply.StatusCode, body.Code)
	switch status := reply.StatusCode; {
	case body.Code == "NoSuchKey" || status == http.StatusRequestedRangeNotSatisfiable:
		return ErrMissing
	case status == http.StatusInsufficientStorage || strings.HasSuffix(body.Code, "QuotaExceeded"):
		return fmt.Errorf("%w in the blob store; delete environments or checkpoints, or have the operator enlarge it (%s)", ErrFull, said)
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || strings.HasPrefix(body.Code, "RequestTimeout"):
		return errors.New(said)
	default:
		return fmt.Errorf("%w: %s; check the bucket, region and endpoint of --blob-url, and that the credentials "+
			"may list, read, write and delete there", ErrRefused, said)
	}
}
