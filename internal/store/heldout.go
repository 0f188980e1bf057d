package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// draftTimeout is how long a set that is sent in parts waits for its next part.
const draftTimeout = time.Hour

// HeldOut holds the held-out sets of evaluations.
type HeldOut struct {
	Named[contract.HeldOutSet]
	drafts kv.Table[contract.HeldOutSet]
}

// PutPart takes one part of a set, and stores the set once it is whole. It is safe to repeat.
func (h HeldOut) PutPart(ctx context.Context, tenant string, request contract.PutHeldOutRequest) (contract.HeldOutSet, error) {
	digests, err := request.Digests()
	if err != nil {
		return contract.HeldOutSet{}, err
	}
	draft := cmp.Or(request.Draft, strings.ToLower(rand.Text()))
	key := "draft." + kv.Hash(tenant, request.Name, draft)
	row, err := h.drafts.Expiring(draftTimeout).Upsert(ctx, key, func(set *contract.HeldOutSet, exists bool) error {
		if !exists && request.Draft != "" {
			return contract.Errorf(contract.NotFound,
				"the set has no such draft, or it has expired; send the set again from its first part").WithField("draft")
		}
		set.Name, set.UpdatedAt = request.Name, Now()
		if request.More {
			set.Draft = draft
			return set.Add(digests)
		}
		set.Draft = ""
		if err := set.Add(digests); err != nil {
			return err
		}
		return kv.ErrUnchanged // The last part is not written to the draft, so that it can be sent again.
	})
	if err != nil || request.More {
		return row.Value, err
	}
	return row.Value, h.Put(ctx, tenant, row.Value)
}
