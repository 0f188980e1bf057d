package e2b

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// snapshot is a template that was made from a sandbox, with its memory.
type snapshot struct {
	// ID is the name, between the team's and a tag: "team/name:default".
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

func (s snapshot) named(name string) bool {
	return slices.ContainsFunc(append(s.Names, s.ID), func(full string) bool {
		untagged, _, _ := strings.Cut(path.Base(full), ":")
		return untagged == name
	})
}

// findSnapshot returns "" if no snapshot has the name. It checks the name itself, in case E2B ignores the filter.
func (p *Provider) findSnapshot(ctx context.Context, name string) (string, error) {
	snapshots := rest.Pages(func(cursor string) (page []snapshot, next string, _ error) {
		query := url.Values{"name": {name}}
		if cursor != "" {
			query.Set("nextToken", cursor)
		}
		header, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/snapshots?" + query.Encode()}, &page)
		return page, header.Get("X-Next-Token"), rest.OrThrottled(err)
	})
	for found, err := range snapshots {
		if err != nil || found.named(name) {
			return found.ID, err
		}
	}
	return "", nil
}

// Snapshot implements [providers.Snapshotter].
// It first looks for the name, since E2B would replace a snapshot that has it with newer content.
func (p *Provider) Snapshot(ctx context.Context, sandboxID, name string) (string, error) {
	if id, err := p.findSnapshot(ctx, name); id != "" || err != nil {
		return id, err
	}
	body := struct {
		Name string `json:"name"`
	}{name}
	var made snapshot
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: pathOf(sandboxID) + "/snapshots", JSON: body}, &made)
	switch {
	case rest.StatusOf(err) == http.StatusConflict: // An earlier send is still at work.
		return "", err
	case err == nil && made.ID == "":
		return "", errors.New("the reply names no snapshot")
	}
	return made.ID, rest.OrRefused(rest.AboutSandbox(err), p.Describe().Name, nil)
}

// DeleteSnapshot implements [providers.Snapshotter].
func (p *Provider) DeleteSnapshot(ctx context.Context, name string) error {
	id, err := p.findSnapshot(ctx, name)
	if id == "" || err != nil {
		return err
	}
	_, err = p.api.Do(ctx, rest.Request{Method: http.MethodDelete, Path: "/templates/" + url.PathEscape(id)}, nil)
	return rest.UnlessGone(rest.AboutSandbox(err))
}
