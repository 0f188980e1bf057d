package volume

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/providers"
)

// applier moves staged changes into the sandbox.
type applier struct {
	*stage
	// folders has the mode and time that each folder is to have in the end, if it is named by a change or holds one.
	folders map[string]finalState
}

type finalState struct {
	providers.File
	// named is false for a folder that only gets its time back.
	named bool
}

func (s *stage) apply() error {
	a := applier{s, map[string]finalState{}}
	for i, change := range s.changes {
		if err := a.applyOne(strconv.Itoa(i), change); err != nil {
			_ = a.finishFolders() // The first error is the one to report.
			return s.volume.explain(change.Path, err)
		}
	}
	if err := a.finishFolders(); err != nil {
		return err
	}
	return s.volume.explain(providers.WorkspaceFolder, s.flusher.finish(s.at.root.fd))
}

func (a applier) applyOne(stagedName string, change providers.FileChange) error {
	if change.LinkTo != "" && !change.Remove {
		if err := a.stageHardLink(stagedName, change.LinkTo); err != nil {
			return err
		}
	}
	parent, name, err := a.at.parentOf(change.Path)
	if err == nil {
		err = a.noteFolder(parent)
	}
	switch {
	case change.Remove && isGone(err):
		return nil
	case err != nil:
		return err
	case change.Remove:
		return removeAll(parent, name, a.volume.MountPoints...)
	case change.Mode.IsDir():
		a.folders[change.Path] = finalState{change.File, true}
		return a.makeFolder(parent, name)
	case change.Content != nil || change.LinkTo != "" || change.Mode.Type() == fs.ModeSymlink:
		return a.moveIn(stagedName, parent, name)
	}
	fd, _, err := parent.openFile(name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return a.finish(parent, name, fd, finalState{change.File, true})
}

// noteFolder remembers a folder's time before the first of its entries changes.
func (a applier) noteFolder(dir folder) error {
	if _, known := a.folders[dir.path]; known || dir.path == "" {
		return nil
	}
	stat, err := statOpen(dir.fd)
	if err != nil {
		return err
	}
	file, _ := describe(dir.path, &stat)
	a.folders[dir.path] = finalState{File: file}
	return nil
}

func (a applier) stageHardLink(stagedName, original string) error {
	parent, name, err := a.at.parentOf(original)
	if err != nil {
		return err
	}
	return parent.insist(readBits, func() error { return unix.Linkat(parent.fd, name, a.room.folder.fd, stagedName, 0) })
}

func (a applier) moveIn(stagedName string, parent folder, name string) error {
	rename := func() error { return unix.Renameat(a.room.folder.fd, stagedName, parent.fd, name) }
	err := parent.insist(allBits, rename)
	if !errors.Is(err, unix.EISDIR) {
		return err
	}
	if err := removeAll(parent, name); err != nil {
		return err
	}
	return parent.insist(allBits, rename)
}

// makeFolder makes sure that there is a folder which its owner can change. It gets its own mode in the end.
func (a applier) makeFolder(parent folder, name string) error {
	existing, err := parent.openFolder(name)
	if err == nil {
		defer existing.close()
		return existing.unlock()
	}
	if !isGone(err) {
		return err
	}
	if !errors.Is(err, unix.ENOENT) {
		if err := removeAll(parent, name); err != nil {
			return err
		}
	}
	if err := parent.insist(allBits, func() error { return unix.Mkdirat(parent.fd, name, allBits) }); err != nil {
		return err
	}
	return a.own(parent, name)
}

// unlock lets the owner change a folder, for good.
func (f folder) unlock() error {
	stat, err := statOpen(f.fd)
	if err != nil || modeOf(&stat)&allBits == allBits {
		return err
	}
	return unix.Fchmod(f.fd, modeOf(&stat)|allBits)
}

// finishFolders comes to each folder before its parent, whose final mode may deny access to it.
func (a applier) finishFolders() error {
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(a.folders))) {
		if err := a.finishFolder(path); err != nil && !isGone(err) { // A later change may have removed it.
			return a.volume.explain(path, err)
		}
	}
	return nil
}

func (a applier) finishFolder(path string) error {
	parent, name, err := a.at.parentOf(path)
	if err != nil {
		return err
	}
	dir, err := parent.openFolder(name)
	if err != nil {
		return err
	}
	defer dir.close()
	return a.finish(parent, name, dir.fd, a.folders[path])
}

// finish gives an open entry its mode and time, and has it put on the disk.
func (a applier) finish(parent folder, name string, fd int, final finalState) error {
	if final.named {
		if err := unix.Fchmod(fd, chmodBits(final.Mode)); err != nil {
			return err
		}
	}
	if err := parent.setTime(name, final.ModTime); err != nil {
		return err
	}
	return a.flusher.add(fd)
}

// removeAll deletes an entry with all that is in it, however deep that is. It leaves the folders that lead to the kept paths.
func removeAll(parent folder, name string, kept ...string) error {
	at := cursor{root: parent}
	defer at.close()
	var buffer []byte
	// A folder stays in pending, below its entries, until they are gone.
	type entry struct {
		path    string
		emptied bool
	}
	pending := []entry{{path: parent.pathOf(name)}}
	for len(pending) > 0 {
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if next.emptied && slices.ContainsFunc(kept, func(path string) bool { return strings.HasPrefix(path+"/", next.path+"/") }) {
			continue
		}
		holder, name, err := at.parentOf(next.path)
		if err != nil {
			return err
		}
		isFolder, err := holder.unlink(name, next.emptied)
		if err != nil {
			return err
		}
		if !isFolder {
			continue
		}
		if buffer == nil {
			buffer = make([]byte, namesBuffer)
		}
		names, err := unlockAndList(&at, next.path, buffer)
		if err != nil {
			return err
		}
		pending = append(pending, entry{next.path, true})
		for _, name := range names {
			pending = append(pending, entry{path: next.path + "/" + name})
		}
	}
	return nil
}

// unlink removes an entry if there is one. It leaves a folder, and reports so, unless that has been emptied.
func (f folder) unlink(name string, emptied bool) (isFolder bool, _ error) {
	flags := unix.AT_REMOVEDIR
	if !emptied {
		if stat, err := f.stat(name); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			return true, nil
		}
		flags = 0
	}
	err := f.insist(allBits, func() error { return unix.Unlinkat(f.fd, name, flags) })
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return false, err
}

func unlockAndList(at *cursor, path string, buffer []byte) ([]string, error) {
	dir, err := at.enter(path)
	if err != nil {
		return nil, err
	}
	if err := dir.unlock(); err != nil {
		return nil, err
	}
	return dir.names(buffer, maxScanned)
}
