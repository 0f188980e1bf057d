package shellvolume

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// homeNames are the entries that count as the home's where the workspace is the home. They are those in which agents and
// common tools keep sessions, credentials and caches, which must stay out of diffs and templates.
var homeNames = strings.Fields(`.agentmesh .aws .azure .bash_history .bash_logout .bash_profile .bashrc .bun .cache .cargo .claude
	.claude.json .codex .config .docker .gemini .git-credentials .gitconfig .gnupg .gradle .kube .local .m2 .netrc .npm .npmrc .nvm
	.profile .pyenv .pypirc .rustup .ssh .zsh_history .zshrc`)

// layout says where a sandbox's folders are. Its paths are absolute, and have no links in them.
// A name is a path as the mesh knows it, such as "workspace/go.mod".
type layout struct {
	uid             string
	home, workspace string
	// staging is the volume's own directory, and uploads is [Config.UploadDir].
	staging, uploads string
	// hidden has the provider's own entries.
	hidden []string
}

// parseLayout reads the reply of the script's survey.
func parseLayout(survey string, config Config) (*layout, error) {
	fields := strings.Split(survey, "\x00")
	if len(fields) != 8 {
		return nil, fmt.Errorf("the sandbox's reply is damaged: %.64q", survey)
	}
	state, start, givenHome, givenWorkspace := fields[3], fields[4], fields[5], fields[6]
	l := &layout{uid: fields[0], home: fields[1], workspace: fields[2], staging: state + "/volume", hidden: []string{state}}
	if l.home == "/" || l.workspace == "/" {
		return nil, contract.Errorf(contract.ProviderFailed,
			"the sandbox's home or workspace is /, which snapshots cannot hold; choose an image with a home and a working directory")
	}
	for _, own := range append([]string{shellcall.StateDir}, config.Hidden...) {
		l.hidden = append(l.hidden, path.Join(l.home, own))
	}
	l.uploads = config.UploadDir
	if !path.IsAbs(l.uploads) {
		l.uploads = path.Join(start, l.uploads)
		l.hidden = append(l.hidden, l.uploads)
	}
	if link, inHome := below(givenHome, givenWorkspace); inHome && link != "" && l.home+link != l.workspace {
		l.hidden = append(l.hidden, l.home+link) // It is the link that leads to the workspace.
	}
	return l, nil
}

// below returns the rest of a path that is a folder or lies in it. The rest is empty, or begins with a slash.
func below(folder, file string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(file, folder)
	return rest, ok && (rest == "" || rest[0] == '/')
}

func within(folder, file string) bool {
	_, ok := below(folder, file)
	return ok
}

// shared reports whether the workspace is the home.
func (l *layout) shared() bool { return l.home == l.workspace }

func (l *layout) isHidden(file string) bool {
	return slices.ContainsFunc(l.hidden, func(hidden string) bool { return within(hidden, file) })
}

// reserved returns the paths below one of the two folders that are not part of it: the hidden ones, and the other folder.
func (l *layout) reserved(root string) []string {
	return slices.DeleteFunc(append([]string{l.home, l.workspace}, l.hidden...), func(file string) bool {
		return file == root || !within(root, file)
	})
}

// nameOf returns the name of a path in the walk of one of the two folders.
func (l *layout) nameOf(file string) string {
	inWorkspace, isInWorkspace := below(l.workspace, file)
	inHome, isInHome := below(l.home, file)
	if l.shared() {
		isInHome = slices.Contains(homeNames, firstOf(inHome))
	}
	if isInHome && (!isInWorkspace || len(l.home) >= len(l.workspace)) {
		return providers.HomeFolder + inHome
	}
	return providers.WorkspaceFolder + inWorkspace
}

// checkLength refuses a path that the sandbox's programs cannot take whole. Linux allows 4,096 bytes.
func checkLength(file string) error {
	const maxPathBytes = 4000
	if len(file) <= maxPathBytes {
		return nil
	}
	return contract.Errorf(contract.TooLarge,
		"the path %.128q… is longer than the %d bytes that this provider's snapshots allow; shorten or delete it", file, maxPathBytes)
}

// firstOf returns the first element of what [below] has returned.
func firstOf(rest string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(rest, "/"), "/")
	return first
}

// place is where a name is in the sandbox.
type place struct {
	// root is the workspace or the home.
	root, path string
}

var errBadName = errors.New("a path must be clean, and begin with workspace or home")

func (l *layout) placeOf(name string) (place, error) {
	if path.Clean(name) != name || strings.Contains(name, "\x00") {
		return place{}, errBadName
	}
	if rest, ok := below(providers.WorkspaceFolder, name); ok {
		return place{l.workspace, l.workspace + rest}, nil
	}
	if rest, ok := below(providers.HomeFolder, name); ok {
		return place{l.home, l.home + rest}, nil
	}
	return place{}, errBadName
}

// folders returns the folders that lead to the place, from its root down.
func (p place) folders() (folders []string) {
	for file := p.path; file != p.root; {
		file = path.Dir(file)
		folders = append(folders, file)
	}
	slices.Reverse(folders)
	return folders
}

// isReserved reports whether a place is hidden, or is in the other folder.
func (l *layout) isReserved(p place) bool {
	return slices.ContainsFunc(l.reserved(p.root), func(reserved string) bool { return within(reserved, p.path) })
}

// spared returns the entries of a folder that are reserved, or that lead to something reserved.
func (l *layout) spared(folder string) (names []string) {
	for _, reserved := range l.reserved(folder) {
		names = append(names, firstOf(reserved[len(folder):]))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
