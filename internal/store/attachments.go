package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/kv"
)

// Attachments holds the files that were uploaded for turns. An environment's files are the versions of one object, and
// one record lists them. So its limits are checked in one compare-and-swap, and one purge removes all that it has.
//
// The methods take an environment that the caller has read as its tenant's.
type Attachments struct {
	objects     *objects.Store
	lists       kv.Table[attachmentList]
	storedBytes StoredBytes
}

// Attachments returns the part of the store that holds attachments. It does no I/O.
func (s *Store) Attachments() Attachments {
	return Attachments{s.objectStore("agentmesh_attachments", "Attachments of turns, sealed", 0), table[attachmentList](s), s.StoredBytes}
}

// attachmentList has an environment's attachments, oldest first. It is written before the first of them, and stays until the
// environment is forgotten. So an environment without a list has nothing to purge, even after a crash.
type attachmentList struct {
	Files []storedAttachment `json:"files,omitzero"`
}

type storedAttachment struct {
	About   contract.Attachment `json:"about"`
	Version string              `json:"version"`
}

func (a storedAttachment) object(environmentID string) model.Object {
	return model.Object{Owner: environmentID, Version: a.Version, Bytes: a.About.Bytes}
}

func (l attachmentList) index(url string) int {
	return slices.IndexFunc(l.Files, func(file storedAttachment) bool { return file.About.URL == url })
}

func (l attachmentList) bytes() (total int64) {
	for _, file := range l.Files {
		total += file.About.Bytes
	}
	return total
}

func attachmentsKey(environmentID string) string { return "att." + environmentID }

func (s Attachments) list(ctx context.Context, environmentID string) (_ attachmentList, exists bool, _ error) {
	row, err := s.lists.Get(ctx, attachmentsKey(environmentID))
	if errors.Is(err, kv.ErrNotFound) {
		return attachmentList{}, false, nil
	}
	return row.Value, err == nil, err
}

// List returns an environment's attachments, oldest first.
func (s Attachments) List(ctx context.Context, environmentID string) ([]contract.Attachment, error) {
	list, _, err := s.list(ctx, environmentID)
	all := make([]contract.Attachment, len(list.Files))
	for i, file := range list.Files {
		all[i] = file.About
	}
	return all, err
}

// Open returns the content and the size of an attachment.
func (s Attachments) Open(ctx context.Context, environmentID, url string) (io.Reader, int64, error) {
	list, _, err := s.list(ctx, environmentID)
	if err != nil {
		return nil, 0, err
	}
	i := list.index(url)
	if i < 0 {
		return nil, 0, contract.Errorf(contract.NotFound, "the environment has no such attachment; upload it again")
	}
	return s.objects.Open(ctx, list.Files[i].object(environmentID)), list.Files[i].About.Bytes, nil
}

// Put stores up to limit bytes, unless the environment has the same content already, and returns their URL.
func (s Attachments) Put(ctx context.Context, env model.Environment, filename string, content io.Reader, limit int64) (string, error) {
	_, err := s.lists.Upsert(ctx, attachmentsKey(env.ID), func(_ *attachmentList, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	object, err := s.objects.Put(ctx, env.ID, io.TeeReader(content, sum), limit)
	if err != nil {
		return "", err
	}
	const maxListedName = 100 // This keeps the longest list within one message.
	about := contract.Attachment{URL: contract.AttachmentScheme + hex.EncodeToString(sum.Sum(nil)), Bytes: object.Bytes, UploadedAt: Now()}
	about.Filename, _ = contract.Clip(filename, maxListedName)

	// The bytes are stored, and a caller that hangs up now must not leave them unlisted or uncounted.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := s.add(ctx, env.ID, storedAttachment{about, object.Version}); err != nil {
		return "", err
	}
	return about.URL, s.count(ctx, env)
}

// add lists a file, or else drops its bytes. If it cannot tell whether the file is listed, they stay until the environment ends.
func (s Attachments) add(ctx context.Context, environmentID string, file storedAttachment) error {
	var refusal error
	row, err := s.lists.Upsert(ctx, attachmentsKey(environmentID), func(list *attachmentList, _ bool) error {
		refusal = nil
		if list.index(file.About.URL) >= 0 {
			return kv.ErrUnchanged
		}
		if len(list.Files) >= contract.MaxStoredAttachments || list.bytes()+file.About.Bytes > contract.MaxStoredAttachmentBytes {
			refusal = contract.Errorf(contract.ResourceExhausted,
				"the environment has its limit of %d attachments or %d MiB of them; delete some",
				contract.MaxStoredAttachments, contract.MaxStoredAttachmentBytes>>20).WithRetryAfter(QuotaRetryAfter)
			return kv.ErrUnchanged
		}
		list.Files = append(list.Files, file)
		return nil
	})
	if err != nil {
		return err
	}
	if i := row.Value.index(file.About.URL); i < 0 || row.Value.Files[i].Version != file.Version {
		_ = s.objects.Drop(ctx, file.object(environmentID)) // If this fails, the bytes go with the environment.
	}
	return refusal
}

// count has an environment's attachments count against its tenant's limit. It looks at the list again after each write,
// because that write may have replaced the newer total of another upload.
func (s Attachments) count(ctx context.Context, env model.Environment) error {
	for counted := int64(-1); ; {
		list, _, err := s.list(ctx, env.ID)
		if err != nil || list.bytes() == counted {
			return err
		}
		counted = list.bytes()
		if err := s.storedBytes.Keep(ctx, env.Tenant, attachmentsKey(env.ID), counted); err != nil {
			return err
		}
	}
}

// Delete removes one attachment, if the environment has it.
func (s Attachments) Delete(ctx context.Context, env model.Environment, url string) error {
	var removed *storedAttachment
	_, err := s.lists.Upsert(ctx, attachmentsKey(env.ID), func(list *attachmentList, _ bool) error {
		i := list.index(url)
		if i < 0 {
			return kv.ErrUnchanged
		}
		removed = new(list.Files[i])
		list.Files = slices.Delete(list.Files, i, i+1)
		return nil
	})
	if err == nil && removed != nil {
		err = s.objects.Drop(ctx, removed.object(env.ID))
	}
	if err != nil {
		return err
	}
	return s.count(ctx, env)
}

// Clear removes the attachments of an environment that has ended. It is safe to repeat.
func (s Attachments) Clear(ctx context.Context, env model.Environment) error {
	return s.clear(ctx, env, func(list *attachmentList, _ bool) error {
		list.Files = nil
		return nil
	})
}

// Forget is Clear for the last time. It also removes what an upload wrote while the environment was ending.
func (s Attachments) Forget(ctx context.Context, env model.Environment) error {
	return s.clear(ctx, env, func(*attachmentList, bool) error { return kv.ErrDelete })
}

func (s Attachments) clear(ctx context.Context, env model.Environment, finish func(*attachmentList, bool) error) error {
	if _, exists, err := s.list(ctx, env.ID); !exists {
		return err
	}
	if err := s.objects.Delete(ctx, env.ID); err != nil {
		return err
	}
	if err := s.storedBytes.Keep(ctx, env.Tenant, attachmentsKey(env.ID), 0); err != nil {
		return err
	}
	_, err := s.lists.Upsert(ctx, attachmentsKey(env.ID), finish)
	return err
}
