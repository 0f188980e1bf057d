package bridge

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// A bridge moves this many attachments at a time for one environment, and for one tenant. These are apart from
	// maxTransfers, so that a page with a scoped token can hold up neither its tenant's server nor other pages.
	maxAttachmentsPerEnvironment = 8
	maxAttachmentsPerTenant      = 128
	// attachmentTimeout lets the largest attachment pass at 300 kbit/s.
	attachmentTimeout = 10 * time.Minute
	// maxLabelBytes bounds an attachment's name and its media type.
	maxLabelBytes = 1024
)

// attachments serves the routes of an environment's attachments.
type attachments struct {
	*bridge

	mu sync.Mutex
	// moving counts the uploads and downloads in progress. A key without an environment counts all of its tenant's.
	moving map[token.Scope]int
}

func newAttachments(b *bridge) *attachments {
	return &attachments{bridge: b, moving: map[token.Scope]int{}}
}

// allow returns the scope of a request for an environment's attachments, if its token has the access.
// A token for one turn reaches only the attachments that the turn names.
func (a *attachments) allow(r *http.Request, access contract.Access) (token.Scope, error) {
	grant, err := a.authenticate(r.Context(), bearer(r))
	scope := token.Scope{Tenant: grant.Tenant, EnvironmentID: r.PathValue("environmentId")}
	switch {
	case err != nil:
		return scope, err
	case access == contract.AccessControl && grant.Access != contract.AccessControl:
		return scope, denied(`uploading or deleting an attachment needs a token with the access "control"`)
	case grant.Whole() || grant.EnvironmentID == scope.EnvironmentID:
		return scope, nil
	case grant.RunID == "" || access == contract.AccessControl:
		return scope, errOutOfScope
	}
	row, err := a.db.Turns.Get(r.Context(), grant.Tenant, grant.RunID)
	if store.IgnoreMissing(err) != nil {
		return scope, err
	}
	named := slices.ContainsFunc(row.Value.Input.Parts, func(part contract.Part) bool { return part.URL == attachmentURL(r) })
	if !named || row.Value.Ref.EnvironmentID != scope.EnvironmentID {
		return scope, errOutOfScope
	}
	return scope, nil
}

func attachmentURL(r *http.Request) string { return contract.AttachmentScheme + r.PathValue("sha256") }

// environment returns the live environment that a request is allowed to name.
func (a *attachments) environment(r *http.Request, access contract.Access) (model.Environment, error) {
	scope, err := a.allow(r, access)
	if err != nil {
		return model.Environment{}, err
	}
	row, err := a.db.Environments.Get(r.Context(), scope.Tenant, scope.EnvironmentID)
	if err != nil {
		return model.Environment{}, err
	}
	return row.Value, row.Value.RequireLive()
}

// beginMoving admits an upload or a download, and gives it its deadline.
func (a *attachments) beginMoving(ctx context.Context, tenant, environmentID string) (_ context.Context, end func(), _ error) {
	here, all := token.Scope{Tenant: tenant, EnvironmentID: environmentID}, token.Scope{Tenant: tenant}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.moving[here] >= maxAttachmentsPerEnvironment || a.moving[all] >= maxAttachmentsPerTenant {
		return nil, nil, contract.Errorf(contract.ResourceExhausted,
			"the bridge has too many attachments on their way; send this request again shortly").WithRetryAfter(time.Second)
	}
	a.moving[here]++
	a.moving[all]++
	ctx, cancel := context.WithTimeout(ctx, attachmentTimeout)
	return ctx, func() {
		cancel()
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, scope := range []token.Scope{here, all} {
			if a.moving[scope]--; a.moving[scope] == 0 {
				delete(a.moving, scope)
			}
		}
	}, nil
}

// upload answers with the part that names the body. That depends on nothing but the request, so a retry gives the same turn.
func (a *attachments) upload(w http.ResponseWriter, r *http.Request) error {
	scope, err := a.allow(r, contract.AccessControl)
	if err != nil {
		return err
	}
	values, err := query(r, "filename", "mediaType")
	if err != nil {
		return err
	}
	for name := range values {
		if len(values.Get(name)) > maxLabelBytes {
			return badParameter(name, "at most "+strconv.Itoa(maxLabelBytes)+" bytes long")
		}
	}
	ctx, end, err := a.beginMoving(r.Context(), scope.Tenant, scope.EnvironmentID)
	if err != nil {
		return err
	}
	defer end()

	part := contract.Part{Type: "file", Filename: values.Get("filename"), MediaType: values.Get("mediaType")}
	body := &sniffer{Reader: timedBody{ctx, steadyBody{w, r}}}
	part.URL, err = a.steps.Attachments.Upload(ctx, scope.Tenant, scope.EnvironmentID, part.Filename, body, r.ContentLength)
	if err != nil {
		return err
	}
	if part.MediaType == "" {
		part.MediaType, _, _ = strings.Cut(http.DetectContentType(body.head), ";")
	}
	if strings.HasPrefix(part.MediaType, "image/") {
		part.Type = "image"
	}
	writeJSON(w, http.StatusOK, jsonx.MustMarshal(part))
	return nil
}

// timedBody fails once its context has ended, so that a body which trickles in cannot keep its place for ever.
type timedBody struct {
	ctx  context.Context
	body io.Reader
}

func (t timedBody) Read(into []byte) (int, error) {
	if err := t.ctx.Err(); err != nil {
		return 0, err
	}
	return t.body.Read(into)
}

// sniffer keeps as much of the start of a stream as [http.DetectContentType] looks at.
type sniffer struct {
	io.Reader
	head []byte
}

func (s *sniffer) Read(into []byte) (int, error) {
	const headBytes = 512
	n, err := s.Reader.Read(into)
	s.head = append(s.head, into[:min(n, headBytes-len(s.head))]...)
	return n, err
}

// download sends an attachment as opaque bytes. Anybody with a control token chose them, so they must never run as a page.
func (a *attachments) download(w http.ResponseWriter, r *http.Request) error {
	env, err := a.environment(r, contract.AccessRead)
	if err != nil {
		return err
	}
	ctx, end, err := a.beginMoving(r.Context(), env.Tenant, env.ID)
	if err != nil {
		return err
	}
	defer end()
	content, size, err := a.db.Attachments().Open(ctx, env.ID, attachmentURL(r))
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Length", strconv.FormatInt(size, 10))
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", "attachment")
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	writeStatus(w, http.StatusOK)
	// If the copy fails, the client notices that the body is shorter than Content-Length.
	_, _ = io.Copy(steadyReply{w}, content)
	return nil
}

func (a *attachments) list(w http.ResponseWriter, r *http.Request) error {
	env, err := a.environment(r, contract.AccessRead)
	if err != nil {
		return err
	}
	all, err := a.db.Attachments().List(r.Context(), env.ID)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, jsonx.MustMarshal(contract.ListAttachmentsReply{Attachments: all}))
	return nil
}

func (a *attachments) delete(w http.ResponseWriter, r *http.Request) error {
	env, err := a.environment(r, contract.AccessControl)
	if err != nil {
		return err
	}
	if err := a.db.Attachments().Delete(r.Context(), env, attachmentURL(r)); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, jsonx.MustMarshal(contract.Empty{}))
	return nil
}
