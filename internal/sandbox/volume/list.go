package volume

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// List is [providers.Volume.ListFiles]. The entries are in the order of their names.
func (v Volume) List(given string) ([]providers.File, error) {
	root, err := v.open()
	if err != nil {
		return nil, err
	}
	defer root.close()
	at := cursor{root: root}
	defer at.close()
	dir, err := v.resolve(&at, given)
	if err != nil {
		return nil, refusePath(err)
	}
	names, err := dir.names(make([]byte, namesBuffer), maxListed)
	if err != nil {
		return nil, refusePath(err)
	}
	return v.describeAll(dir, names)
}

// resolve opens a folder by a path of the sandbox's own. It follows the links that stay in the workspace.
func (v Volume) resolve(at *cursor, given string) (folder, error) {
	const maxLinks = 40
	workspace := path.Join("/", v.Workspace)
	from := workspace
	for range maxLinks {
		if !path.IsAbs(given) {
			given = from + "/" + given
		}
		rest, inside := strings.CutPrefix(path.Clean(given)+"/", strings.TrimSuffix(workspace, "/")+"/")
		if !inside {
			return folder{}, contract.Errorf(contract.InvalidArgument,
				"path leads outside the workspace; give a path relative to it").WithField("path")
		}
		dir, target, err := descend(at, rest)
		if err != nil || target == "" {
			return dir, err
		}
		from, given = workspace+strings.TrimPrefix(dir.path, providers.WorkspaceFolder), target
	}
	return folder{}, unix.ELOOP
}

// descend opens a folder of the workspace, whose every name ends with a slash. If it meets a link, it returns the
// link's folder, and the path to go on with from there.
func descend(at *cursor, rest string) (dir folder, target string, _ error) {
	dir, err := at.enter(providers.WorkspaceFolder)
	for err == nil && rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if link, err := dir.readLink(name); err == nil {
			return dir, link + "/" + rest, nil
		}
		dir, err = at.enter(dir.pathOf(name))
	}
	return dir, "", err
}

func refusePath(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return err
	case errors.Is(errno, fs.ErrNotExist):
		return contract.Errorf(contract.NotFound, "path: %v", errno).WithField("path")
	}
	return contract.Errorf(contract.InvalidArgument, "path: %v", errno).WithField("path")
}
