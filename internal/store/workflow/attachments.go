package workflow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/objects"
)

// Attachments admits uploads, and the turns that name them. Neither enters a sandbox, so neither wakes one.
type Attachments struct {
	db    *store.Store
	files store.Attachments
}

// Upload stores a file for an environment's turns, and returns its URL. size is -1 if it is not known.
// Whatever can be refused without the content is refused before that is read.
func (s Attachments) Upload(ctx context.Context, tenant, environmentID, filename string, content io.Reader, size int64) (string, error) {
	if size > contract.MaxAttachmentBytes {
		return "", contract.AttachmentTooLarge()
	}
	env, err := s.environmentFor(ctx, tenant, environmentID)
	if err != nil {
		return "", err
	}
	room, err := s.db.StoredBytes.Room(ctx, tenant, max(0, size))
	if err != nil {
		return "", err
	}
	var limit int64 = contract.MaxAttachmentBytes
	pastLimit := contract.AttachmentTooLarge()
	if room > 0 && room < limit {
		limit = room
		pastLimit = contract.Errorf(contract.ResourceExhausted,
			"the attachment is larger than the %d bytes that remain of the tenant's limit on stored bytes", room).
			WithRetryAfter(store.QuotaRetryAfter)
	}
	url, err := s.files.Put(ctx, env, filename, content, limit)
	if errors.Is(err, objects.ErrTooLarge) {
		return "", pastLimit
	}
	if err != nil {
		return "", err
	}
	return url, s.clearIfEnded(ctx, env)
}

// environmentFor returns an environment, or the reason why no turn in it could use an attachment.
func (s Attachments) environmentFor(ctx context.Context, tenant, id string) (model.Environment, error) {
	row, err := s.db.Environments.Get(ctx, tenant, id)
	if err != nil {
		return model.Environment{}, err
	}
	env := row.Value
	if err := env.RequireLive(); err != nil {
		return env, err
	}
	if err := env.RequireOrdinary("attachments"); err != nil {
		return env, err
	}
	provider, known, err := s.db.Providers.Get(ctx, env.Provider)
	if known && !provider.Input {
		return env, contract.Errorf(contract.Unsupported,
			"provider %s does not run the mesh's agents, and only those take attachments; see provider.list", env.Provider).
			WithField("attachment")
	}
	return env, err
}

// clearIfEnded undoes an upload to an environment that has ended meanwhile, which the reconciler may have cleared already.
func (s Attachments) clearIfEnded(ctx context.Context, env model.Environment) error {
	row, err := s.db.Environments.Get(ctx, env.Tenant, env.ID)
	if store.IsMissing(err) {
		return errors.Join(err, s.files.Forget(ctx, env))
	}
	if err != nil {
		return err
	}
	if gone := row.Value.RequireLive(); gone != nil {
		return errors.Join(gone, s.files.Clear(ctx, env))
	}
	return nil
}

// AdmitTurn refuses a turn that names an attachment which its environment lacks, or more of them than one turn may.
func (s Attachments) AdmitTurn(ctx context.Context, env model.Environment, turn contract.TurnInput) error {
	if !slices.ContainsFunc(turn.Parts, contract.Part.IsAttachment) {
		return nil
	}
	if err := env.RequireLive(); err != nil {
		return err
	}
	stored, err := s.files.List(ctx, env.ID)
	if err != nil {
		return err
	}
	var count, total int64
	for i, part := range turn.Parts {
		if !part.IsAttachment() {
			continue
		}
		field := fmt.Sprintf("turn.parts[%d].url", i)
		if err := contract.CheckAttachmentURL(field, part.URL); err != nil {
			return err
		}
		at := slices.IndexFunc(stored, func(a contract.Attachment) bool { return a.URL == part.URL })
		if at < 0 {
			return contract.Errorf(contract.NotFound,
				"%s names an attachment that environment %s does not have; upload it there first", field, env.ID).WithField(field)
		}
		count, total = count+1, total+stored[at].Bytes
		if count > contract.MaxTurnAttachments || total > contract.MaxTurnAttachmentBytes {
			return contract.Errorf(contract.TooLarge,
				"turn.parts is past the limit of %d attachments or %d MiB of them; send several turns",
				contract.MaxTurnAttachments, contract.MaxTurnAttachmentBytes>>20).WithField("turn.parts")
		}
	}
	return nil
}
