// Package diff compares the workspaces of two snapshots, and describes the changes as patches that git apply takes.
//
// It runs in a coordinator, on files that a tenant chose. So its time, its memory and its reply are all bounded.
// What passes a bound is left out, and the reply says that it is truncated.
package diff

import (
	"context"
	"errors"
	"io"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Tree is what a diff needs of a [snapshot.Tree].
type Tree interface {
	Workspace() snapshot.Entry
	List(ctx context.Context, folder snapshot.Entry) ([]snapshot.Entry, error)
	Open(ctx context.Context, file snapshot.Entry) io.Reader
}

const (
	// stepTime bounds the search for changed files, and then the making of their patches.
	stepTime = 8 * time.Second
	// listRoom is the part of a reply that the list of files may fill. The rest is kept for patches.
	listRoom = contract.MaxPayloadBytes / 2
)

// ErrTooMuch says that a file or a folder passes one of the bounds.
var ErrTooMuch = errors.New("too much to compare")

// Between returns what has changed in the workspace, less .git and what the .gitignore files name.
// A file that both snapshots have is left out only if both ignore it. Like git, it sees no empty folder,
// and of a file's mode only whether its owner may execute it.
func Between(ctx context.Context, from, to Tree) (contract.DiffReply, error) {
	search := newSearch(from, to)
	outOfTime, err := within(ctx, search.run)
	if err != nil {
		return contract.DiffReply{}, err
	}
	reply := contract.DiffReply{Files: make([]contract.FileDiff, len(search.changes)), Truncated: outOfTime || search.truncated}
	for i, c := range search.changes {
		reply.Files[i] = c.listed()
	}
	outOfTime, err = within(ctx, func(ctx context.Context) error {
		return addPatches(ctx, &reply, search.changes, contract.MaxPayloadBytes-search.listBytes)
	})
	if err != nil {
		return contract.DiffReply{}, err
	}
	reply.Truncated = reply.Truncated || outOfTime
	return reply, nil
}

// FirstChange returns the first path that [Between] would list, or "" if there is none.
// It returns ErrTooMuch if it has found none, but has had to leave something out.
func FirstChange(ctx context.Context, from, to Tree) (string, error) {
	search := newSearch(from, to)
	search.firstOnly = true
	outOfTime, err := within(ctx, search.run)
	switch {
	case err != nil:
		return "", err
	case len(search.changes) > 0:
		return search.changes[0].path, nil
	case outOfTime || search.truncated:
		return "", ErrTooMuch
	default:
		return "", nil
	}
}

// within runs a step for at most stepTime. Running out of that time is no error.
func within(ctx context.Context, step func(context.Context) error) (outOfTime bool, _ error) {
	limited, cancel := context.WithTimeout(ctx, stepTime)
	defer cancel()
	err := step(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return true, nil
	}
	return false, err
}

// addPatches gives each file its patch, if that still fits. A patch is whole or absent, so that all which are there apply.
func addPatches(ctx context.Context, reply *contract.DiffReply, changes []change, room int) error {
	for i, c := range changes {
		if err := ctx.Err(); err != nil {
			return err
		}
		patch, err := c.patch(ctx, room)
		size := len(jsonx.AppendString(nil, patch))
		switch {
		case errors.Is(err, errBinary):
			reply.Files[i].Binary = true
		case errors.Is(err, ErrTooMuch):
			reply.Truncated = true
		case err != nil:
			return err
		case size > room:
			reply.Truncated = true
		default:
			reply.Files[i].Patch = patch
			room -= size
		}
	}
	return nil
}

// change is a file or a symbolic link that differs between the two snapshots.
type change struct {
	path          string
	before, after node
}

// listed returns the change without its patch. JSON cannot hold a path that is not UTF-8, so that is quoted as in a patch.
func (c change) listed() contract.FileDiff {
	file := contract.FileDiff{Path: c.path, Change: contract.Modified}
	if !utf8.ValidString(c.path) {
		file.Path = quote(c.path)
	}
	switch {
	case !c.before.exists():
		file.Change = contract.Added
	case !c.after.exists():
		file.Change = contract.Deleted
	}
	return file
}

// listedBytes returns what the change takes in a reply, besides the text of its patch.
func (c change) listedBytes() int {
	return len(jsonx.MustMarshal(c.listed())) + len(`,"binary":true,`)
}

var _ Tree = (*snapshot.Tree)(nil)
