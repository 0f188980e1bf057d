package tangle

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

const pageSize = 100

type page struct {
	Sandboxes []sandbox `json:"sandboxes"`
	Total     *int      `json:"total"`
	// Complete is false if Tangle could not see all of the account's sandboxes.
	Complete *bool `json:"listingComplete"`
}

// next returns the cursor after a page that began at an offset, or "" after the last.
func (p page) next(offset int) string {
	end := offset + len(p.Sandboxes)
	if (p.Total == nil && len(p.Sandboxes) >= pageSize) || (p.Total != nil && end < *p.Total) {
		return strconv.Itoa(end)
	}
	return ""
}

// all yields the account's sandboxes, since Tangle has no filter. A partial list yields what it has, and then an error.
func (p *Provider) all(ctx context.Context) iter.Seq2[sandbox, error] {
	return func(yield func(sandbox, error) bool) {
		// firsts has the first id of each page, in order to notice if Tangle ignores the offset.
		firsts, partial := map[string]bool{}, false
		fetch := func(cursor string) (_ []sandbox, next string, _ error) {
			offset, _ := strconv.Atoi(cursor)
			var got page
			path := fmt.Sprintf("/v1/sandboxes?limit=%d&offset=%d", pageSize, offset)
			err := p.do(ctx, rest.Request{Method: http.MethodGet, Path: path}, &got)
			partial = partial || (got.Complete != nil && !*got.Complete)
			if err != nil || len(got.Sandboxes) == 0 {
				return nil, "", rest.OrThrottled(err)
			}
			if firsts[got.Sandboxes[0].ID] {
				return nil, "", errors.New("the provider's list repeats a page")
			}
			firsts[got.Sandboxes[0].ID] = true
			next = got.next(offset)
			return slices.DeleteFunc(got.Sandboxes, sandbox.gone), next, nil
		}
		for found, err := range rest.Pages(fetch) {
			if !yield(found, err) || err != nil {
				return
			}
		}
		if partial {
			yield(sandbox{}, errors.New("the provider says that its list is not complete"))
		}
	}
}

// Lookup implements [providers.Provider].
func (p *Provider) Lookup(ctx context.Context, token string) (string, error) {
	for found, err := range p.all(ctx) {
		if err != nil || found.labels()[providers.LabelToken] == token {
			return found.ID, err
		}
	}
	return "", providers.ErrNotFound
}

// List implements [providers.Lister].
func (p *Provider) List(ctx context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return rest.Selected(p.all(ctx), filter, func(s sandbox) (string, map[string]string, bool) {
		return s.ID, s.labels(), s.down()
	})
}
