package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxTransfers bounds the uploads, downloads and imports that a bridge has in progress for one tenant.
const maxTransfers = 16

// transfer serves a route that moves bytes through the object store. It gets the tenant, and the most that it may store.
type transfer func(ctx context.Context, w http.ResponseWriter, r *http.Request, tenant string, limit int64) error

// transferring admits a transfer, and gives it its deadline.
func (b *bridge) transferring(serve transfer) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		grant, err := b.authenticate(r.Context(), bearer(r))
		if err != nil {
			return err
		}
		if !grant.Whole() {
			return denied("a scoped token cannot move files or images; do that from your server, with the tenant's own token")
		}
		if r.ContentLength > contract.MaxTransferBytes {
			return errPastLimit(contract.MaxTransferBytes)
		}
		slots, _ := b.transfers.LoadOrStore(grant.Tenant, semaphore.NewWeighted(maxTransfers))
		if !slots.(*semaphore.Weighted).TryAcquire(1) {
			const message = "the bridge has %d of the tenant's transfers in progress; send this one again shortly"
			return contract.Errorf(contract.ResourceExhausted, message, maxTransfers).WithRetryAfter(time.Second)
		}
		defer slots.(*semaphore.Weighted).Release(1)
		ctx, cancel := context.WithTimeout(r.Context(), contract.MaxTransferTime)
		defer cancel()
		room, err := b.db.StoredBytes.Room(ctx, grant.Tenant, max(0, r.ContentLength))
		if err != nil {
			return err
		}
		limit := min(contract.MaxTransferBytes, cmp.Or(room, contract.MaxTransferBytes))
		err = serve(ctx, w, r, grant.Tenant, limit)
		if errors.Is(err, objects.ErrTooLarge) {
			return errPastLimit(limit)
		}
		return err
	}
}

func errPastLimit(limit int64) error {
	return contract.Errorf(contract.TooLarge, "the body is larger than the limit of %d bytes", limit)
}

// steadyBody is a request's body that may take any time in all, but fails if one read takes longer than ioTimeout.
type steadyBody struct {
	w http.ResponseWriter
	r *http.Request
}

func (s steadyBody) Read(into []byte) (int, error) {
	controller := http.NewResponseController(s.w)
	_ = controller.SetReadDeadline(time.Now().Add(ioTimeout))
	n, err := s.r.Body.Read(into)
	if errors.Is(err, io.EOF) {
		_ = controller.SetReadDeadline(time.Time{})
	} else if err != nil {
		err = contract.Errorf(contract.InvalidArgument, "the request's body ended early or came too slowly")
	}
	return n, err
}

// query returns a request's parameters. One that is unknown or repeated is refused, as in JSON.
func query(r *http.Request, known ...string) (url.Values, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, contract.Errorf(contract.InvalidArgument, "the query is malformed; percent-encode its values")
	}
	for name, given := range values {
		if !slices.Contains(known, name) || len(given) > 1 || !utf8.ValidString(given[0]) {
			const message = "the parameter %.64q is unknown, repeated or not UTF-8; the parameters are: %s"
			return nil, contract.Errorf(contract.InvalidArgument, message, name, strings.Join(known, ", "))
		}
	}
	return values, nil
}

func badParameter(name, rule string) error {
	return contract.Errorf(contract.InvalidArgument, "%s must be %s", name, rule).WithField(name)
}

// beginTransfer validates a request for a file, and returns its environment, which it wakes if need be.
// The provider must be able to stream files.
func (b *bridge) beginTransfer(
	ctx context.Context, r *http.Request, tenant string, upload contract.Upload,
) (model.Environment, workercall.Transfer, error) {
	transfer := workercall.Transfer{
		EnvironmentID: r.PathValue("environmentId"),
		Upload:        upload,
		Object:        model.Object{Owner: strings.ToLower(rand.Text())},
	}
	upload.ModTime = time.Time{} // The decoder applies the rules in the fields' tags, and has none for a time.
	if err := contract.Decode(jsonx.MustMarshal(upload), &upload); err != nil {
		return model.Environment{}, transfer, err
	}
	if err := transfer.Upload.Check(); err != nil {
		return model.Environment{}, transfer, contract.Refusal(err)
	}
	env, err := b.steps.Gate.UseByID(ctx, tenant, transfer.EnvironmentID)
	if err != nil {
		return env, transfer, err
	}
	provider, _, err := b.db.Providers.Get(ctx, env.Provider)
	if err == nil && !provider.Capabilities.Workspace.Upload {
		err = contract.Errorf(contract.Unsupported,
			"provider %s cannot stream files; see provider.list, and env.read and env.write for small ones", env.Provider)
	}
	return env, transfer, err
}

// endTransfer frees a transfer's bytes. If it cannot, they expire.
func (b *bridge) endTransfer(ctx context.Context, transfer workercall.Transfer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	_ = b.db.Transfers.Delete(ctx, transfer.Object.Owner)
}

func parseUpload(r *http.Request) (upload contract.Upload, _ error) {
	values, err := query(r, "path", "unpack", "mode", "modTime")
	if err != nil {
		return upload, err
	}
	upload.Path = values.Get("path")
	if upload.Unpack, err = strconv.ParseBool(cmp.Or(values.Get("unpack"), "false")); err != nil {
		return upload, badParameter("unpack", "true or false")
	}
	if values.Has("mode") {
		mode, err := strconv.ParseUint(values.Get("mode"), 8, 12)
		if err != nil {
			return upload, badParameter("mode", "octal, such as 644")
		}
		upload.Mode = new(int(mode))
	}
	if values.Has("modTime") {
		modified, err := time.Parse(time.RFC3339, values.Get("modTime"))
		upload.ModTime = contract.FileTime(modified)
		if err != nil || upload.ModTime.IsZero() {
			return upload, badParameter("modTime", "an RFC 3339 time in the years 1678 to 2261, such as 2024-05-01T12:00:00Z")
		}
	}
	return upload, nil
}

// upload stores the whole body first, so that the sandbox never sees half of one, or a part of an archive that is refused.
func (b *bridge) upload(ctx context.Context, w http.ResponseWriter, r *http.Request, tenant string, limit int64) error {
	upload, err := parseUpload(r)
	if err != nil {
		return err
	}
	_, transfer, err := b.beginTransfer(ctx, r, tenant, upload)
	if err != nil {
		return err
	}
	// A wake may have outlasted the server's deadline, and the first read of the body may have to write "100 Continue".
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
	defer b.endTransfer(ctx, transfer)
	var body io.Reader = steadyBody{w, r}
	if upload.Unpack {
		checked := archive.Pipe(func(out io.Writer) error { return archive.Check(io.TeeReader(steadyBody{w, r}, out)) })
		defer checked.Close()
		body = checked
	}
	if transfer.Object, err = b.db.Transfers.Put(ctx, transfer.Object.Owner, body, limit); err != nil {
		return err
	}
	// While the body came, the environment may have stopped or moved.
	env, err := b.steps.Gate.UseByID(ctx, tenant, transfer.EnvironmentID)
	if err != nil {
		return err
	}
	if _, err := b.workers.Transfer(ctx, env, workercall.Upload, transfer); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, jsonx.MustMarshal(contract.Empty{}))
	return nil
}

// download has the worker store the whole file first, so that the reply has a length, and a failure its own status.
func (b *bridge) download(ctx context.Context, w http.ResponseWriter, r *http.Request, tenant string, limit int64) error {
	values, err := query(r, "path", "maxBytes")
	if err != nil {
		return err
	}
	if values.Has("maxBytes") {
		asked, err := strconv.ParseUint(values.Get("maxBytes"), 10, 63)
		if err != nil {
			return badParameter("maxBytes", "a whole number")
		}
		limit = min(limit, int64(asked))
	}
	env, transfer, err := b.beginTransfer(ctx, r, tenant, contract.Upload{Path: values.Get("path")})
	if err != nil {
		return err
	}
	transfer.MaxBytes = limit
	defer b.endTransfer(ctx, transfer)
	stored, err := b.workers.Transfer(ctx, env, workercall.Download, transfer)
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Length", strconv.FormatInt(stored.Info.Bytes, 10))
	if stored.Info.Folder {
		header.Set("Content-Type", contract.ArchiveType)
	} else {
		header.Set("Content-Type", "application/octet-stream")
	}
	if !stored.Info.Folder || stored.Info.Mode != 0 {
		header.Set(contract.ModeHeader, strconv.FormatInt(int64(stored.Info.Mode), 8))
	}
	if !stored.Info.ModTime.IsZero() {
		header.Set(contract.ModTimeHeader, stored.Info.ModTime.UTC().Format(time.RFC3339Nano))
	}
	writeStatus(w, http.StatusOK)
	// If the copy fails, the client notices that the body is shorter than Content-Length.
	_, _ = io.Copy(steadyReply{w}, b.db.Transfers.Open(ctx, stored.Object))
	return nil
}

// steadyReply is a reply that may take any time in all, but fails if one write takes longer than ioTimeout.
type steadyReply struct{ w http.ResponseWriter }

func (s steadyReply) Write(data []byte) (int, error) {
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(ioTimeout))
	return s.w.Write(data)
}
