package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// draftPatience is how long a draft waits for its next part.
const draftPatience = time.Hour

// PutHeldOut takes one part of a set, and stores the set once it is whole. It is safe to repeat.
func (s *Store) PutHeldOut(ctx context.Context, tenant string, request contract.PutHeldOutRequest) (contract.HeldOutSet, error) {
	digests, err := request.Digests()
	if err != nil {
		return contract.HeldOutSet{}, err
	}
	draft := cmp.Or(request.Draft, strings.ToLower(rand.Text()))
	row, err := s.drafts.Expiring(draftPatience).Upsert(ctx, "draft."+kv.Hash(tenant, request.Name, draft), func(set *contract.HeldOutSet, exists bool) error {
		if !exists && request.Draft != "" {
			return contract.Errorf(contract.NotFound, "the set has no such draft, or it has expired; send the set again from its first part").WithField("draft")
		}
		if set.Name, set.UpdatedAt = request.Name, Now(); request.More {
			set.Draft = draft
			return set.Add(digests)
		}
		set.Draft = ""
		if err := set.Add(digests); err != nil {
			return err
		}
		return kv.ErrUnchanged
	})
	if err != nil || request.More {
		return row.Value, err
	}
	return row.Value, s.HeldOut.Put(ctx, tenant, row.Value)
}
